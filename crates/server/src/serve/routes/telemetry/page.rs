//! One scrape's series.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::serve::statistics::Labels;

/// Past this, the smallest are left out, and counted.
pub const WORKLOAD_LIMIT: usize = 1000;

/// Gauges that are made anew for each scrape, so that nothing outlives its object.
#[derive(Default)]
pub struct Page {
    pub registry: Registry,
    families: BTreeMap<String, Family<Labels, Gauge<f64, AtomicU64>>>,
}

impl Page {
    pub fn add(&mut self, name: &str, help: &str, labels: &Labels, value: f64) {
        let family = self.families.entry(name.into()).or_insert_with(|| {
            let family = Family::default();
            self.registry.register(format!("gpuscale_{name}"), help, family.clone());
            family
        });
        family.get_or_create(labels).inc_by(value);
    }

    pub fn has(&self, name: &str, labels: &Labels) -> bool {
        self.families.get(name).is_some_and(|family| family.get(labels).is_some())
    }

    pub fn add_omitted(&mut self, what: &str, count: usize) {
        let help = "What this page leaves out, to bound its size";
        self.add("omitted", help, &vec![("what", what.into())], count as f64);
    }
}

pub fn workload_labels(namespace: &str, kind: &str, name: &str) -> Labels {
    vec![("namespace", plain(namespace)), ("kind", plain(kind)), ("workload", plain(name))]
}

/// The encoder escapes nothing, and a tenant can give an owner reference any name.
pub fn plain(text: &str) -> String {
    text.chars()
        .take(253)
        .map(|c| if c.is_ascii_alphanumeric() || "-._:[]".contains(c) { c } else { '_' })
        .collect()
}
