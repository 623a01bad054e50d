//! Sizes a workload so that a metric's average stays at a target.
//!
//! It works from the total over the serving pods, which more replicas do not change. So pods that
//! are still starting cannot make it scale up twice for one rise.

use super::need::Need;
use crate::decision::Basis;
use crate::estimate::{Average, Estimates, PodRecord};
use crate::input::Look;

/// A total this share over the replicas' worth is not yet a reason for another.
pub const TARGET_TOLERANCE: f64 = 0.03;
/// For this long after a pod is Ready, the others' readings may still hold the load that it has
/// taken over: dcgm-exporter collects every 30 s.
const SETTLING: f64 = 30.0;
/// An average with this memory lags as much as a mean over an HPA's 15 s.
const MEMORY: f64 = 7.5;
const JITTER_MEMORY: f64 = 60.0;
/// The newest sample is believed, less this many usual changes.
const JITTERS: f64 = 4.0;
/// The seconds that an average needs before it can ask for a replica.
const WARM_UP: f64 = 5.0;
/// Requests that a gateway holds for this long show that the pods are too few.
const LONG_HELD: f64 = 15.0;

pub struct Target {
    target: f64,
    total: Average,
    /// The total without the pods that have just begun to serve.
    settled: Average,
    last_settled: Option<f64>,
    /// Its usual change from one look to the next.
    jitter: Average,
}

impl Target {
    pub fn new(target: f64) -> Self {
        Self {
            target,
            total: Average::default(),
            settled: Average::default(),
            last_settled: None,
            jitter: Average::default(),
        }
    }

    pub fn need(&mut self, look: &Look<'_>, estimates: &Estimates<'_>) -> Need {
        let need = self.need_by_metric(look, estimates);
        let one_more = f64::from(look.census.serving + 1);
        if need.least >= one_more || !is_kept_under_target(look, estimates) {
            return need;
        }
        let basis =
            Basis::Cause("the gateway goes on holding requests, which the metric does not show");
        Need { least: one_more, most: need.most.max(one_more), basis, ..need }
    }

    fn need_by_metric(
        &mut self,
        look: &Look<'_>,
        Estimates { traffic, held, .. }: &Estimates<'_>,
    ) -> Need {
        let believed = |pod: &PodRecord| pod.figures.value.believed();
        let if_settled =
            |pod: &PodRecord| if pod.serving_for >= SETTLING { believed(pod) } else { 0.0 };
        let total = traffic.total(traffic.pods(), believed);
        let settled = traffic.total(traffic.pods(), if_settled);
        // The others may have taken over an unread pod's load, so it asks only for one replica.
        let unread = f64::from(look.census.unread());
        let at_most = traffic.pods().map(if_settled).sum::<f64>() + unread * self.target;
        let certain = self.certain_total(settled.min(at_most), look.seconds());
        let possible = self.total.add(total, look.seconds(), MEMORY).max(certain);
        let unconfirmed = traffic.total(traffic.pods(), |pod| pod.figures.value.newest());
        Need {
            // The mean lags, and must not ask for replicas for a load that has gone.
            least: self.replicas_for(certain.min(total)),
            most: self.replicas_for(possible),
            most_of_use: f64::INFINITY,
            is_queueing: held.is_lasting(),
            awaits_second_sample: unconfirmed > total
                && self.replicas_for(unconfirmed) > f64::from(look.replicas),
            basis: Basis::Total { total, target: self.target },
        }
    }

    /// A rise that stands out from the jitter counts at once, and any other through the mean. A
    /// duty cycle's samples jump between 0 and 100.
    fn certain_total(&mut self, settled: f64, seconds: f64) -> f64 {
        let knows_jitter = self.jitter.weight() >= WARM_UP;
        let beyond_jitter =
            if knows_jitter { settled - JITTERS * self.jitter.value() } else { 0.0 };
        let mean = self.settled.add(settled, seconds, MEMORY);
        if let Some(last) = self.last_settled.replace(settled) {
            self.jitter.add((settled - last).abs(), seconds, JITTER_MEMORY);
        }
        if self.settled.weight() < WARM_UP { 0.0 } else { mean.max(beyond_jitter) }
    }

    fn replicas_for(&self, total: f64) -> f64 {
        total / self.target / (1.0 + TARGET_TOLERANCE)
    }
}

/// A gateway gives a pod no more than its limit, at which such a metric as the GPU's utilization may
/// never reach its target.
fn is_kept_under_target(look: &Look<'_>, estimates: &Estimates<'_>) -> bool {
    look.gateway.is_some_and(|gateway| !gateway.is_in_metric)
        && estimates.held.lasting >= LONG_HELD
        && estimates.traffic.pods().all(|pod| pod.serving_for >= LONG_HELD)
        && !estimates.is_disturbed
}
