//! Splits a total of requests in flight into what the arrivals bear out, and a backlog. While too few
//! pods serve, that total grows without end, and a target on it would run to `maxReplicas`.

use gpuscale_fleet::progress::pods_to_keep_up;
use gpuscale_fleet::rates::Average;
use gpuscale_fleet::tuning;

use super::{Demand, to_clear};
use crate::estimates::Estimates;

#[derive(Default)]
pub struct ByArrivals {
    running: Average,
    waiting: Average,
    arrivals: Average,
    completions: Average,
    /// The pods that were asked for about a cold start ago, and so may be serving.
    due: Average,
}

impl ByArrivals {
    /// The total stands while nothing has waited lately, or too few requests end to tell.
    pub fn split(&mut self, total: Demand, target: f64, estimates: &Estimates<'_>) -> Demand {
        let Estimates { workload, flow, held, seconds, cold_start, .. } = *estimates;
        let is_short = estimates.shortage.is_some();
        let brief = tuning().brief;
        if let Some(rates) = flow.rates {
            self.running.add(flow.running, seconds, tuning().study);
            self.arrivals.add(rates.arrivals, seconds, tuning().settling);
            self.completions.add(rates.completions, seconds, tuning().study);
        }
        let due = self.due.add(workload.ledger.replicas.due.into(), seconds, cold_start);
        let waiting = self.waiting.add(flow.waiting, seconds, brief).max(flow.waiting);
        if waiting < 1.0 || self.completions.events() < tuning().enough / 2.0 {
            return total;
        }
        let request_seconds = self.running.value() / self.completions.value();
        let busiest = estimates.pods.iter().map(|pod| pod.figures.running.believed());
        let each = (target * tuning().headroom).min(busiest.fold(1.0, f64::max));
        // A rise shows first in those that run. But so does a shortage's backlog, as it drains.
        let at_least = if is_short { 0.0 } else { flow.running / request_seconds };
        // Pods that the watch has not shown take their part of the requests too.
        let seen = f64::from(workload.ledger.existing());
        let all_over_seen = if workload.ledger.is_whole() { 1.0 } else { (due / seen).max(1.0) };
        let arrivals = self.arrivals.value().max(at_least) * all_over_seen;
        let borne_out =
            pods_to_keep_up(arrivals, each / request_seconds).max(estimates.if_saturated);

        let steady = total.steady.min(borne_out);
        // New pods do take over what a gateway holds.
        let for_held = to_clear(held.requests * request_seconds, cold_start) / each;
        Demand {
            steady,
            backlog: if is_short { 0.0 } else { for_held.min(total.steady - steady) },
            reserve: (total.steady + total.reserve).min(borne_out) - steady,
            floor: total.floor.min(borne_out),
            is_queueing: total.is_queueing || total.steady > borne_out,
            ..total
        }
    }
}
