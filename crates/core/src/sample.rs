//! A value at a time.

use std::time::Duration;

/// A value, with the time of the newest reading in it, in milliseconds since the epoch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub value: f64,
    pub time: i64,
}

impl Sample {
    pub fn times(self, factor: f64) -> Self {
        Self { value: self.value * factor, ..self }
    }

    pub fn divided_by(self, count: usize) -> Self {
        Self { value: self.value / count as f64, ..self }
    }
}

pub fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

pub fn seconds(milliseconds: i64) -> f64 {
    milliseconds as f64 / 1000.0
}
