//! How long a new pod takes from its creation until it is Ready.

use crate::input::{Look, Pod, State};

/// Until a pod has been seen to start, if the pods give no hint.
const ASSUMED: f64 = 60.0;
const LONGEST: f64 = 7200.0;

pub struct ColdStart {
    /// The last three. It goes by their median, so one unusual start changes nothing.
    latest: Option<[f64; 3]>,
    /// What stands in for them until there is one.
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
        Self { latest: stored.map(|seconds| [seconds; 3]), guess: None, counted_age: f64::INFINITY }
    }

    pub fn learned(&self) -> Option<f64> {
        let mut sorted = self.latest?;
        sorted.sort_by(f64::total_cmp);
        Some(sorted[1])
    }

    pub fn seconds(&self) -> f64 {
        self.learned().or(self.guess).unwrap_or(ASSUMED).max(1.0)
    }

    /// What was learned becomes a guess, which the next start replaces.
    pub fn doubt(&mut self) {
        self.guess = self.learned().or(self.guess);
        self.latest = None;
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
            let took = took.min(LONGEST);
            let [_, before, last] = self.latest.unwrap_or([took; 3]);
            self.latest = Some([before, last, took]);
        }
    }
}

fn start_of(pod: &Pod<'_>) -> Option<Start> {
    match pod.state {
        State::Serving { for_seconds, cold_start: Some(took), .. }
            if took >= 0.0 && !pod.is_of_other_template =>
        {
            Some(Start { age: for_seconds, took })
        }
        _ => None,
    }
}
