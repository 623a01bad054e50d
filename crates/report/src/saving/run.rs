//! One run of the simulator, on requests that are made up to fit some minutes' counts.

use std::ops::Range;

use gpuscale_replay::setup::Setup;
use gpuscale_replay::simulation::{Score, controller, simulate_until};
use gpuscale_replay::trace::{Request, Trace};
use gpuscale_sim::engine::Size;

/// A run begins so many minutes before those that it scores, where there are any.
pub const WARM_UP: usize = 30;

/// Of one minute.
pub struct Traffic {
    pub requests: u64,
    pub mean_seconds: f64,
}

/// Times are milliseconds from its own beginning.
pub struct Run {
    trace: Trace,
    scored: Range<u64>,
}

impl Run {
    pub fn new(all: &[Traffic], scored: Range<usize>) -> Self {
        let first = scored.start.saturating_sub(WARM_UP);
        let minutes = &all[first..scored.end];
        let mut random = fastrand::Rng::with_seed(first as u64);
        let mut requests = Vec::with_capacity(minutes.iter().map(|it| it.requests as usize).sum());
        for (minute, start) in minutes.iter().zip((0_u64..).step_by(60_000)) {
            for _ in 0..minute.requests {
                // An Erlang distribution of two stages: most are near the mean, and some far over.
                let spread = -((1.0 - random.f64()) * (1.0 - random.f64())).ln() / 2.0;
                let size = Size::lasting(minute.mean_seconds * spread);
                requests.push(Request { time: start + random.u64(..60_000), size });
            }
        }
        requests.sort_unstable_by_key(|request| request.time);
        let time = |minute: usize| (minute - first) as u64 * 60_000;
        Self { trace: Trace { requests }, scored: time(scored.start)..time(scored.end) }
    }

    pub fn score(&self, setup: &Setup) -> Score {
        let outcome = simulate_until(&self.trace, self.scored.end, setup, &mut controller());
        outcome.score_from(self.scored.start, &self.trace)
    }
}
