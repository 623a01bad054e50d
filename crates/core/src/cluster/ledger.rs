//! From the watched pods to their ledger.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use gpuscale_fleet::{Entry, Ledger, Life, Loss, Reading, Replicas, Sight, State, tuning};

use super::pod::{Phase, Pod};
use super::reference::Reference;
use crate::sample::seconds;

/// Its entries are in the order of the pods. `cold_start` is in seconds.
pub fn ledger<'a>(
    replicas: Replicas,
    pods: impl Iterator<Item = (&'a Pod, Reading)> + Clone,
    cold_start: Option<f64>,
    now: i64,
) -> Ledger {
    let serving = pods.clone().map(|(pod, _)| pod).filter(|pod| pod.is_serving());
    let proven = LazyCell::new(|| BTreeSet::from_iter(serving.map(Pod::template)));
    let entry = |(pod, reading): (&Pod, Reading)| {
        let (life, since) = pod.life();
        let state = State::of(life, seconds(now - since), reading, cold_start);
        Entry { state, is_proven: state.serves() || proven.contains(&pod.template()) }
    };
    Ledger { replicas, entries: pods.map(entry).collect() }
}

/// `wanted` and `existing` are a workload's `spec.replicas` and `status.replicas`.
pub fn sight(workload: &Reference, wanted: u32, existing: u32, seen: &[&Pod]) -> Sight {
    // A StatefulSet counts its terminating pods too.
    let is_counted =
        |pod: &Pod| pod.is_alive() || (pod.terminating && workload.kind == "StatefulSet");
    // Just after a workload has shrunk, its status still counts the pods that have gone.
    let counted = seen.iter().filter(|pod| is_counted(pod)).count();
    if existing.min(wanted) as usize > counted { Sight::Partial } else { Sight::Whole }
}

/// In seconds: the shortest start on a free GPU that the pods' times show. A flap only makes one look longer.
pub fn apparent_cold_start<'a>(pods: impl Iterator<Item = &'a Pod>) -> Option<f64> {
    let took = |pod: &Pod| Some(seconds(pod.became_ready()? - pod.created.max(pod.placed)));
    let starts = pods.filter(|pod| pod.restarts == 0).filter_map(took);
    starts.filter(|took| (0.0..=tuning().long_memory).contains(took)).reduce(f64::min)
}

impl Pod {
    /// With the time since which it has led it, where that matters.
    fn life(&self) -> (Life, i64) {
        let life = match (self.is_serving(), self.has_failed()) {
            _ if !self.is_alive() => Life::Terminating,
            (true, _) if self.ready => Life::Ready,
            (true, _) => {
                return (Life::Unready, self.ready_changed.unwrap_or(0) - self.clock_ahead);
            }
            (_, true) if self.node_lost => Life::Failed(Loss::Node),
            (_, true) if self.cannot_start && self.restarts == 0 => Life::Failed(Loss::NeverRan),
            (_, true) => Life::Failed(Loss::Crashing),
            _ if self.lacks_gpus => Life::Unplaced,
            _ if self.phase == Phase::Pending => Life::Pending,
            _ => Life::Starting,
        };
        (life, self.first_sample_time().max(self.created).max(self.placed))
    }
}
