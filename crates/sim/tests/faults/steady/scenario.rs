//! A workload, its traffic and its autoscaler. Times are seconds.

use std::time::Duration;

use fastrand::Rng;
use gpuscale_sim::engine::{Batching, Model, Size};
use gpuscale_sim::front::{Front, Routing};
use gpuscale_sim::kubernetes::nodes::{NodeGroup, Removal, Tenancy};
use gpuscale_sim::kubernetes::{Kind, Kubernetes, Template, Workload};
use gpuscale_sim::scaler::hpa::{DEFAULT_WINDOW, Form, Hpa, Served};
use gpuscale_sim::scaler::{Leader, Scaler, Signal};
use gpuscale_sim::{Limits, SECOND, Timing, World};
use serde_json::{from_value, json};

use crate::ahead::{Floor, Job};

pub const LENGTH: u32 = 3600;
/// A fault makes it longer.
const NODE_START: u64 = 5 * SECOND;
const MAX_REPLICAS: i32 = 60;
/// A client that has waited this long gives up.
const PATIENCE: u64 = 120 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    Objective,
    /// On the first token and the time per token, with engines that batch.
    Tokens,
    Target(Signal),
    Hpa(Signal, Form),
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub goal: Goal,
    pub routing: Routing,
    pub kind: Kind,
    pub has_pre_stop: bool,
    /// Of an engine that batches: what it may run within the objective, and a request's time then.
    pub slots: u32,
    pub request_seconds: f64,
    /// Otherwise a request takes from half to one and a half times the mean.
    pub has_long_tail: bool,
    /// The pods that the mean load keeps fully busy, and the share by which it swings in the hour.
    pub busy_pods: f64,
    pub swing: f64,
    pub cold_start: u32,
    /// The share of the requests that clients with kept-alive connections send to the oldest pods.
    pub sticky_share: f64,
    /// When the load doubles, and stays so.
    pub doubles_at: Option<u32>,
    /// Where there are nodes.
    pub gpus_per_node: Option<u32>,
    /// Under an objective. It brings three times the usual requests.
    pub job: Option<Job>,
    pub floor: Option<Floor>,
}

/// The part of a pod that a `target` or an HPA keeps busy.
const TARGET_SHARE: f64 = 0.6;

