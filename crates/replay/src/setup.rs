//! What a trace is replayed on, and what it is held to.

use std::time::Duration;

use crate::engine::{Ended, Model, Size};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames, strum::Display,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Routing {
    LeastRequests,
    Random,
    Gateway,
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub model: Model,
    /// In milliseconds.
    pub cold_start: u64,
    pub limits: Limits,
    pub percentile: f64,
    /// Only gpuscale goes to 0, and only behind a gateway.
    pub min_replicas: u32,
    pub max_replicas: u32,
    pub routing: Routing,
    pub gateway: GatewaySetup,
}

#[derive(Clone, Copy, Debug)]
pub struct GatewaySetup {
    pub pods: usize,
    pub idle_timeout: Duration,
}

impl GatewaySetup {
    pub const USUAL: Self = Self { pods: 2, idle_timeout: Duration::from_secs(15 * 60) };
}

/// A request that passes any of these is late.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub queue_wait: Option<Duration>,
    pub first_token: Option<Duration>,
    pub time_per_token: Option<Duration>,
}

impl Setup {
    /// What a user would tell a gateway. How many requests a batch holds depends on their lengths.
    pub fn concurrency(&self) -> Option<u32> {
        match self.model {
            Model::Slots(slots) if self.routing == Routing::Gateway => Some(slots),
            _ => None,
        }
    }

    /// The seconds of one pod that a request takes up.
    pub fn work(&self, size: Size) -> f64 {
        self.model.work(size, self.limits.time_per_token.map(|limit| limit.as_secs_f64()))
    }
}

impl Limits {
    /// The largest of a request's times, as a multiple of its limit. Over 1 it is late.
    pub fn strain(&self, ended: &Ended) -> f32 {
        let of = |seconds: f64, limit: Option<Duration>| {
            limit.map_or(0.0, |limit| seconds / limit.as_secs_f64())
        };
        let of_tokens = of(ended.first_token, self.first_token)
            .max(of(ended.time_per_token, self.time_per_token));
        of(ended.waited, self.queue_wait).max(of_tokens) as f32
    }

    /// Such as "a first token within 2s and 50ms a token".
    pub fn describe(&self) -> String {
        let parts = [
            self.queue_wait.map(|limit| format!("a wait of at most {limit:?}")),
            self.first_token.map(|limit| format!("a first token within {limit:?}")),
            self.time_per_token.map(|limit| format!("at most {limit:?} a token")),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join(" and ")
    }
}
