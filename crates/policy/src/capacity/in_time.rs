//! How many requests a pod can run before too many are late, where that is fewer than it has room for.
//!
//! A long prompt holds up every answer on its pod for seconds. With prompts of 12,000 tokens on average,
//! 1% of the answers are late at 7 requests a pod, though the mean token would be in time up to 35. Only the
//! late requests show that. So the figure falls as the debt grows, and rises as that is paid.

use gpuscale_fleet::tuning;

use super::plausible;
use crate::input::Pace;

pub struct InTime {
    /// `None` while a pod's room is the limit.
    pub requests: Option<f64>,
    /// The highest mean of the pods. It fades.
    lately_running: f64,
    last_debt: Option<f64>,
}

impl InTime {
    pub fn new(stored: Option<f64>) -> Self {
        Self { requests: plausible(stored), lately_running: 0.0, last_debt: None }
    }

    /// `running` is the mean of the pods, and `room` the most that one could run.
    pub fn learn(&mut self, debt: f64, running: f64, room: f64, pace: Pace, seconds: f64) {
        self.lately_running = running.max(self.lately_running * (1.0 - seconds / tuning().memory));
        let growth = debt - self.last_debt.replace(debt).unwrap_or(debt);
        let before = self.requests.unwrap_or(room);
        // Lateness speaks only against the load that the pods have had, as in a surge, and against none
        // that hardly slows them.
        let hardly_slowed = 1.0 + (tuning().batching - 1.0) * pace.alone / pace.for_each_other;
        let least = self.lately_running.max(hardly_slowed).min(before);
        let requests = (before * (-growth / tuning().capacity_debt).exp()).max(least);
        self.requests = (requests < room).then_some(requests);
    }
}
