//! The GPUs that workloads hold now, as `report` counts them.

use std::collections::BTreeMap;
use std::time::Duration;

use super::view::View;
use crate::catalog::{IDLE_PERCENT, Metric};
use crate::cluster::{Phase, Pod, Reference};
use crate::selector::Selector;
use crate::store::{LONGEST_WINDOW, Scope};

/// A slice or a share is its part of a GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub held: f64,
    pub idle: f64,
}

/// A worker has a row of its own.
pub(super) fn own_gpus(metric: Metric, window: Duration, now: i64) -> Scope {
    Scope { covers_workers: false, ..Scope::new(metric, window, now) }
}

impl<'a> View<'a> {
    /// A namespace's unfinished pods that hold a GPU, in order.
    pub fn gpu_pods(&self, namespace: &str, selector: &Selector) -> Vec<&'a Pod> {
        let mut pods = self.cluster.namespace(namespace).matching(selector);
        pods.retain(|pod| pod.phase != Phase::Finished && self.holds_gpu(pod));
        pods
    }

    pub(super) fn holds_gpu(&self, pod: &Pod) -> bool {
        !pod.gpus.is_empty() || self.store.gpus_held(pod).is_some()
    }

    pub fn usage(&self, namespace: &str) -> BTreeMap<Reference, Usage> {
        let mut workloads: BTreeMap<Reference, Usage> = BTreeMap::new();
        let pods = self.gpu_pods(namespace, &Selector::default());
        for pod in pods.into_iter().filter(|pod| !pod.node.is_empty()) {
            let gpus = self.store.gpus_held(pod).unwrap_or(pod.gpu_count().max(1).into());
            let usage = workloads.entry(self.cluster.workload(pod)).or_default();
            usage.held += gpus;
            usage.idle += if self.is_idle(pod) { gpus } else { 0.0 };
        }
        workloads
    }

    /// Its own GPUs, for the last minute. One with no reading is not idle.
    pub(super) fn is_idle(&self, pod: &Pod) -> bool {
        let scope = own_gpus(Metric::utilization(), LONGEST_WINDOW, self.now);
        let busy = self.store.pod_value(self.cluster, pod, &scope);
        busy.is_ok_and(|sample| sample.value < IDLE_PERCENT)
    }
}
