//! What one page says about each pod, with no cluster and no clock: the result of `inspect`.

use std::collections::{BTreeMap, BTreeSet};

use crate::catalog::engine::has_uncounted_work;
use crate::catalog::{Fault, Field, Metric};
use crate::parse::{DeviceReadings, EngineReadings, Page, Reading, Topic, Warnings};
use crate::sample::Sample;
use crate::store::{Aggregate, DeviceValue};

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

/// What a page has of one pod.
#[derive(Default)]
struct OfPod<'a> {
    devices: Vec<&'a DeviceReadings>,
    engine: Option<&'a EngineReadings>,
}

impl From<Page> for Report {
    fn from(mut page: Page) -> Self {
        page.engines.iter_mut().for_each(|it| drop_what_may_be_hidden(it, &mut page.warnings));
        let mut by_pod: BTreeMap<(&str, &str), OfPod<'_>> = BTreeMap::new();
        for device in &page.devices {
            if let Some(owner) = &device.identity.owner {
                by_pod.entry((&owner.namespace, &owner.pod)).or_default().devices.push(device);
            }
        }
        for engine in &page.engines {
            let (namespace, pod) = &engine.pod;
            by_pod.entry((namespace, pod)).or_default().engine = Some(engine);
        }
        let pods = by_pod.into_iter().map(|((namespace, pod), readings)| PodReport {
            namespace: namespace.to_owned(),
            pod: pod.to_owned(),
            metrics: readings.metrics(),
        });
        Self { pods: pods.collect(), warnings: page.warnings.into_lines() }
    }
}

/// One page cannot tell whether many brief requests keep a GPU busy, or a few that were handed on.
fn drop_what_may_be_hidden(engine: &mut EngineReadings, warnings: &mut Warnings) {
    let Some(brief) = engine.brief_requests else { return };
    let is_busy = brief.gpu_busy.is_some_and(|busy| has_uncounted_work(0.0, busy));
    let is_doubtful = |it: &Reading| it.value == Ok(0.0) && brief.may_hide(&it.field) && is_busy;
    for reading in engine.readings.extract_if(.., |it| is_doubtful(it)) {
        warnings.add(Topic::Dropped, || {
            let name = reading.field.name();
            format!("dropped {name}, since its GPU is busy and its requests take next to no time. Perhaps {}", Fault::HiddenQueue)
        });
    }
}

impl OfPod<'_> {
    fn metrics(&self) -> BTreeMap<String, f64> {
        let mut metrics = BTreeMap::new();
        for metric in
            self.dcgm_fields().into_iter().cloned().map(Metric::from).chain(Metric::portable())
        {
            if let Some(sample) = self.gpu_value(&metric) {
                metrics.insert(metric.name().to_owned(), rounded(sample.value));
            }
        }
        for reading in self.engine.iter().flat_map(|engine| &engine.readings) {
            if let Ok(value) = reading.value {
                metrics.insert(reading.field.name().to_owned(), rounded(value));
            }
        }
        metrics
    }

    fn dcgm_fields(&self) -> BTreeSet<&Field> {
        let readings = self.devices.iter().flat_map(|device| &device.readings);
        readings.map(|reading| &reading.field).filter(|field| field.is_dcgm()).collect()
    }

    fn gpu_value(&self, metric: &Metric) -> Option<Sample> {
        let mut aggregate = Aggregate::new(metric);
        aggregate.add_source(&self.devices, |DeviceReadings { identity, readings }, field| {
            let reading = &readings[readings.binary_search_by(|it| it.field.cmp(field)).ok()?];
            let time = reading.timestamp.unwrap_or_default();
            Some(DeviceValue {
                device: &identity.device,
                sample: Sample { value: reading.value.ok()?, time },
                is_second_best: false,
            })
        });
        aggregate.expect(self.devices.iter().map(|it| &it.identity.device));
        Some(aggregate.finish()?.sample)
    }
}

/// Six decimals are all that exporters print. Beyond them is only the noise of binary arithmetic.
fn rounded(value: f64) -> f64 {
    if value < 1e9 { (value * 1e6).round() / 1e6 } else { value }
}
