//! A world with nodes, a scheduler and clients. Times are seconds.

use std::time::Duration;

use gpuscale_api::autoscaler::{Condition, ConditionKind, Phase, Spec, Status};
use gpuscale_fleet::Fate;
use gpuscale_sim::clients::Clients;
use gpuscale_sim::engine::{Model, Size};
use gpuscale_sim::front::{Front, Routing};
use gpuscale_sim::kubernetes::nodes::{NodeGroup, Nodes, Removal, Tenancy};
use gpuscale_sim::kubernetes::{Kind, Kubernetes, Template, Workload};
use gpuscale_sim::scaler::{Leader, Signal};
use gpuscale_sim::{Limits, Outage, SECOND, Timing, World};
use serde_json::{Value, json};

use crate::stage::target;

pub const POD_START: u32 = 60;
pub const NODE_START: u32 = 200;

/// Its pods have no preStop. They begin on `node-1`, `node-2` and so on, which they fill.
pub struct Site {
    pub world: World,
    pub leader: Leader,
    clients: Clients,
    /// Requests a second, of 10 s each.
    pub rate: f64,
    pub fewest_ready: usize,
    /// The seconds between two reads of the pods' pages.
    pub read_every: u64,
}

fn template() -> Template {
    Template {
        has_pre_stop: false,
        ..Template::new(Model::Slots(8), u64::from(POD_START) * SECOND)
    }
}

impl Site {
    /// With as many replicas at the least and at the most.
    pub fn new(kind: Kind, replicas: u32, gpus: u32) -> Self {
        let workload = Workload::new("llm", kind, replicas, template());
        let group =
            NodeGroup { gpus, start: u64::from(NODE_START) * SECOND, removal: Removal::Empty };
        let objects = Kubernetes::new(workload, |spec| {
            spec.target = serde_json::from_value(target(4.0)["target"].clone()).unwrap();
            (spec.min_replicas, spec.max_replicas) = (replicas as i32, replicas as i32);
        });
        let objects = objects.on_nodes(Some(Tenancy::new(group)));
        let mut site =
            Self { rate: 0.2 * f64::from(replicas), ..Self::of(objects, Routing::Gateway) };
        site.run(200);
        site
    }

    /// From this time on, with one pod, no nodes and no requests.
    pub fn from(beginning: &str, mut spec: Value, routing: Routing) -> Self {
        let beginning = beginning.parse::<jiff::Timestamp>().unwrap().as_millisecond();
        let mut workload =
            Workload::new("llm", Kind::Deployment, 1, Template { beginning, ..template() });
        workload.show_cold_starts();
        let objects = Kubernetes::new(workload, |usual| {
            spec["scaleTargetRef"] = json!(usual.scale_target_ref);
            spec["maxReplicas"] = 20.into();
            *usual = serde_json::from_value(spec).unwrap();
        });
        Self::of(objects, routing)
    }

    fn of(objects: Kubernetes, routing: Routing) -> Self {
        let limits = Limits { queue_wait: Some(Duration::from_secs(2)), ..Limits::default() };
        Self {
            world: World::new(objects, Front::new(routing, 2, 1), Timing::PROMPT, limits),
            leader: Leader::new(Some(Signal::Requests)),
            clients: Clients::new(1, false),
            rate: 0.0,
            fewest_ready: usize::MAX,
            read_every: 1,
        }
    }

    pub fn wall(&self) -> i64 {
        self.world.kubernetes.workload.template.wall(self.world.now)
    }

    pub fn ready(&self) -> usize {
        self.world.kubernetes.workload.pods.iter().filter(|pod| pod.is_ready()).count()
    }

    pub fn run(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.clients.send(&mut self.world, self.rate, |length| Size::lasting(10.0 * length));
            if self.read_every > 1 {
                let is_read = self.world.now.is_multiple_of(self.read_every * SECOND);
                self.world.outages.set(Outage::Pages, !is_read);
            }
            self.world.tick(&mut self.leader);
            self.fewest_ready = self.fewest_ready.min(self.ready());
        }
    }

    pub fn run_until(&mut self, phase: Phase) {
        let has_come = (0..1000).any(|_| {
            self.run(1);
            self.status().plan.is_some_and(|plan| plan.phase == phase)
        });
        assert!(has_come, "{phase:?}");
    }

    pub fn edit_spec(&mut self, change: impl FnOnce(&mut Spec)) {
        self.world.kubernetes.edit_spec(change);
    }

    pub fn edit_nodes(&mut self, change: impl FnOnce(&mut Nodes)) {
        change(&mut self.world.kubernetes.tenancy.as_ref().unwrap().nodes.borrow_mut());
    }

    pub fn cordon(&mut self, node: &str) {
        self.edit_nodes(|nodes| nodes.set_fate(node, Fate::Going));
    }

    pub fn status(&self) -> &Status {
        self.world.kubernetes.autoscaler.status.as_ref().unwrap()
    }

    pub fn replicas_available(&self) -> &Condition {
        self.status().condition(&ConditionKind::ReplicasAvailable).unwrap()
    }

    pub fn nodes(&self) -> Vec<&str> {
        self.world.kubernetes.pods().map(|pod| pod.object.node.as_str()).collect()
    }

    pub fn scalings(&self) -> Vec<u32> {
        self.world.record.scalings.iter().map(|it| it.to).collect()
    }

    #[track_caller]
    pub fn assert_unharmed(&self, replicas: usize) {
        assert!(self.world.record.cuts.is_empty(), "{:?}", self.world.record.cuts);
        assert_eq!((self.fewest_ready, self.status().plan), (replicas, None));
    }
}
