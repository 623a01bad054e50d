//! How long one pod's tokens have lately taken, and how many requests it ran meanwhile.

use gpuscale_core::parse::Sum;
use gpuscale_fleet::tuning;

use super::interval::Interval;

#[derive(Clone, Copy, Default)]
pub struct PodPace {
    /// These sums fade.
    recent: Sum,
    /// Since the last stretch ended.
    running_at_first: Option<f64>,
    times: Sum,
    seconds: f64,
    /// The requests that ran, and their squares, each times its seconds.
    running: f64,
    running_squared: f64,
}

/// What the average token met.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub running: f64,
    pub pace: f64,
}

fn mean(times: &Sum) -> Option<f64> {
    Some(times.seconds / times.count).filter(|pace| (1e-5..600.0).contains(pace))
}

impl PodPace {
    pub fn recent(&self) -> Option<f64> {
        mean(&self.recent)
    }

    /// Gives a stretch when one ends. A shorter time shows the chance of prefills, and not what the load
    /// does. Some engines count tokens only when their request has ended,
    /// so one lasts until it has some.
    pub fn add(&mut self, interval: &Interval) -> Option<Stretch> {
        let times = interval.token_times()?;
        let seconds = interval.seconds();
        let kept = (1.0 - seconds / tuning().moment).max(0.01);
        self.recent.count = self.recent.count * kept + times.count;
        self.recent.seconds = self.recent.seconds * kept + times.seconds;

        let running = (interval.before.running + interval.after.running) / 2.0;
        let at_first = *self.running_at_first.get_or_insert(interval.before.running);
        self.times.count += times.count;
        self.times.seconds += times.seconds;
        self.seconds += seconds;
        self.running += running * seconds;
        self.running_squared += running * running * seconds;
        if self.seconds < tuning().lasting || self.times.count == 0.0 {
            return None;
        }
        let ended = std::mem::replace(self, Self { recent: self.recent, ..Self::default() });
        // `max` also takes the place of 0 / 0, for requests that were shorter than an interval.
        let running = (ended.running_squared / ended.running).max(1.0);
        // A pod that fills reads more prompts than its load goes with, and one that empties fewer.
        let is_steady = (interval.after.running - at_first).abs() <= 2.0 * running.sqrt();
        Some(Stretch { running, pace: mean(&ended.times).filter(|_| is_steady)? })
    }
}
