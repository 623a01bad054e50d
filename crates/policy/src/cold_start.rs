//! How long a new pod takes from its creation until it is Ready.

use gpuscale_fleet::tuning;

use crate::input::Workload;

const LONGEST: f64 = 7200.0;

pub struct ColdStart {
    /// The last three. It goes by their median, so one unusual start changes nothing.
    latest: Option<[f64; 3]>,
    /// What stands in for them until there is one.
    guess: Option<f64>,
    /// How long ago the last start that was counted ended.
    counted_age: f64,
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
        self.learned().or(self.guess).unwrap_or(tuning().study).max(1.0)
    }

    /// What was learned becomes a guess, which the next start replaces.
    pub fn doubt(&mut self) {
        self.guess = self.learned().or(self.guess);
        (self.latest, self.counted_age) = (None, f64::INFINITY);
    }

    /// Starts that overlap have met the same luck, and count as one. So one wait for a GPU changes
    /// nothing, even at the first start.
    pub fn learn(&mut self, workload: &Workload<'_>, seconds: f64) {
        self.guess = workload.apparent_cold_start.or(self.guess);
        self.counted_age += seconds;
        let pods = workload.pods.iter().filter(|pod| pod.is_of_newest_template);
        for (age, start) in pods.filter_map(|pod| Some((pod.serving_for, pod.start?))) {
            let took = start.took.clamp(0.0, LONGEST);
            if age + took.max(0.5) < self.counted_age {
                self.counted_age = age;
                let [_, before, last] = self.latest.unwrap_or([(took - start.waited).max(0.0); 3]);
                self.latest = Some([before, last, took]);
            }
        }
    }
}
