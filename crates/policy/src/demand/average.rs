//! The pods with which a metric's average stays at a target.
//!
//! It works from the total over the serving pods, which more replicas do not change. So pods that
//! are still starting cannot make it scale up twice for one rise.

use gpuscale_fleet::rates::Average;
use gpuscale_fleet::tuning;

use super::Demand;
use super::arrears::Arrears;
use crate::decision::Basis;
use crate::estimates::Estimates;
use crate::traffic::PodRecord;

#[derive(Default)]
pub struct ByAverage {
    pub target: f64,
    total: Average,
    /// The total without the pods that have just begun to serve.
    settled: Average,
    last_settled: Option<f64>,
    /// Its usual change from one sample to the next.
    jitter: Average,
    arrears: Arrears,
}

impl ByAverage {
    pub fn new(target: f64) -> Self {
        Self { target, ..Self::default() }
    }

    pub fn demand(&mut self, estimates: &Estimates<'_>) -> Demand {
        let demand = self.by_metric(estimates);
        let one_more = (estimates.workload.pods.len() + 1) as f64;
        if demand.steady >= one_more || !is_kept_under_target(estimates) {
            return demand;
        }
        let cause = "the gateway goes on holding requests, which the metric does not show";
        Demand { is_queueing: true, ..Demand::new(one_more, Basis::Cause(cause)) }
    }

    fn by_metric(
        &mut self,
        Estimates { workload, pods, held, seconds, .. }: &Estimates<'_>,
    ) -> Demand {
        let tuning = tuning();
        let sum =
            |figure: &dyn Fn(&PodRecord) -> f64| pods.iter().map(|pod| figure(pod)).sum::<f64>();
        let all_over_read = workload.pods.len() as f64 / pods.len() as f64;
        let total = sum(&|pod| pod.figures.value.believed()) * all_over_read;
        let newest = sum(&|pod| pod.figures.value.newest()) * all_over_read;
        // The others' readings may still hold the load that a new pod has taken over.
        let has_settled = |pod: &PodRecord| f64::from(pod.serving_for >= tuning.settling);
        let settled = sum(&|pod| has_settled(pod) * pod.figures.value.believed());
        // They may also have taken over an unread pod's load, so it asks only for one replica.
        let for_unread = (workload.pods.len() - pods.len()) as f64 * self.target;
        let certain = self.certain((settled * all_over_read).min(settled + for_unread), *seconds);
        let possible = self.total.add(total, *seconds, tuning.brief / 2.0).max(certain);

        let each = self.target * (1.0 + tuning.tolerance);
        let usual = self.arrears.note(total, sum(&has_settled) * all_over_read * each, *seconds);
        let lasting = usual.unwrap_or(possible).min(possible) / each;
        // The mean lags, and must not ask for replicas for a load that has gone.
        let steady = (certain.min(total) / each).min(lasting);
        Demand {
            reserve: lasting - steady,
            floor: possible / each,
            unconfirmed: if newest > total { newest / each } else { 0.0 },
            is_queueing: held.is_lasting(),
            ..Demand::new(steady, Basis::Total { total, target: self.target })
        }
    }

    /// A rise that stands out from the jitter counts at once, and any other through a mean that lags
    /// as much as an HPA's. A duty cycle's samples jump between 0 and 100.
    fn certain(&mut self, settled: f64, seconds: f64) -> f64 {
        let tuning = tuning();
        let jitter = self.jitter.get().filter(|_| self.jitter.weight() >= tuning.moment);
        let beyond_jitter = jitter.map_or(0.0, |jitter| settled - tuning.jitters * jitter);
        let mean = self.settled.add(settled, seconds, tuning.brief / 2.0);
        if let Some(last) = self.last_settled.replace(settled) {
            self.jitter.add((settled - last).abs(), seconds, tuning.study);
        }
        if self.settled.weight() < tuning.moment { 0.0 } else { mean.max(beyond_jitter) }
    }
}

/// A gateway gives a pod no more than its limit, at which such a metric as the GPU's utilization may
/// never reach its target.
fn is_kept_under_target(estimates: &Estimates<'_>) -> bool {
    estimates.workload.gateway.is_some_and(|gateway| !gateway.is_in_metric)
        && estimates.held.lasting >= tuning().brief
        && estimates.pods.iter().all(|pod| pod.serving_for >= tuning().brief)
        && estimates.shortage.is_none()
}
