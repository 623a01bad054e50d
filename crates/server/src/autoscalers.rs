//! What `/metrics` says of the GpuAutoscalers. Every replica has their status, and the leader counts
//! what it does.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuscale_api::autoscaler::GpuAutoscaler;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

#[derive(Default)]
pub struct Autoscalers {
    /// By namespace and name.
    entries: Mutex<BTreeMap<(String, String), Entry>>,
    /// The steps that the controller has taken, for them all.
    pub steps: Counter,
}

#[derive(Clone)]
pub struct Entry {
    pub object: Arc<GpuAutoscaler>,
    /// By reason.
    pub scalings: BTreeMap<&'static str, u64>,
}

impl Autoscalers {
    /// `None` removes it, with its counts.
    pub fn set(&self, key: &(String, String), object: Option<Arc<GpuAutoscaler>>) {
        let mut entries = self.entries.lock();
        let scalings = entries.remove(key).map(|old| old.scalings).unwrap_or_default();
        entries.extend(object.map(|object| (key.clone(), Entry { object, scalings })));
    }

    pub fn count_scaling(&self, key: &(String, String), reason: &'static str) {
        if let Some(entry) = self.entries.lock().get_mut(key) {
            *entry.scalings.entry(reason).or_default() += 1;
        }
    }

    pub fn all(&self) -> Vec<Entry> {
        self.entries.lock().values().cloned().collect()
    }
}
