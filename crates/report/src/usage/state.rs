//! kube-state-metrics' series of some objects.

use std::collections::BTreeSet;
use std::ops::Range;

use gpuscale_core::parse::stored::Labels;
use gpuscale_promapi::{Refusal, Stored};

use crate::history::{Series, Store, any_of, quoted};

#[derive(Clone, Copy)]
pub struct State<'a> {
    pub store: &'a Store,
    /// All that the store has.
    pub names: &'a BTreeSet<String>,
}

/// Which objects are asked about.
pub struct Objects<'a> {
    /// The label with an object's name.
    pub label: &'static str,
    pub names: Vec<&'a str>,
    pub times: Range<i64>,
}

impl State<'_> {
    /// Each with a least value for each day.
    pub async fn least(&self, series: &str, objects: &Objects<'_>) -> Result<Vec<Stored>, Refusal> {
        let mut all = Vec::new();
        for selectors in self.selectors(series, "", objects) {
            for selector in &selectors {
                let found = self.store.least(selector, &objects.times).await?;
                if !found.is_empty() {
                    all.extend(found);
                    break;
                }
            }
        }
        Ok(all)
    }

    /// `matchers` begins with a comma.
    pub async fn samples(
        &self,
        series: &str,
        matchers: &str,
        objects: &Objects<'_>,
    ) -> Result<Vec<Series>, Refusal> {
        self.store
            .samples(&self.selectors(series, matchers, objects).concat(), &objects.times)
            .await
    }

    /// Prometheus renames the label unless its job honours labels.
    fn selectors(&self, series: &str, matchers: &str, objects: &Objects<'_>) -> Vec<[String; 2]> {
        let of_pattern = |pattern: String| {
            ["", "exported_"].map(|prefix| {
                let matchers =
                    format!("{matchers},{prefix}{}=~{}", objects.label, quoted(&pattern));
                self.store.selector(series, &matchers, false)
            })
        };
        let patterns = any_of(objects.names.iter().copied()).into_iter();
        patterns.filter(|_| self.names.contains(series)).map(of_pattern).collect()
    }
}

/// As kube-state-metrics has set it.
pub fn label<'a>(labels: &'a Labels, name: &str) -> Option<&'a str> {
    let value = labels.get(&format!("exported_{name}")).or(labels.get(name))?;
    Some(value.as_str()).filter(|value| *value != "<none>")
}