/// A large model, whose tokens take the objective's time in a batch of this many.
const BATCH: u32 = 32;
const TOKEN_SECONDS: f64 = 0.1;
const ANSWER_TOKENS: f64 = 100.0;
const PROMPT_TOKENS: f64 = 500.0;
const LARGE_MODEL: Batching = Batching {
    slots: 64,
    step: 36_000_000,
    for_answer: 500_000,
    for_prompt_token: 300_000,
    step_tokens: 1024,
    cache_tokens: 1_000_000,
};

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let goal = random
            .choice([
                Goal::Objective,
                Goal::Objective,
                Goal::Objective,
                Goal::Tokens,
                Goal::Target(Signal::Requests),
                Goal::Target(Signal::Gpu),
                Goal::Hpa(Signal::Requests, Form::Total),
                Goal::Hpa(Signal::Gpu, Form::Total),
            ])
            .unwrap();
        let slots = random.choice([4, 8, 8, 16, 32]).unwrap();
        let request_seconds = (1.0 + 3.0 * random.f64()) * f64::from(slots).sqrt() / 2.0;
        let (slots, request_seconds) = match goal {
            Goal::Tokens => (BATCH, ANSWER_TOKENS * TOKEN_SECONDS),
            _ => (slots, request_seconds),
        };
        let mut scenario = Self {
            seed,
            goal,
            routing: random.choice([Routing::LeastRequests, Routing::Random]).unwrap(),
            kind: if random.u8(..5) == 0 { Kind::StatefulSet } else { Kind::Deployment },
            slots,
            request_seconds,
            has_long_tail: random.bool(),
            busy_pods: 2.0 + 3.0 * random.f64(),
            swing: random.choice([0.0, 0.0, 0.2]).unwrap(),
            cold_start: random.choice([10, 30, 60, 120]).unwrap(),
            sticky_share: 0.0,
            doubles_at: None,
            has_pre_stop: random.bool(),
            gpus_per_node: None,
            job: None,
            floor: None,
        };
        match goal {
            Goal::Hpa(signal, _) if random.u8(..3) == 0 => {
                scenario.goal = Goal::Hpa(signal, Form::Pods);
            }
            Goal::Hpa(..) => {}
            _ if random.u8(..6) == 0 => scenario.routing = Routing::Gateway,
            _ => {}
        }
        scenario.gpus_per_node = match goal {
            _ if random.bool() => None,
            // Its exporters have one GPU each.
            Goal::Target(Signal::Gpu) | Goal::Hpa(Signal::Gpu, _) => Some(1),
            _ => random.choice([1, 2, 4]),
        };
        if matches!(goal, Goal::Objective | Goal::Tokens) && random.u8(..3) == 0 {
            scenario.job = Some(Job::new(&mut random));
        }
        if !matches!(goal, Goal::Hpa(..)) && random.u8(..4) == 0 {
            let replicas = random.u32(2..14);
            scenario.floor = Some(Floor::new(&mut random, 900..1500, replicas));
        }
        scenario
    }

    /// Its first pods can do `size` times as much as the scenario's.
    pub fn world(&self, size: u32) -> World {
        let workload =
            Workload::new("llm", self.kind, self.first_replicas(size), self.template(size));
        let objects = Kubernetes::new(workload, |spec| {
            spec.max_replicas = MAX_REPLICAS;
            spec.schedules = self.floor.iter().map(Floor::schedule).collect();
            let on_tokens =
                json!({"firstToken": "2.5s", "timePerToken": format!("{TOKEN_SECONDS}s")});
            match self.goal {
                Goal::Objective => spec.objective = from_value(json!({"queueWait": "2s"})).unwrap(),
                Goal::Tokens => spec.objective = from_value(on_tokens).unwrap(),
                Goal::Target(signal) | Goal::Hpa(signal, _) => {
                    let target =
                        json!({"metric": signal.metric(), "averageValue": self.target(signal)});
                    spec.target = from_value(target).unwrap();
                }
            }
        });
        let group = |gpus| NodeGroup { gpus, start: NODE_START, removal: Removal::Evict };
        let objects = objects.on_nodes(self.gpus_per_node.map(group).map(Tenancy::new));
        let mut front = Front::new(self.routing, 2, !self.seed);
        if let Front::Service(service) = &mut front {
            service.sticky_share = self.sticky_share;
        }
        World::new(
            objects,
            front,
            Timing { patience: Some(PATIENCE), ..Timing::PROMPT },
            self.limits(),
        )
    }

    pub fn scaler(&self, world: &World) -> Box<dyn Scaler> {
        match self.goal {
            Goal::Objective | Goal::Tokens => Box::new(Leader::new(Some(Signal::Requests))),
            Goal::Target(signal) => Box::new(Leader::new(Some(signal))),
            Goal::Hpa(signal, form) => {
                let metric = Served::new(world, signal, form, self.target(signal));
                Box::new(Hpa::new(metric, DEFAULT_WINDOW))
            }
        }
    }

    pub fn first_replicas(&self, size: u32) -> u32 {
        (1.3 * self.need(self.load(0), self.slots * size)).ceil() as u32
    }

    pub fn template(&self, size: u32) -> Template {
        let template = Template::new(self.model(size), u64::from(self.cold_start) * SECOND);
        Template { has_pre_stop: self.has_pre_stop, ..template }
    }

    fn limits(&self) -> Limits {
        let limit = |seconds| Some(Duration::from_secs_f64(seconds));
        match self.goal {
            Goal::Tokens => Limits {
                queue_wait: None,
                first_token: limit(2.5),
                time_per_token: limit(TOKEN_SECONDS),
            },
            _ => Limits { queue_wait: limit(2.0), ..Limits::default() },
        }
    }

    /// Of pods that can do `size` times as much.
    pub fn model(&self, size: u32) -> Model {
        match self.goal {
            Goal::Tokens => Model::Batching(Batching {
                slots: LARGE_MODEL.slots * size,
                for_answer: LARGE_MODEL.for_answer / u64::from(size),
                for_prompt_token: LARGE_MODEL.for_prompt_token / u64::from(size),
                ..LARGE_MODEL
            }),
            _ => Model::Slots(self.slots * size),
        }
    }

    /// Of a request that is `length` times the mean.
    pub fn request_size(&self, length: f64) -> Size {
        match self.goal {
            Goal::Tokens => {
                Size::of_tokens(PROMPT_TOKENS as u32, (length * ANSWER_TOKENS).ceil() as u32)
            }
            _ => Size::lasting(length * self.request_seconds),
        }
    }

    /// The requests that would be running if none had to wait.
    pub fn load(&self, time: u32) -> f64 {
        let wave = (f64::from(time) / f64::from(LENGTH) * std::f64::consts::TAU).sin();
        let rise = if self.doubles_at.is_some_and(|at| time >= at) { 2.0 } else { 1.0 };
        self.busy_pods * f64::from(self.slots) * (1.0 + self.swing * wave) * rise
    }

    /// With the job's.
    pub fn requests_a_second(&self, time: u32) -> f64 {
        let factor = if self.job.is_some_and(|job| job.runs_at(time)) { 4.0 } else { 1.0 };
        factor * self.load(time) / self.request_seconds
    }

    pub fn target(&self, signal: Signal) -> f64 {
        match signal {
            Signal::Requests => TARGET_SHARE * f64::from(self.slots),
            Signal::Gpu => TARGET_SHARE * 100.0,
        }
    }

    /// The pods of this many slots that a load takes at the least, under the goal.
    pub fn need(&self, load: f64, slots: u32) -> f64 {
        match self.goal {
            Goal::Objective | Goal::Tokens => load / f64::from(slots),
            Goal::Target(Signal::Gpu) | Goal::Hpa(Signal::Gpu, _) => {
                load / f64::from(slots) / TARGET_SHARE
            }
            Goal::Target(signal) | Goal::Hpa(signal, _) => load / self.target(signal),
        }
    }

    /// How long a replica must be spare before it goes.
    pub fn hold(&self) -> u32 {
        match self.goal {
            // Its window, and the period in which it next looks.
            Goal::Hpa(..) => 300 + 15,
            _ => (self.cold_start * 5 / 2).max(60),
        }
    }
}
