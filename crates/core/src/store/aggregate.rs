//! Combines the values of several devices into one, counting each device once (value rule 2).

use std::cmp::Ordering;

use smallvec::SmallVec;

use crate::catalog::{Aggregation, Field, Metric};
use crate::parse::Device;
use crate::sample::Sample;

/// One field of one device, in the field's own unit.
pub(crate) struct DeviceValue<'a> {
    pub device: &'a Device,
    pub sample: Sample,
    /// Whether any other value of this field is better. For a pod, that is the whole device's value
    /// beside its own share. For a node it is the reverse.
    pub is_second_best: bool,
}

pub(crate) struct Aggregate<'a> {
    metric: &'a Metric,
    candidates: SmallVec<[Candidate<'a>; 2]>,
    /// Those that a sum must have a value of.
    expected: SmallVec<[&'a Device; 2]>,
    sources_added: usize,
}

struct Candidate<'a> {
    device: &'a Device,
    precedence: Precedence,
    /// In the metric's unit.
    sample: Sample,
}

/// Of two values for one device, the lower one here counts.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Precedence {
    /// The position among the metric's fields.
    field: usize,
    is_second_best: bool,
    source: usize,
}

impl<'a> Aggregate<'a> {
    pub fn new(metric: &'a Metric) -> Self {
        Self { metric, candidates: SmallVec::new(), expected: SmallVec::new(), sources_added: 0 }
    }

    /// Reads each of the metric's fields from each of one source's devices. Sources come in order
    /// of preference.
    pub fn add_source<T: Copy>(
        &mut self,
        devices: &[T],
        mut read: impl FnMut(T, &Field) -> Option<DeviceValue<'a>>,
    ) {
        for (position, (field, unit)) in self.metric.fields().iter().enumerate() {
            for value in devices.iter().filter_map(|device| read(*device, field)) {
                let DeviceValue { device, sample, is_second_best } = value;
                let precedence =
                    Precedence { field: position, is_second_best, source: self.sources_added };
                self.candidates.push(Candidate { device, precedence, sample: sample.times(*unit) });
            }
        }
        self.sources_added += 1;
    }

    pub fn expect(&mut self, devices: impl IntoIterator<Item = &'a Device>) {
        if self.metric.aggregation() == Aggregation::Sum {
            self.expected.extend(devices);
        }
    }

    /// `None` if no device had a value, or if a sum would lack one.
    pub fn finish(mut self) -> Option<Combined> {
        self.candidates.sort_by(|a, b| a.device.cmp(b.device).then_with(|| best_first(a, b)));
        self.candidates.dedup_by_key(|candidate| candidate.device);
        let has_value =
            |device| self.candidates.binary_search_by_key(device, |it| it.device).is_ok();
        if !self.expected.iter().all(has_value) {
            return None;
        }
        let each = self.candidates.iter().map(|it| Combined { sample: it.sample, devices: 1 });
        Combined::of(each, self.metric.aggregation())
    }
}

/// One value for some devices.
#[derive(Clone, Copy)]
pub(crate) struct Combined {
    pub sample: Sample,
    devices: usize,
}

impl Combined {
    pub fn of(parts: impl Iterator<Item = Self> + Clone, aggregation: Aggregation) -> Option<Self> {
        let time = parts.clone().map(|part| part.sample.time).max()?;
        let devices = parts.clone().map(|part| part.devices).sum();
        let value = match aggregation {
            Aggregation::Sum => parts.map(|part| part.sample.value).sum(),
            Aggregation::Mean => {
                parts.map(|it| it.sample.value * it.devices as f64).sum::<f64>() / devices as f64
            }
            Aggregation::Max => parts.map(|part| part.sample.value).fold(f64::MIN, f64::max),
        };
        Some(Self { sample: Sample { value, time }, devices })
    }
}

/// Of equal precedence, the newer and then the higher.
fn best_first(a: &Candidate<'_>, b: &Candidate<'_>) -> Ordering {
    (a.precedence.cmp(&b.precedence))
        .then(b.sample.time.cmp(&a.sample.time))
        .then(b.sample.value.total_cmp(&a.sample.value))
}
