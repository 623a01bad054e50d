//! What makes a request late.

use std::time::Duration;

use crate::engine::Ended;

/// A request that passes any of these is late.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub queue_wait: Option<Duration>,
    pub first_token: Option<Duration>,
    pub time_per_token: Option<Duration>,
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
