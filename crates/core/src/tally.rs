//! Combines the readings of one pod's devices, counting each device once (value rule 2).

use std::cmp::Reverse;

use smallvec::SmallVec;

use crate::field::Aggregation;
use crate::identity::Device;

/// A value, with the time of the newest reading in it, in milliseconds since the epoch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub value: f64,
    pub time: i64,
}

/// Lower is preferred: the position of the field in its metric, whether the reading is the whole
/// device's with no pod named, and the position of the source.
pub(crate) type Preference = (usize, bool, usize);

#[derive(Default)]
pub(crate) struct Tally<'a>(SmallVec<[(&'a Device, Preference, Sample); 2]>);

impl<'a> Tally<'a> {
    pub fn offer(&mut self, device: &'a Device, preference: Preference, sample: Sample) {
        self.0.push((device, preference, sample));
    }

    pub fn finish(mut self, aggregation: Aggregation) -> Option<Sample> {
        self.0.sort_by(|a, b| {
            let key = |&(device, preference, sample): &(&'a Device, Preference, Sample)| {
                (device, preference, Reverse(sample.time))
            };
            key(a).cmp(&key(b)).then(b.2.value.total_cmp(&a.2.value))
        });
        self.0.dedup_by_key(|(device, ..)| *device);
        let time = self.0.iter().map(|(.., sample)| sample.time).max()?;
        let values = self.0.iter().map(|(.., sample)| sample.value);
        let value = match aggregation {
            Aggregation::Sum => values.sum(),
            Aggregation::Mean => values.sum::<f64>() / self.0.len() as f64,
            Aggregation::Max => values.fold(f64::MIN, f64::max),
        };
        Some(Sample { value, time })
    }
}
