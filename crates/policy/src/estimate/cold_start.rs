//! How long a new pod takes from its creation until it is Ready.

use super::average::Average;
use crate::input::{Look, Pod, State};

/// Until a pod has been seen to start, if the pods give no hint.
const ASSUMED: f64 = 60.0;
const LONGEST: f64 = 7200.0;
/// The starts that the average remembers.
const MEMORY: f64 = 4.0;
/// One start counts as at most this many times longer or shorter than the estimate.
const FURTHEST: f64 = 2.0;

pub struct ColdStart {
    average: Average,
    /// What stands in for it while it is empty.
    guess: Option<f64>,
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
        Self { average: Average::starting_at(stored, 1.0), guess: None, counted_age: f64::INFINITY }
    }

    pub fn learned(&self) -> Option<f64> {
        self.average.get()
    }

    pub fn seconds(&self) -> f64 {
        self.learned().or(self.guess).unwrap_or(ASSUMED).max(1.0)
    }

    /// What was learned becomes a guess, which the next start replaces.
    pub fn doubt(&mut self) {
        self.guess = std::mem::take(&mut self.average).get().or(self.guess);
    }

    /// Counts the start that ended last, unless it has been counted.
    pub fn learn(&mut self, look: &Look<'_>) {
        self.guess =
            look.apparent_cold_start.filter(|it| (0.0..=LONGEST).contains(it)).or(self.guess);
        self.counted_age += look.seconds();
        let latest = look.pods.iter().filter_map(start_of).min_by(|a, b| a.age.total_cmp(&b.age));
        if let Some(Start { age, took }) = latest
            && age < self.counted_age - 0.5
        {
            self.counted_age = age;
            let near = |known: f64| took.min(FURTHEST * known.max(1.0)).max(known / FURTHEST);
            self.average.add(self.learned().map_or(took, near).min(LONGEST), 1.0, MEMORY);
        }
    }
}

fn start_of(pod: &Pod<'_>) -> Option<Start> {
    match pod.state {
        State::Serving { for_seconds, cold_start: Some(took), .. }
            if took >= 0.0 && !pod.is_outdated =>
        {
            Some(Start { age: for_seconds, took })
        }
        _ => None,
    }
}
