//! How long batch requests may be held, and how fast they must begin to keep that.

use gpuscale_api::autoscaler::GpuAutoscaler;

use crate::time::{Moment, SECOND, from_seconds, parse_span, seconds};

const USUAL_WAIT: Moment = 300 * SECOND;
/// It plans with so many tenths of the wait, since requests are not all as long as the usual one.
const TENTHS_PLANNED: Moment = 9;
const REQUESTS_REMEMBERED: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BatchTerms {
    pub wait: Moment,
    /// As in `status.learned`.
    pub limit: Option<u32>,
    pub cold_start: Moment,
}

impl Default for BatchTerms {
    fn default() -> Self {
        Self { wait: USUAL_WAIT, limit: None, cold_start: 0 }
    }
}

impl BatchTerms {
    pub fn of(autoscaler: &GpuAutoscaler) -> Self {
        let objective = autoscaler.spec.objective.as_ref();
        let learned = autoscaler.status.as_ref().and_then(|it| it.learned).unwrap_or_default();
        let stated = objective.and_then(|it| parse_span(it.batch_wait.as_deref()?));
        // Until the policy has said what a pod can take, a flood would fill the pod's own queue.
        let first_limit = autoscaler.pod_limit().is_none().then_some(1);
        Self {
            wait: stated.unwrap_or(USUAL_WAIT),
            limit: objective.and(learned.batch_limit.or(first_limit)),
            cold_start: from_seconds(learned.cold_start_seconds.unwrap_or(0.0).clamp(0.0, 3600.0)),
        }
    }

    /// The least even rate at which each begins in time. Pods that were ordered at a request's arrival
    /// serve one cold start later. `ages` are those of the held ones.
    pub fn due_rate(&self, mut ages: Vec<Moment>) -> f64 {
        let planned = self.wait * TENTHS_PLANNED / 10;
        // Those that are late anyway must not ask for any number of pods.
        let shortest = (self.wait / 10).max(self.cold_start).max(SECOND);
        ages.sort_unstable();
        let rate = |(age, count): (&Moment, u32)| {
            f64::from(count) / seconds((planned - self.cold_start.max(*age)).max(shortest))
        };
        ages.iter().rev().zip(1..).map(rate).fold(0.0, f64::max)
    }
}

/// For how long a batch request takes its slot.
#[derive(Default)]
pub struct BatchLength {
    mean_seconds: f64,
    ended: u32,
}

impl BatchLength {
    pub fn note(&mut self, span: Moment) {
        self.ended = (self.ended + 1).min(REQUESTS_REMEMBERED);
        self.mean_seconds += (seconds(span) - self.mean_seconds) / f64::from(self.ended);
    }

    /// The short ones end first. So while more run than have ended, it is at least their mean age.
    pub fn seconds(&self, running_for: &[Moment]) -> f64 {
        let mean_age = seconds(running_for.iter().sum()) / running_for.len().max(1) as f64;
        let is_known = self.ended as usize >= running_for.len().min(REQUESTS_REMEMBERED as usize);
        if is_known { self.mean_seconds } else { self.mean_seconds.max(mean_age) }
    }
}
