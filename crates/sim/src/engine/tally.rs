//! An engine's counters, with vLLM's buckets.

use gpuscale_core::parse::{Counters, Histogram, Sum};

use super::request::Ended;

const WAITS: [f64; 15] =
    [0.3, 0.5, 0.8, 1.0, 1.5, 2.0, 2.5, 5.0, 10.0, 15.0, 20.0, 30.0, 40.0, 50.0, 60.0];
const FIRST_TOKENS: [f64; 15] =
    [0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0, 20.0, 40.0];
const TOKENS: [f64; 13] = [0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0, 2.5];

pub(super) struct Tally(pub Counters);

fn empty(bounds: &[f64]) -> Histogram {
    bounds.iter().chain(&[f64::INFINITY]).map(|bound| (*bound, 0.0)).collect()
}

fn observe(histogram: &mut Histogram, seconds: f64) {
    for (bound, count) in histogram {
        *count += f64::from(seconds <= *bound);
    }
}

impl Tally {
    pub fn of_waits() -> Self {
        Self(Counters { completed: Some(0.0), waits: empty(&WAITS), ..Counters::default() })
    }

    pub fn of_tokens() -> Self {
        Self(Counters {
            first_tokens: empty(&FIRST_TOKENS),
            first_token_seconds: Some(0.0),
            times_per_token: empty(&TOKENS),
            token_times: Some(Sum::default()),
            ..Self::of_waits().0
        })
    }

    pub fn first_token(&mut self, seconds: f64) {
        observe(&mut self.0.first_tokens, seconds);
        self.0.first_token_seconds = self.0.first_token_seconds.map(|sum| sum + seconds);
    }

    pub fn tokens(&mut self, count: f64, seconds_each: f64) {
        if let Some(sum) = &mut self.0.token_times {
            sum.count += count;
            sum.seconds += count * seconds_each;
        }
    }

    /// A wait too is counted only when its request ends.
    pub fn ended(&mut self, ended: &Ended) {
        self.0.completed = self.0.completed.map(|count| count + 1.0);
        observe(&mut self.0.waits, ended.waited);
        observe(&mut self.0.times_per_token, ended.time_per_token);
    }
}
