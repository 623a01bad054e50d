//! What goes into a step.

use std::sync::Arc;
use std::time::Duration;

use gpuscale_api::autoscaler::GpuAutoscaler;
use gpuscale_core::catalog::{Absence, UnknownMetric};
use gpuscale_core::cluster::Pod;
use gpuscale_core::parse::Counters;
use gpuscale_core::selector::Selector;
use gpuscale_core::store::Heard;

pub struct Input<'a> {
    pub now: Now,
    pub autoscaler: &'a GpuAutoscaler,
    /// Or why its scale cannot be read.
    pub target: Result<Snapshot, String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Milliseconds since the epoch, to set against the times of pods and samples.
    pub wall: i64,
    /// Since any fixed moment, on a clock that is never set. Holds and pauses go by it.
    pub steady: Duration,
}

/// What the target's `/scale` says.
#[derive(Clone, Debug)]
pub struct Scale {
    pub replicas: u32,
    /// The pods that its controller says there are.
    pub existing: u32,
    pub selector: Selector,
    /// What its controller says of the pods that it fails to create.
    pub failure: Option<String>,
}

/// The target at one moment.
pub struct Snapshot {
    /// As in its `Scale`.
    pub replicas: u32,
    pub failure: Option<String>,
    /// Whether it makes no pod while an earlier one is not Ready.
    pub is_ordered: bool,
    /// Whether it has pods that the watch has not shown.
    pub has_unseen_pods: bool,
    /// Whether a watch has gone silent, so that any of this may be out of date.
    pub is_stale: bool,
    /// In order of name. There are none to read for a metric that does not exist.
    pub pods: Result<Vec<PodSnapshot>, UnknownMetric>,
    /// Another autoscaler that writes the same replicas, as `KIND/NAME`.
    pub rival: Option<String>,
    pub gateway: Option<GatewaySnapshot>,
}

pub struct GatewaySnapshot {
    /// Whether requests come through it.
    pub is_in_path: bool,
    /// Whether its counts stand in for a pod's own, and do not show what waits at that pod.
    pub stands_in: bool,
    /// Whether a `target`'s metric includes the requests that it holds.
    pub is_in_metric: bool,
    /// Whether a GPU of the workload's own is at work. It is known only where the workload may sleep.
    pub is_gpu_busy: bool,
    /// Those that may have requests.
    pub pods: Vec<GatewayPod>,
}

pub struct GatewayPod {
    /// A restart makes a new one.
    pub id: u64,
    /// Whether the Service sends to it.
    pub is_ready: bool,
    pub heard: Result<Heard, Absence>,
}

impl Snapshot {
    /// Whether its pods may be other than the watch shows them.
    pub(crate) fn is_incomplete(&self) -> bool {
        self.is_stale || self.has_unseen_pods
    }
}

pub struct PodSnapshot {
    pub pod: Arc<Pod>,
    pub measurement: Result<Measurement, Absence>,
}

/// A pod's newest figures, since the policy does its own averaging.
#[derive(Clone, Debug)]
pub struct Measurement {
    /// Milliseconds since the epoch.
    pub time: i64,
    /// How busy the pod is: a `target`'s metric, or the requests in flight.
    pub value: f64,
    /// The rest is of its engine.
    pub running: f64,
    pub waiting: f64,
    pub counters: Counters,
}

impl Measurement {
    pub fn of_metric(time: i64, value: f64) -> Self {
        Self { time, value, running: 0.0, waiting: 0.0, counters: Counters::default() }
    }

    pub fn of_queue(time: i64, running: f64, waiting: f64, counters: Counters) -> Self {
        Self { time, value: running + waiting, running, waiting, counters }
    }
}

/// What became of a `Rescale`.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Written,
    /// Someone else has changed the replicas, perhaps to 0. The next step decides anew.
    Superseded,
    /// The scale can no longer be read, for this reason.
    NoTarget(String),
    /// The API server did not take the write, for this reason.
    Refused(String),
}
