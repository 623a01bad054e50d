//! What a trace is replayed on, and what it is held to.

use std::time::Duration;

use gpuscale_api::autoscaler::Schedule;
use gpuscale_sim::Limits;
use gpuscale_sim::engine::{Model, Size};
use gpuscale_sim::front::Routing;
use gpuscale_sim::kubernetes::nodes::NodeGroup;

#[derive(Clone, Debug)]
pub struct Setup {
    pub model: Model,
    /// In milliseconds.
    pub cold_start: u64,
    /// The same from one look at the pods to the next. The server's is a second.
    pub step: u64,
    pub limits: Limits,
    pub percentile: f64,
    /// Only gpuscale goes to 0, and only behind a gateway.
    pub min_replicas: u32,
    pub max_replicas: u32,
    /// Only gpuscale keeps them.
    pub schedules: Vec<Schedule>,
    pub routing: Routing,
    pub gateway: GatewaySetup,
    /// With none, a pod has its GPU at once, and pods are what is paid for.
    pub nodes: Option<NodeGroup>,
}

#[derive(Clone, Copy, Debug)]
pub struct GatewaySetup {
    pub pods: usize,
    pub idle_timeout: Duration,
    pub concurrency: Option<u32>,
    /// Only gpuscale tells them from the others.
    pub batch: Option<BatchSetup>,
}

#[derive(Clone, Copy, Debug)]
pub struct BatchSetup {
    /// Of the requests.
    pub share: f64,
    pub wait: Duration,
}

impl BatchSetup {
    /// By chance, and the same in each run.
    pub fn includes(&self, position: usize) -> bool {
        fastrand::Rng::with_seed(position as u64).f64() < self.share
    }
}

impl GatewaySetup {
    pub const USUAL: Self = Self {
        pods: 2,
        idle_timeout: Duration::from_secs(15 * 60),
        concurrency: None,
        batch: None,
    };
}

impl Setup {
    /// The defaults of `gpuscale replay`.
    pub const USUAL: Self = Self {
        model: Model::Slots(8),
        cold_start: 60_000,
        step: gpuscale_sim::SECOND,
        limits: Limits {
            queue_wait: Some(Duration::from_secs(2)),
            first_token: None,
            time_per_token: None,
        },
        percentile: 99.0,
        min_replicas: 1,
        max_replicas: 64,
        schedules: Vec::new(),
        routing: Routing::LeastRequests,
        gateway: GatewaySetup::USUAL,
        nodes: None,
    };

    /// What a user would tell a gateway. How many requests a batch holds depends on their lengths.
    pub fn concurrency(&self) -> Option<u32> {
        let slots = if let Model::Slots(slots) = self.model { Some(slots) } else { None };
        self.gateway.concurrency.or(slots).filter(|_| self.routing.has_gateway())
    }

    /// The seconds of one pod that a request takes up.
    pub fn work(&self, size: Size) -> f64 {
        self.model.work(size, self.limits.time_per_token.map(|limit| limit.as_secs_f64()))
    }
}
