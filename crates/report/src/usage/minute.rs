//! What is known of one minute.

use std::collections::BTreeMap;

use super::owners::Workload;
use super::packing::Packable;

/// Of one workload. All are means over the minute, and in GPUs but for `pods`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Minute {
    pub pods: f32,
    pub held: f32,
    /// The part of that on devices which other pods held too.
    pub shared: f32,
    /// The part of `held` with a good reading, and the part of that which was idle.
    pub read: f32,
    pub idle: f32,
    /// The part of what was read whose utilization is known, beyond whether it was idle.
    pub measured: f32,
    /// The time of the devices themselves that it has used.
    pub used: f32,
    /// What was read, times the `gpu_utilization` that an autoscaler would have been given. It is
    /// less than `used` where pods have shares of their own.
    pub load: f32,
    /// For an hour: of what was held, and of what was idle. NaN where a GPU has no price.
    pub cost: f32,
    pub idle_cost: f32,
}

/// One piece's GPUs, shared out. Each list has an item for each minute.
pub struct Shares {
    pub workloads: BTreeMap<Workload, Vec<Minute>>,
    /// The GPUs that no pod held.
    pub unheld: Vec<f32>,
    pub unheld_cost: Vec<f32>,
    /// Those of them that were at work all the same.
    pub unheld_in_use: Vec<f32>,
    /// Those of them that a pod may have held after all: at work, or of an exporter that names none.
    pub perhaps_held: Vec<f32>,
    pub packable: Option<Packable>,
    /// Whether there is a sample of any GPU.
    pub is_seen: Vec<bool>,
    /// The minutes for which a GPU had no series, between two times at which it had.
    pub missing_gpu_minutes: f64,
}

impl Shares {
    pub fn new(minutes: usize) -> Self {
        Self {
            workloads: BTreeMap::new(),
            unheld: vec![0.0; minutes],
            unheld_cost: vec![0.0; minutes],
            unheld_in_use: vec![0.0; minutes],
            perhaps_held: vec![0.0; minutes],
            packable: None,
            is_seen: vec![false; minutes],
            missing_gpu_minutes: 0.0,
        }
    }

    pub fn of(&mut self, workload: &Workload) -> &mut [Minute] {
        let minutes = self.unheld.len();
        self.workloads.entry(workload.clone()).or_insert_with(|| vec![Minute::default(); minutes])
    }
}
