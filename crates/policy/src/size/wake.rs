//! Sizes a workload while no pod serves, by the requests that its gateway holds.
//!
//! They pile up for a whole cold start, so their number is no measure of the load: at one a second,
//! 120 are held by the time that a pod with 8 slots is Ready, and 3 such pods are enough.

use super::need::{BACKLOG_SHARE, Need, SHORTEST_CLEARING};
use crate::decision::Basis;
use crate::estimate::Estimates;

/// `target` is a goal's requests in flight for each pod. Without one, or a known pod, one replica
/// has to show what it can do.
pub fn need(estimates: &Estimates<'_>, target: Option<f64>) -> Need {
    let Estimates { held, at_capacity, cold_start, .. } = estimates;
    let span = held.lasting.max(SHORTEST_CLEARING);
    let at_once = |request_seconds: f64, span: f64| {
        ((1.0 + BACKLOG_SHARE) * held.requests * request_seconds / span).min(held.requests)
    };
    let capacity = at_capacity.is_known.then_some(at_capacity.capacity);
    let replicas = match (at_capacity.request_seconds, target.or(capacity), target) {
        (Some(request_seconds), Some(each), _) => {
            at_once(request_seconds, span.max(*cold_start)) / each
        }
        // A burst counts in full, as the target says.
        (None, _, Some(each)) => at_once(SHORTEST_CLEARING, span) / each,
        _ => 1.0,
    };
    Need {
        least: replicas,
        most: replicas,
        most_of_use: f64::INFINITY,
        is_queueing: true,
        awaits_second_sample: false,
        basis: Basis::Held { requests: held.requests },
    }
}
