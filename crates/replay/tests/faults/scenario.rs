//! A workload, its traffic and its autoscaler. Times are seconds.

use fastrand::Rng;
use gpuscale_replay::simulator::Routing;

pub const LENGTH: u32 = 3600;
pub const MAX_REPLICAS: u32 = 60;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    Objective,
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
    pub slots: u32,
    pub request_seconds: f64,
    /// Otherwise a request takes from half to one and a half times the mean.
    pub has_long_tail: bool,
    /// The pods that the mean load keeps fully busy, and the share by which it swings in the hour.
    pub busy_pods: f64,
    pub swing: f64,
    pub cold_start: u32,
}

/// The part of a pod that a `target` or an HPA keeps busy.
const TARGET_SHARE: f64 = 0.6;

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let goal = random
            .choice([
                Goal::Objective,
                Goal::Objective,
                Goal::Objective,
                Goal::Target(Signal::Requests),
                Goal::Target(Signal::Gpu),
                Goal::Hpa(Signal::Requests),
                Goal::Hpa(Signal::Gpu),
            ])
            .unwrap();
        let slots = random.choice([4, 8, 8, 16, 32]).unwrap();
        Self {
            seed,
            goal,
            routing: random.choice([Routing::LeastRequests, Routing::Random]).unwrap(),
            is_ordered_stateful_set: random.u8(..5) == 0,
            slots,
            request_seconds: (1.0 + 3.0 * random.f64()) * f64::from(slots).sqrt() / 2.0,
            has_long_tail: random.bool(),
            busy_pods: 2.0 + 3.0 * random.f64(),
            swing: random.choice([0.0, 0.0, 0.2]).unwrap(),
            cold_start: random.choice([10, 30, 60, 120]).unwrap(),
        }
    }

    /// The requests that would be running if none had to wait.
    pub fn load(&self, time: u32) -> f64 {
        let wave = (f64::from(time) / f64::from(LENGTH) * std::f64::consts::TAU).sin();
        self.busy_pods * f64::from(self.slots) * (1.0 + self.swing * wave)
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
            Goal::Objective => load / f64::from(slots),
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
