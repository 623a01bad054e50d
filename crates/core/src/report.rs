//! What one page says about each pod, with no cluster and no clock: the result of `inspect`.

use std::collections::BTreeMap;

use crate::field::Field;
use crate::identity::Device;
use crate::metric::Metric;
use crate::page::{Entry, Page, Reading};
use crate::queue::Queue;
use crate::tally::{Sample, Tally};

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub pods: Vec<PodReport>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodReport {
    pub namespace: String,
    pub pod: String,
    pub metrics: BTreeMap<String, f64>,
}

impl From<Page> for Report {
    fn from(page: Page) -> Self {
        let mut by_pod: BTreeMap<(&str, &str), Vec<&Entry>> = BTreeMap::new();
        for entry in &page.entries {
            if let Some(owner) = &entry.identity.owner {
                by_pod.entry((&owner.namespace, &owner.pod)).or_default().push(entry);
            }
        }
        let mut pods: BTreeMap<_, _> =
            by_pod.into_iter().map(|(pod, entries)| (pod, metrics(&entries))).collect();
        for Queue { pod, readings, .. } in &page.queues {
            let value = |it: &Reading| Some((it.field.name().to_owned(), rounded(it.value.ok()?)));
            pods.entry((&pod.0, &pod.1)).or_default().extend(readings.iter().filter_map(value));
        }
        let report = |((namespace, pod), metrics): ((&str, &str), _)| PodReport {
            namespace: namespace.to_owned(),
            pod: pod.to_owned(),
            metrics,
        };
        Self { pods: pods.into_iter().map(report).collect(), warnings: page.warnings.into_lines() }
    }
}

/// Six decimals are all that exporters print. Beyond them is only the noise of binary arithmetic.
fn rounded(value: f64) -> f64 {
    if value < 1e9 { (value * 1e6).round() / 1e6 } else { value }
}

fn metrics(entries: &[&Entry]) -> BTreeMap<String, f64> {
    let mut by_field: BTreeMap<&Field, Vec<(&Device, Sample)>> = BTreeMap::new();
    for entry in entries {
        for Reading { field, value, timestamp, .. } in &entry.readings {
            let sample = value.map(|value| {
                (&entry.identity.device, Sample { value, time: timestamp.unwrap_or_default() })
            });
            by_field.entry(field).or_default().extend(sample);
        }
    }
    let value = |metric: Metric| {
        let mut tally = Tally::default();
        for (rank, (field, factor)) in metric.fields().iter().enumerate() {
            for (device, sample) in by_field.get(field).into_iter().flatten() {
                tally.offer(
                    device,
                    (rank, false, 0),
                    Sample { value: sample.value * factor, ..*sample },
                );
            }
        }
        Some((metric.name().to_owned(), rounded(tally.finish(metric.aggregation())?.value)))
    };
    let fields =
        by_field.keys().filter(|field| field.is_dcgm()).map(|field| Metric::from((*field).clone()));
    fields.chain(Metric::portable()).filter_map(value).collect()
}
