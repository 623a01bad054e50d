//! What one pod did between two of its own samples.

use gpuscale_core::parse::Sum;
use gpuscale_core::sample::seconds;

use super::spread::Spread;
use crate::goal::{Measure, Objective};
use crate::input::Load;

/// One pod's engine at one time.
#[derive(Clone, Copy)]
pub struct QueueSample {
    pub time: f64,
    pub running: f64,
    pub waiting: f64,
    pub completed: Option<f64>,
    refused: Option<f64>,
    pub token_times: Option<Sum>,
    /// By measure.
    spreads: [Option<Spread>; 3],
}

#[derive(Clone, Copy)]
pub struct Interval {
    pub before: QueueSample,
    pub after: QueueSample,
}

impl QueueSample {
    pub fn of(load: &Load, objective: Option<&Objective>) -> Self {
        let Load { running, waiting, ref counters, .. } = *load;
        let spread = |measure| {
            let (histogram, seconds) = match measure {
                Measure::QueueWait => (&counters.waits, None),
                Measure::TimePerToken => (&counters.times_per_token, None),
                Measure::FirstToken => (&counters.first_tokens, counters.first_token_seconds),
            };
            Spread::around(objective?.limit(measure)?, histogram, seconds)
        };
        Self {
            time: seconds(load.time),
            running,
            waiting,
            completed: counters.completed,
            refused: counters.refused,
            token_times: counters.token_times,
            spreads: Measure::ALL.map(spread),
        }
    }

    pub fn in_flight(&self) -> f64 {
        self.running + self.waiting
    }

    pub fn has_histogram(&self, measure: Measure) -> bool {
        self.spreads[measure as usize].is_some()
    }
}

impl Interval {
    pub fn seconds(&self) -> f64 {
        self.after.time - self.before.time
    }

    pub fn counted(&self) -> Option<f64> {
        Some(self.after.completed? - self.before.completed?)
    }

    /// With no counter, a fall in the gauges is the least that can have ended.
    pub fn completed(&self) -> f64 {
        self.counted().unwrap_or(0.0).max(-self.growth())
    }

    pub fn refused(&self) -> f64 {
        let both = self.before.refused.zip(self.after.refused);
        both.and_then(|(before, after)| rise(before, after)).unwrap_or(0.0)
    }

    pub fn admitted(&self) -> f64 {
        self.completed() + self.growth()
    }

    pub fn arrived(&self) -> f64 {
        self.admitted() + self.refused()
    }

    /// What it ran at both ends, which takes two samples to be wrong.
    pub fn running(&self) -> f64 {
        self.before.running.min(self.after.running)
    }

    pub fn kept_a_queue(&self) -> bool {
        self.before.waiting > 0.0 && self.after.waiting > 0.0
    }

    pub fn had_no_queue(&self) -> bool {
        self.before.waiting == 0.0 && self.after.waiting == 0.0
    }

    /// Whether it held requests, and nothing says that it worked on them.
    pub fn stood_still(&self) -> bool {
        let gave_tokens = self.token_times().is_some_and(|times| times.count > 0.0);
        self.before.in_flight() > 0.0 && self.completed() == 0.0 && !gave_tokens
    }

    /// `None` where the engine has no histogram that can tell.
    pub fn spread(&self, measure: Measure) -> Option<Spread> {
        let before = self.before.spreads[measure as usize]?;
        let after = self.after.spreads[measure as usize]?;
        // A histogram that has jumped counts far more requests than there were.
        let most = 3.0 * (self.completed() + self.before.in_flight() + self.after.running) + 10.0;
        rise(before.all, after.all).filter(|all| *all <= most).map(|_| after.since(&before))
    }

    pub fn token_times(&self) -> Option<Sum> {
        let before = self.before.token_times?;
        let after = self.after.token_times?;
        let count = rise(before.count, after.count)?;
        Some(Sum { count, seconds: rise(before.seconds, after.seconds)? })
    }

    /// Of the requests in flight.
    fn growth(&self) -> f64 {
        self.after.in_flight() - self.before.in_flight()
    }
}

/// A counter that fell has restarted, and says nothing.
fn rise(before: f64, after: f64) -> Option<f64> {
    Some(after - before).filter(|rise| (0.0..1e9).contains(rise))
}
