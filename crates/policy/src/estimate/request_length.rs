//! How long a request runs, by Little's law: the requests running, over those that end each second.

use super::average::Average;
use super::plausible;

/// The seconds that the averages remember, and that a stored figure counts for.
const MEMORY: f64 = 1800.0;
const STORED_WEIGHT: f64 = 30.0;
const FEWEST_COMPLETIONS: f64 = 10.0;

pub struct RequestLength {
    running: Average,
    completion_rate: Average,
}

impl RequestLength {
    pub fn new(stored: Option<f64>) -> Self {
        let stored = plausible(stored);
        Self {
            running: Average::starting_at(stored, STORED_WEIGHT),
            completion_rate: Average::starting_at(stored.map(|_| 1.0), STORED_WEIGHT),
        }
    }

    /// `None` until enough requests have ended.
    pub fn seconds(&self) -> Option<f64> {
        let rate = self.completion_rate.get()?;
        let running = self.running.get()?;
        let completions = rate * self.completion_rate.weight();
        (completions >= FEWEST_COMPLETIONS).then(|| (running / rate).max(1e-3))
    }

    /// What was learned counts for as little as a stored figure.
    pub fn doubt(&mut self) {
        *self = Self::new(self.seconds());
    }

    pub fn learn(&mut self, running: f64, completion_rate: f64, seconds: f64) {
        self.running.add(running, seconds, MEMORY);
        self.completion_rate.add(completion_rate, seconds, MEMORY);
    }
}
