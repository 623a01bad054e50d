//! How many requests one pod runs at once.

use super::average::Average;
use super::interval::Interval;
use super::plausible;

/// The pod-seconds of being full that the average remembers, and that a stored figure counts for.
const MEMORY: f64 = 300.0;
const STORED_WEIGHT: f64 = 10.0;
const DAY: f64 = 86_400.0;

pub struct Capacity {
    /// What a pod runs while others wait for it.
    when_full: Average,
    /// The most that any pod has run. It fades over a day.
    most_running: f64,
}

impl Capacity {
    pub fn new(stored: Option<f64>) -> Self {
        let when_full = Average::starting_at(plausible(stored), STORED_WEIGHT);
        Self { when_full, most_running: 0.0 }
    }

    /// `None` until a pod has been seen full.
    pub fn learned(&self) -> Option<f64> {
        self.when_full.get()
    }

    /// Until a pod has been seen full, it is taken to manage a little more than any has had to, so
    /// that this is found out.
    pub fn assumed(&self) -> f64 {
        let guess = self.most_running * 1.1 + 0.5;
        self.learned().unwrap_or(guess).max(self.most_running / 2.0).max(0.5)
    }

    pub fn fade(&mut self, seconds: f64) {
        self.most_running *= 1.0 - seconds / DAY;
    }

    pub fn note_running(&mut self, running: f64) {
        self.most_running = self.most_running.max(running);
    }

    pub fn learn(&mut self, interval: &Interval, seconds: f64) {
        let running = interval.after.running;
        let is_over_learned = self.learned().is_some_and(|learned| running > learned);
        if self.was_full(interval) || is_over_learned {
            self.when_full.add(running, seconds, MEMORY);
        }
    }

    /// Requests also wait for a moment at a pod that has room, as during a prefill. Such a pod runs
    /// few, or takes on more.
    fn was_full(&self, Interval { before, after }: &Interval) -> bool {
        let kept_a_queue = before.waiting > 0.0 && after.waiting > 0.0;
        let runs_many = after.running >= self.most_running / 2.0;
        let took_on_more = after.running > before.running;
        kept_a_queue && runs_many && !took_on_more
    }
}
