//! What an edit of the GpuAutoscaler makes the controller forget.

use gpuscale_api::autoscaler::{GpuAutoscaler, Starts};
use gpuscale_policy::{BurstMemory, Learned, Policy};

use super::Controller;
use crate::bounds::Schedules;
use crate::objective::Score;
use crate::plan::Planner;
use crate::spec::goal;

impl Controller {
    /// An edit is no rise, and forgets only what no longer applies (safety rules 2 and 3).
    pub(super) fn follow_edits(&mut self, autoscaler: &GpuAutoscaler) {
        let spec = &autoscaler.spec;
        if self.uid != autoscaler.metadata.uid {
            *self = Self::new(autoscaler, self.options);
        }
        self.status.set_generation(autoscaler.metadata.generation);
        if self.spec == *spec {
            return;
        }
        let old = std::mem::replace(&mut self.spec, spec.clone());
        if (&old.schedules, old.max_replicas) != (&spec.schedules, spec.max_replicas) {
            self.schedules = Schedules::new(spec);
        }
        let (learned, bursts) = match &self.policy {
            _ if old.scale_target_ref != spec.scale_target_ref => {
                self.template = None;
                self.planner = Planner::default();
                self.observer.starts = Starts::default();
                self.status.forget_target();
                Default::default()
            }
            _ if old.objective == spec.objective && old.target == spec.target => return,
            Ok(policy) => (policy.learned(true).for_another_goal(), policy.burst_memory()),
            Err(_) => (Learned::default(), BurstMemory::default()),
        };
        self.policy = goal(spec).map(|goal| Policy::new(goal, learned, bursts));
        self.score = Score::new(None);
    }
}
