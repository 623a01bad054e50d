//! How many requests a pod can run before too many are late, where that is fewer than it has room for.
//!
//! A long prompt holds up every answer on its pod for seconds. With prompts of 12,000 tokens on average,
//! 1% of the answers are late at 7 requests a pod, though the mean token would be in time up to 35. Only the
//! late requests show that. So the figure falls as the debt grows, and rises as that is paid.

use gpuscale_fleet::rates::Average;
use gpuscale_fleet::tuning;

use super::plausible;
use crate::goal::HOUR;
use crate::input::Pace;

pub struct InTime {
    /// `None` while a pod's room is the limit.
    pub requests: Option<f64>,
    /// The highest mean of the pods. It fades.
    lately_running: f64,
    late_starts: Average,
    last_debt: Option<f64>,
}

/// What the late requests show at one moment.
#[derive(Clone, Copy)]
pub struct Account {
    pub debt: f64,
    /// Those that were late by their first token or their wait, as a part of all that may be late.
    pub late_starts: f64,
}

impl InTime {
    pub fn new(stored: Option<f64>) -> Self {
        Self {
            requests: plausible(stored),
            lately_running: 0.0,
            late_starts: Average::default(),
            last_debt: None,
        }
    }

    /// `running` is the mean of the pods, and `room` the most that one could run.
    pub fn learn(&mut self, account: Account, running: f64, room: f64, pace: Pace, seconds: f64) {
        let tuning = tuning();
        self.lately_running = running.max(self.lately_running * (1.0 - seconds / tuning.memory));
        let new_debt = account.debt - self.last_debt.replace(account.debt).unwrap_or(account.debt);
        // Where late starts alone miss the goal, quicker tokens cannot meet it.
        let is_of_use = self.late_starts.add(account.late_starts, seconds, tuning.memory) < 1.0;
        let new_debt = if is_of_use { new_debt } else { -seconds / HOUR };

        let before = self.requests.unwrap_or(room);
        // Lateness speaks only against the load that the pods have had, as in a surge, and against none
        // that hardly slows them.
        let hardly_slowed = 1.0 + (tuning.batching - 1.0) * pace.alone / pace.for_each_other;
        let least = self.lately_running.max(hardly_slowed).min(before);
        let requests = (before * (-new_debt / tuning.capacity_debt).exp()).max(least);
        self.requests = (requests < room).then_some(requests);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An hour in which the debt grows by so many hours' worth, on pods with room for 35.
    fn after_an_hour(
        stored: Option<f64>,
        debt: f64,
        running: f64,
        late_starts: f64,
    ) -> Option<f64> {
        let pace = Pace { alone: 0.02, for_each_other: 0.001 };
        let mut in_time = InTime::new(stored);
        for second in 0..=3600 {
            let account = Account { debt: debt * f64::from(second) / HOUR, late_starts };
            in_time.learn(account, running, 35.0, pace, 1.0);
        }
        in_time.requests.map(f64::round)
    }

    #[test]
    fn debt_lowers_it_to_what_the_pods_run_and_credit_raises_it_to_their_room() {
        assert_eq!(after_an_hour(None, 1.0, 8.0, 0.0), Some(13.0));
        assert_eq!(after_an_hour(None, 9.0, 8.0, 0.0), Some(8.0));
        assert_eq!(after_an_hour(Some(8.0), -0.5, 8.0, 0.0), Some(13.0));
        assert_eq!(after_an_hour(Some(20.0), -0.8, 8.0, 0.0), None);
    }

    #[test]
    fn lateness_that_fewer_requests_a_pod_would_not_cure_does_not_lower_it() {
        assert_eq!(after_an_hour(None, 9.0, 0.5, 0.0), Some(5.0));
        assert_eq!(after_an_hour(None, 9.0, 8.0, 3.0), None);
    }
}
