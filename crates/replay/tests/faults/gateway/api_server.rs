//! The objects, and how they were, since every watch is a little behind.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use gpuscale_api::autoscaler::GpuAutoscaler;
use gpuscale_core::cluster;
use gpuscale_replay::engine::Model;
use serde_json::json;

use super::plan::Plan;
use crate::deployment::{Deployment, Template};

const LONGEST_LAG: usize = 30;

pub struct ApiServer {
    pub workload: Deployment,
    pub autoscaler: Rc<GpuAutoscaler>,
    /// Newest first.
    past: VecDeque<Objects>,
}

#[derive(Clone)]
pub struct Objects {
    pub pods: Vec<Arc<cluster::Pod>>,
    pub autoscaler: Rc<GpuAutoscaler>,
}

impl ApiServer {
    pub fn new(plan: &Plan) -> Self {
        let template = Template {
            revision: 1,
            model: Model::Slots(plan.slots),
            size: 1,
            can_start: true,
            clock_ahead: 0,
        };
        let workload = Deployment::new("llm", plan.is_ordered_stateful_set, 1, template);
        let mut spec = match plan.has_objective {
            true => json!({"objective": {"queueWait": "5s"}}),
            false => {
                json!({"target": {"metric": "requests_in_flight", "averageValue": plan.slots}})
            }
        };
        spec["scaleTargetRef"] =
            json!({"apiVersion": "apps/v1", "kind": workload.reference().kind, "name": "llm"});
        spec["minReplicas"] = 0.into();
        spec["maxReplicas"] = 8.into();
        spec["idleTimeout"] = "30s".into();
        spec["concurrency"] = plan.slots.into();
        let metadata = json!({"namespace": "n", "name": "llm", "uid": "1", "generation": 1});
        let autoscaler =
            serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        Self { workload, autoscaler: Rc::new(autoscaler), past: VecDeque::new() }
    }

    pub fn end_step(&mut self) {
        let pods = self.workload.pods.iter().map(|pod| pod.object.clone()).collect();
        self.past.push_front(Objects { pods, autoscaler: self.autoscaler.clone() });
        self.past.truncate(LONGEST_LAG);
    }

    pub fn as_it_was(&self, steps_ago: u32) -> Option<&Objects> {
        self.past.get(steps_ago as usize)
    }

    pub fn has_mark(&self) -> bool {
        self.autoscaler.status.as_ref().is_some_and(|status| status.asleep_since.is_some())
    }
}
