//! What goes into a step.

use std::sync::Arc;
use std::time::Duration;

use gpuscale_api::autoscaler::GpuAutoscaler;
use gpuscale_core::catalog::{Absence, UnknownMetric};
use gpuscale_core::cluster::{Pod, Site};
use gpuscale_core::selector::Selector;
use gpuscale_fleet::Replicas;
use gpuscale_policy::{Gateway, Load};

use crate::exchange::Trade;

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

impl Now {
    pub(crate) fn seconds(self) -> f64 {
        self.steady.as_secs_f64()
    }

    pub(crate) fn since_epoch(self) -> f64 {
        self.wall as f64 / 1000.0
    }

    pub(crate) fn time(self) -> jiff::Timestamp {
        jiff::Timestamp::from_millisecond(self.wall).unwrap_or_default()
    }

    pub(crate) fn timestamp(self) -> String {
        format!("{:.0}", self.time())
    }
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
    /// Of a Service that selects no pod, and the cure.
    pub(crate) merged_selector: Option<String>,
    pub(crate) replicas: Replicas,
    /// Of a StatefulSet's pods.
    pub(crate) first_ordinal: u32,
    /// As in its `Scale`.
    pub(crate) failure: Option<String>,
    /// There are none to read for a metric that does not exist.
    pub(crate) pods: Result<Vec<PodSnapshot>, UnknownMetric>,
    /// Another autoscaler that writes the same replicas, as `KIND/NAME`.
    pub(crate) rival: Option<String>,
    pub(crate) gateway: Option<Gateway>,
    /// Whether a GPU of its own is at work. It is known only where the workload may sleep.
    pub(crate) is_gpu_busy: bool,
    /// Behind a gateway: the pods that have no work of which it does not know.
    pub(crate) at_rest: Vec<String>,
    /// The further pods that nodes like its own could take, if that is known.
    pub(crate) room: Option<u32>,
    /// From its namespace's `Exchange`.
    pub trade: Trade,
}

pub(crate) struct PodSnapshot {
    pub pod: Arc<Pod>,
    pub site: Site,
    /// Its newest, since the policy does its own averaging.
    pub load: Result<Load, Absence>,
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
