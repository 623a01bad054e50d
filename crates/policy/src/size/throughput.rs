//! How many pods it takes to keep up with the requests that arrive.
//!
//! While too few pods serve, the requests in flight grow without end, so a target on them would run
//! to `maxReplicas`. But a request waits at its own pod, and new pods take only new requests.

use super::need::{BACKLOG_SHARE, SHORTEST_CLEARING};
use crate::estimate::{Average, Estimates};
use crate::input::Look;

const MEMORY: f64 = 15.0;
/// For the queues to drain.
const HEADROOM: f64 = 1.1;
const FEWEST_COMPLETIONS: f64 = 5.0;

pub struct Throughput {
    /// The requests in flight that a pod should have.
    pub target: f64,
    running: Average,
    waiting: Average,
    arrivals: Average,
    completions: Average,
    /// The pods that were asked for about a cold start ago, and so may be serving.
    pods_due: Average,
}

impl Throughput {
    pub fn new(target: f64) -> Self {
        let empty = Average::default();
        Self {
            target,
            running: empty,
            waiting: empty,
            arrivals: empty,
            completions: empty,
            pods_due: empty,
        }
    }

    /// There is no limit while nothing has waited lately, or too few requests end to tell.
    pub fn most_of_use(&mut self, look: &Look<'_>, estimates: &Estimates<'_>) -> f64 {
        let Estimates { flow, highest_running, is_disturbed, cold_start, .. } = estimates;
        if let Some(rates) = flow.rates {
            self.running.add(flow.running, look.seconds(), MEMORY);
            self.arrivals.add(rates.arrivals, look.seconds(), MEMORY);
            self.completions.add(rates.completions, look.seconds(), MEMORY);
        }
        let all_over_seen = self.all_over_seen(look, *cold_start);
        let completed = self.completions.value() * self.completions.weight();
        let waiting = self.waiting.add(flow.waiting, look.seconds(), MEMORY).max(flow.waiting);
        if waiting < 1.0 || completed < FEWEST_COMPLETIONS {
            return f64::INFINITY;
        }
        let would_run = self.running.value() * self.arrivals.value() / self.completions.value();
        let each = self.target.min(highest_running.max(1.0));
        // A rise shows first in those that run. But so does a fault's backlog, as it drains.
        let running = if *is_disturbed { would_run } else { would_run.max(flow.running) };
        let if_unseen = if estimates.is_saturated { 2 * look.census.serving } else { 0 };
        let for_held =
            if *is_disturbed { 0.0 } else { self.to_clear(estimates.held.requests, *cold_start) };
        ((HEADROOM * running * all_over_seen + for_held) / each).max(if_unseen.into())
    }

    /// In requests at once. New pods do take over what a gateway holds.
    fn to_clear(&self, held: f64, cold_start: f64) -> f64 {
        let request_seconds = self.running.value() / self.completions.value();
        BACKLOG_SHARE * held * request_seconds / cold_start.max(SHORTEST_CLEARING)
    }

    /// Pods that the watch has not shown take their part of the requests too.
    fn all_over_seen(&mut self, look: &Look<'_>, cold_start: f64) -> f64 {
        let due = self.pods_due.add(look.pods_due.into(), look.seconds(), cold_start);
        if look.is_incomplete { (due / f64::from(look.census.all.max(1))).max(1.0) } else { 1.0 }
    }
}
