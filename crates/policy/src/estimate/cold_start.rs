//! How long a new pod takes from its creation until it is Ready.

use super::average::Average;
use crate::input::{Look, Pod, State};

/// Until a pod has been seen to start.
const ASSUMED: f64 = 60.0;
const LONGEST: f64 = 900.0;
/// The starts that the average remembers.
const MEMORY: f64 = 4.0;

pub struct ColdStart {
    average: Average,
    /// How long ago the last start that was counted ended.
    counted_age: f64,
}

struct Start {
    /// How long ago it ended.
    age: f64,
    took: f64,
}

impl ColdStart {
    pub fn new(stored: Option<f64>) -> Self {
        let stored = stored.filter(|seconds| (0.0..=LONGEST).contains(seconds));
        Self { average: Average::starting_at(stored, 1.0), counted_age: f64::INFINITY }
    }

    pub fn learned(&self) -> Option<f64> {
        self.average.get()
    }

    pub fn seconds(&self) -> f64 {
        self.learned().unwrap_or(ASSUMED).max(1.0)
    }

    /// Counts the start that ended last, unless it has been counted.
    pub fn learn(&mut self, look: &Look<'_>) {
        self.counted_age += look.seconds();
        let latest = look.pods.iter().filter_map(start_of).min_by(|a, b| a.age.total_cmp(&b.age));
        if let Some(start) = latest
            && start.age < self.counted_age - 0.5
        {
            self.counted_age = start.age;
            self.average.add(start.took.min(LONGEST), 1.0, MEMORY);
        }
    }
}

fn start_of(pod: &Pod<'_>) -> Option<Start> {
    match pod.state {
        State::Serving { for_seconds, cold_start: Some(took), .. } if took >= 0.0 => {
            Some(Start { age: for_seconds, took })
        }
        _ => None,
    }
}
