//! One run of the simulator, on requests that are made up to fit some minutes' counts.

use std::ops::Range;

use gpuscale_replay::setup::Setup;
use gpuscale_replay::simulation::{Outcome, Score, controller, simulate_until};
use gpuscale_replay::trace::{Request, Trace};
use gpuscale_sim::SECOND;
use gpuscale_sim::USUAL_BEGINNING;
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
                requests.push(Request { time: start + random.u64(..60_000), size, prompt: None });
            }
        }
        requests.sort_unstable_by_key(|request| request.time);
        let time = |minute: usize| (minute - first) as u64 * 60_000;
        Self {
            trace: Trace { beginning: USUAL_BEGINNING, requests, prefixes: Default::default() },
            scored: time(scored.start)..time(scored.end),
        }
    }

    /// Without sleep, and with it.
    pub fn score(&self, setup: &Setup) -> [Score; 2] {
        let mut outcome = simulate_until(&self.trace, self.scored.end, setup, &mut controller());
        let scaled = outcome.score_from(self.scored.start, &self.trace);
        self.put_to_sleep(&mut outcome, setup);
        [scaled, outcome.score_from(self.scored.start, &self.trace)]
    }

    /// What sleep would have made of the same run, which takes far less than one behind a gateway.
    fn put_to_sleep(&self, outcome: &mut Outcome, setup: &Setup) {
        let idle_timeout = setup.gateway.idle_timeout.as_millis() as u64;
        let mut busy_until = 0;
        let arrivals = self.trace.requests.iter().map(|it| (it.time, it.size.milliseconds));
        for (position, (time, lasts)) in arrivals.chain([(self.scored.end, 0)]).enumerate() {
            if time > busy_until + idle_timeout {
                let asleep =
                    ((busy_until + idle_timeout) / SECOND) as usize..(time / SECOND) as usize;
                outcome
                    .pods
                    .iter_mut()
                    .take(asleep.end)
                    .skip(asleep.start)
                    .for_each(|pods| *pods = 0);
                busy_until = self.wake(position, outcome, setup);
            }
            busy_until = busy_until.max(time + u64::from(lasts));
        }
    }

    /// The requests from this one on are late until the pods have caught up. Gives when one is Ready.
    fn wake(&self, first: usize, outcome: &mut Outcome, setup: &Setup) -> u64 {
        let Some(waker) = self.trace.requests.get(first) else { return 0 };
        let ready = waker.time + setup.cold_start;
        let allowed = setup.limits.queue_wait.unwrap_or_default().as_millis() as f64;
        let mut begins = ready as f64;
        for (position, request) in self.trace.requests.iter().enumerate().skip(first) {
            if request.time < ready {
                outcome.cold.push(position as u32);
            }
            if begins - request.time as f64 > allowed {
                outcome.strains[position] = f32::INFINITY;
            } else if request.time >= ready {
                break;
            }
            let pods = outcome.pods.get((begins as u64 / SECOND) as usize).copied().unwrap_or(1);
            begins += 1000.0 * setup.work(request.size) / f64::from(pods.max(1));
        }
        ready
    }
}
