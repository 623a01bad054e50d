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
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub model: Model,
    /// In milliseconds.
    pub cold_start: u64,
    pub limits: Limits,
    pub percentile: f64,
    pub max_replicas: u32,
    pub routing: Routing,
}

/// A request that passes any of these is late.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub queue_wait: Option<Duration>,
    pub first_token: Option<Duration>,
    pub time_per_token: Option<Duration>,
}

impl Setup {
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
