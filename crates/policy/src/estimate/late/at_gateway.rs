//! The requests that a gateway holds for too long.

use super::watch::{Count, REQUEST_MEMORY};
use crate::estimate::engine::Engine;
use crate::estimate::held::Held;
use crate::estimate::pod_record::PodRecord;
use crate::estimate::spread::Spread;
use crate::goal::Objective;

/// Even a request that is not held waits for the granter's answer.
const SHORTEST_LIMIT: f64 = 0.01;

#[derive(Default)]
pub struct AtGateway {
    /// As a `Watch`'s.
    pub now: Count,
    pub lately: Count,
}

impl AtGateway {
    pub fn look(
        &mut self,
        objective: &Objective,
        pods: &[&PodRecord],
        engine: &Engine,
        held: &Held,
        seconds: f64,
    ) {
        let has_limit = objective.queue_wait.or(objective.first_token).is_some();
        let limit = || (objective.allowed_wait() - wait_at_pod(pods, engine)).max(SHORTEST_LIMIT);
        let is_judged = has_limit && !held.waits.is_empty();
        let spread = is_judged.then(|| Spread::around(limit(), &held.waits, None)).flatten();
        self.now = spread
            .map_or_else(Count::default, |it| Count { judged: it.all, late: it.late(&it, None) });
        self.lately.fade(1.0 - seconds / REQUEST_MEMORY);
        self.lately.add(self.now);
    }
}

/// A request that was held then joins its pod's own queue, as the last in it.
fn wait_at_pod(pods: &[&PodRecord], engine: &Engine) -> f64 {
    let waiting: f64 = pods.iter().map(|pod| pod.figures.waiting.believed()).sum();
    let each = waiting / pods.len().max(1) as f64;
    engine.when_full().map_or(0.0, |(capacity, request_seconds)| each * request_seconds / capacity)
}
