//! Sizes a workload so that a metric's average stays at a target.
//!
//! It works from the total over the serving pods, which more replicas do not change. So pods that
//! are still starting cannot make it scale up twice for one rise.

use crate::average::Average;
use crate::{Basis, Need, Pod, State};

/// For this long after a pod is Ready, the others' readings may still hold the load that it has
/// taken over: dcgm-exporter collects every 30 s.
const SETTLING: f64 = 30.0;
const WINDOW: f64 = 15.0;
/// A total this far over the replicas' worth is not yet a reason for another.
const TOLERANCE: f64 = 1.03;

pub struct Target {
    target: f64,
    total: Average,
    settled: Average,
    /// The usual change from one look to the next.
    jitter: Average,
    last: Option<f64>,
}

impl Target {
    pub fn new(target: f64) -> Self {
        Self {
            target,
            total: Average::default(),
            settled: Average::default(),
            jitter: Average::default(),
            last: None,
        }
    }

    pub fn need(&mut self, seconds: f64, pods: &[Pod<'_>], scale: f64) -> Need {
        let sum = |age: f64| {
            let old = pods.iter().filter(
                |pod| matches!(pod.state, State::Serving { for_seconds, .. } if for_seconds >= age),
            );
            old.filter_map(|pod| pod.state.reading()).map(|reading| reading.value).sum::<f64>()
                * scale
        };
        let (total, settled) = (sum(f64::NEG_INFINITY), sum(SETTLING));
        // A rise that stands out from the jitter counts at once, and any other through the mean. A
        // duty cycle's samples jump between 0 and 100.
        let clear = self
            .jitter
            .get()
            .filter(|_| self.jitter.weight() >= 5.0)
            .map_or(0.0, |jitter| settled - 4.0 * jitter);
        let rise = self.settled.add(settled, seconds, WINDOW / 2.0).max(clear);
        let rise = if self.settled.weight() < 5.0 { 0.0 } else { rise };
        if let Some(last) = self.last.replace(settled) {
            self.jitter.add((settled - last).abs(), seconds, 60.0);
        }
        let most = self.total.add(total, seconds, WINDOW / 2.0).max(rise) / self.target / TOLERANCE;
        Need {
            least: rise / self.target / TOLERANCE,
            most,
            basis: Basis::Total { total, target: self.target },
        }
    }
}
