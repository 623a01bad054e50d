//! Kubernetes' HPA on a Pods metric, behind an exporter and a Prometheus. Times are milliseconds.

use std::collections::VecDeque;

use crate::simulator::{Pod, Scaler};

const PERIOD: u64 = 15_000;
const TOLERANCE: f64 = 0.1;
pub(crate) const DEFAULT_WINDOW: u64 = 300_000;
/// It acts on a period's mean that is this many periods old.
const LAG: usize = 2;

/// One sync, before the scale-down window. `values` are those of the pods that have one.
pub fn propose(replicas: u32, values: &[f64], target: f64) -> u32 {
    let (all, read, total) =
        (f64::from(replicas), values.len() as f64, values.iter().sum::<f64>() / target);
    if values.is_empty() {
        return replicas;
    }
    // A pod with no value counts as 0 on the way up, and as the target on the way down.
    let rising = total > read;
    let needed = if rising { total } else { total + all - read };
    if (needed / all - 1.0).abs() <= TOLERANCE || rising != (needed > all) {
        return replicas;
    }
    (needed.ceil() as u32).min(replicas.saturating_mul(2).max(replicas.saturating_add(4)))
}

pub(crate) struct Hpa {
    metric: fn(&Pod) -> u32,
    target: f64,
    scale_down_window: u64,
    /// For each period, newest last, and each pod by its position: its id, the sum of its samples,
    /// and their number.
    periods: VecDeque<Vec<(u64, u32, u32)>>,
    proposals: VecDeque<(u64, u32)>,
}

impl Hpa {
    pub fn new(metric: fn(&Pod) -> u32, target: f64, scale_down_window: u64) -> Self {
        Self {
            metric,
            target,
            scale_down_window,
            periods: [Vec::new()].into(),
            proposals: VecDeque::new(),
        }
    }
}

impl Scaler for Hpa {
    fn replicas(&mut self, now: u64, pods: &[Pod]) -> u32 {
        let replicas = pods.len() as u32;
        // Pods come and go only at a sync, and only at the end of the list.
        if let Some(period) = self.periods.back_mut() {
            period.resize(pods.len(), (0, 0, 0));
            for (pod, (id, sum, count)) in
                pods.iter().zip(period).filter(|(pod, _)| pod.ready_at < now)
            {
                (*id, *sum, *count) = (pod.id, sum.saturating_add((self.metric)(pod)), *count + 1);
            }
        }
        if !now.is_multiple_of(PERIOD) {
            return replicas;
        }
        let old = if self.periods.len() > LAG {
            self.periods.pop_front().unwrap_or_default()
        } else {
            Vec::new()
        };
        self.periods.push_back(Vec::new());
        let read = pods.iter().zip(old).filter(|(pod, (id, ..))| pod.id == *id);
        let values: Vec<f64> =
            read.map(|(_, (_, sum, count))| f64::from(sum) / f64::from(count)).collect();
        let proposal = propose(replicas, &values, self.target);
        self.proposals.push_back((now, proposal));
        while self
            .proposals
            .pop_front_if(|(time, _)| now - *time > self.scale_down_window)
            .is_some()
        {}
        let highest = self.proposals.iter().map(|(_, count)| *count).max().unwrap_or(proposal);
        proposal.max(highest.min(replicas))
    }
}
