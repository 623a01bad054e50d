//! What one GpuAutoscaler wants of its namespace's GPUs, what it can do without, and what it is told.

use std::sync::Arc;

use gpuscale_core::cluster::Pod;

/// As of one step. Times are seconds.
#[derive(Clone, Default)]
pub struct Stake {
    /// Its pods that find no GPU, as far as it needs them.
    pub waiting: Vec<Arc<Pod>>,
    /// How many replicas only a hold keeps, for how long it has had some, and the pods that could go
    /// for that, the soonest empty first.
    pub spare: u32,
    pub spare_for: f64,
    pub removable: Vec<Arc<Pod>>,
    /// If it may sleep: for how long it has been idle, and all of its pods.
    pub idle: Option<(f64, Vec<Arc<Pod>>)>,
    pub cold_start: f64,
    /// In this step.
    pub has_given: Option<Gift>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trade {
    pub gift: Option<Gift>,
    /// Whether another's pod waits.
    pub is_contested: bool,
    /// The GpuAutoscalers that have just removed pods for it.
    pub givers: Vec<String>,
}

/// What it is to give up.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gift {
    pub pods: Vec<String>,
    pub nodes: Vec<String>,
    pub is_all: bool,
    /// The GpuAutoscalers whose pods wait for them.
    pub takers: Vec<String>,
}
