//! A workload that may sleep, and its faults. Times are seconds, but for the lags.

use std::ops::Range;

use fastrand::Rng;
use gpuscale_sim::engine::Model;
use gpuscale_sim::fault::{Fault, Kind};
use gpuscale_sim::front::{Front, Routing};
use gpuscale_sim::kubernetes::nodes::{NodeGroup, Removal, Tenancy};
use gpuscale_sim::kubernetes::{self, Kubernetes, Template, Workload};
use gpuscale_sim::scaler::{Leader, Signal};
use gpuscale_sim::{Limits, Outage, SECOND, Timing, World};
use serde_json::{from_value, json};

use crate::ahead::{Floor, Job};

pub const IDLE_TIMEOUT: u32 = 30;
/// Then all is quiet and well, until the end.
pub const LAST_EVENT: u32 = 1800;
pub const LAST_RUN: u32 = 1500;

#[derive(Debug)]
pub struct Scenario {
    pub seed: u64,
    pub slots: u32,
    pub cold_start: u32,
    pub kind: kubernetes::Kind,
    pub has_page: bool,
    pub has_objective: bool,
    /// The default is to state none.
    pub states_concurrency: bool,
    pub sets_costs: bool,
    pub gateway_lags: [u64; 2],
    pub faults: Vec<Fault>,
    /// A user sets the replicas of the waking workload to 0, and to 1 at the end.
    pub pause: Range<u32>,
    /// Where there are nodes.
    pub gpus_per_node: Option<u32>,
    /// In place of bursts that come around the moment of going to sleep.
    pub job: Option<Job>,
    pub floor: Option<Floor>,
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed.rotate_left(16));
        let mut scenario = Self::without_orders(seed);
        if scenario.has_objective && random.u8(..3) == 0 {
            scenario.job = Some(Job::new(&mut random));
        }
        if random.u8(..3) == 0 {
            let replicas = random.u32(1..=8);
            scenario.floor = Some(Floor::new(&mut random, 120..LAST_EVENT - 480, replicas));
        }
        scenario
    }

    pub fn without_orders(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed.rotate_left(32));
        let mut scenario = Self::without_nodes(seed);
        scenario.gpus_per_node = random.choice([None, None, Some(1), Some(4)]).unwrap();
        for _ in 0..scenario.gpus_per_node.map_or(0, |_| random.u8(1..8)) {
            let kind =
                random.choice([Kind::Cordon, Kind::CordonWithdrawn, Kind::SpotLoss]).unwrap();
            scenario.faults.push(Fault { kind, during: span(&mut random), share: 0.0 });
        }
        scenario
    }

    pub fn without_nodes(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let faults = Vec::from_iter((0..random.u8(..8)).map(|_| fault(&mut random)));
        Self {
            seed,
            slots: random.choice([1, 2, 8]).unwrap(),
            cold_start: random.choice([3, 10, 30]).unwrap(),
            kind: match random.u8(..4) {
                0 => kubernetes::Kind::StatefulSet,
                _ => kubernetes::Kind::Deployment,
            },
            has_page: random.bool(),
            has_objective: random.bool(),
            states_concurrency: random.bool(),
            sets_costs: random.u8(..5) > 0,
            gateway_lags: [random.u64(..500), random.u64(..2500)],
            faults,
            pause: if random.u8(..3) == 0 { span(&mut random) } else { 0..0 },
            gpus_per_node: None,
            job: None,
            floor: None,
        }
    }

    /// A job that has stopped is still waited for, up to four times. Where every other run has been
    /// missed, that is at twice its period.
    pub fn length(&self) -> u32 {
        self.job.map_or(LAST_EVENT + 600, |job| LAST_RUN + 10 * job.period)
    }

    /// Its pods have no preStop, so one that goes cuts what it has.
    pub fn template(&self) -> Template {
        let cold_start = u64::from(self.cold_start) * SECOND;
        Template { has_pre_stop: false, ..Template::new(Model::Slots(self.slots), cold_start) }
    }

    /// The server reads early in each second, and decides late in it. Its write takes half of one.
    pub fn world(&self) -> World {
        let workload = Workload::new("llm", self.kind, 1, self.template());
        let objects = Kubernetes::new(workload, |spec| {
            if self.has_objective {
                spec.objective = from_value(json!({"queueWait": "5s"})).unwrap();
            } else {
                let target = json!({"metric": "requests_in_flight", "averageValue": self.slots});
                spec.target = from_value(target).unwrap();
            }
            (spec.min_replicas, spec.max_replicas) = (0, 8);
            spec.schedules = self.floor.iter().map(Floor::schedule).collect();
            spec.idle_timeout = Some(format!("{IDLE_TIMEOUT}s"));
            spec.concurrency = self.states_concurrency.then_some(self.slots as i32);
        });
        let group = |gpus| NodeGroup { gpus, start: 0, removal: Removal::Empty };
        let objects = objects.on_nodes(self.gpus_per_node.map(group).map(Tenancy::new));
        let timing = Timing {
            tick: 100,
            reads_at: 100,
            steps_at: 800,
            write_takes: 500,
            gateway_lags: self.gateway_lags,
            patience: None,
        };
        World::new(objects, Front::new(Routing::Gateway, 2, self.seed), timing, Limits::default())
    }

    pub fn leader(&self) -> Leader {
        let mut leader = Leader::new(self.has_page.then_some(Signal::Requests));
        leader.options.deletion_cost = self.sets_costs;
        leader
    }
}

fn fault(random: &mut Rng) -> Fault {
    let pod = random.usize(..2);
    let kind = random.choice([
        Kind::Outage(Outage::Leader),
        Kind::Outage(Outage::Leader),
        Kind::Outage(Outage::ApiServer),
        Kind::Outage(Outage::GatewayPod(pod)),
        Kind::Outage(Outage::GatewayPage(pod)),
        Kind::Outage(Outage::GatewayWatch(pod)),
        Kind::Outage(Outage::GatewayLink),
        Kind::Outage(Outage::StatusWrites),
        Kind::Outage(Outage::WriteAnswers),
        Kind::Outage(Outage::CostWrites),
        Kind::PodDeleted,
        Kind::Rollout,
        Kind::StrayPod,
        Kind::Restore,
    ]);
    Fault { kind: kind.unwrap(), during: span(random), share: 0.0 }
}

fn span(random: &mut Rng) -> Range<u32> {
    let length = random.u32(1..200);
    let start = random.u32(10..LAST_EVENT - length);
    start..start + length
}
