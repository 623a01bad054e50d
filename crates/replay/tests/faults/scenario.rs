//! A workload, its traffic and its autoscaler. Times are seconds.

use fastrand::Rng;
use gpuscale_replay::engine::{Batching, Model, Size};
use gpuscale_replay::setup::Routing;

pub const LENGTH: u32 = 3600;
pub const MAX_REPLICAS: u32 = 60;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    Objective,
    /// On the first token and the time per token, with engines that batch.
    Tokens,
    Target(Signal),
    /// On the signal's total.
    Hpa(Signal),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    Requests,
    Gpu,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub goal: Goal,
    pub routing: Routing,
    /// Otherwise a Deployment.
    pub is_ordered_stateful_set: bool,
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
}

/// The part of a pod that a `target` or an HPA keeps busy.
const TARGET_SHARE: f64 = 0.6;

/// A large model, whose tokens take the objective's time in a batch of this many.
const BATCH: u32 = 32;
pub const TOKEN_SECONDS: f64 = 0.1;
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
                Goal::Hpa(Signal::Requests),
                Goal::Hpa(Signal::Gpu),
            ])
            .unwrap();
        let slots = random.choice([4, 8, 8, 16, 32]).unwrap();
        let request_seconds = (1.0 + 3.0 * random.f64()) * f64::from(slots).sqrt() / 2.0;
        let (slots, request_seconds) = match goal {
            Goal::Tokens => (BATCH, ANSWER_TOKENS * TOKEN_SECONDS),
            _ => (slots, request_seconds),
        };
        Self {
            seed,
            goal,
            routing: random.choice([Routing::LeastRequests, Routing::Random]).unwrap(),
            is_ordered_stateful_set: random.u8(..5) == 0,
            slots,
            request_seconds,
            has_long_tail: random.bool(),
            busy_pods: 2.0 + 3.0 * random.f64(),
            swing: random.choice([0.0, 0.0, 0.2]).unwrap(),
            cold_start: random.choice([10, 30, 60, 120]).unwrap(),
            sticky_share: 0.0,
            doubles_at: None,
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
            Goal::Target(Signal::Gpu) | Goal::Hpa(Signal::Gpu) => {
                load / f64::from(slots) / TARGET_SHARE
            }
            Goal::Target(signal) | Goal::Hpa(signal) => load / self.target(signal),
        }
    }

    /// How long a replica must be spare before it goes.
    pub fn hold(&self) -> u32 {
        match self.goal {
            // Its window, and the period in which it next looks.
            Goal::Hpa(_) => 300 + 15,
            _ => (self.cold_start * 5 / 2).max(60),
        }
    }
}
