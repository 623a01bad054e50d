//! For how long a workload has been idle.

use std::time::Duration;

use gpuscale_fleet::{Loss, State};

use crate::input::{Now, Snapshot};
use crate::observe::Observation;

/// Work may outlive its request, as in ComfyUI, and a start may be slow. A GPU that is still busy
/// after this long is more likely shared or spinning, and a pod that is not up yet will not come.
const LONGEST_JOB: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Idleness {
    /// Since when no request has been known of. `None` until it has looked.
    quiet_since: Option<Duration>,
    /// What the pods' own pages showed at the last step.
    completed: f64,
    requests: f64,
    /// Since when pods have been starting, and none has served.
    starting_since: Option<Duration>,
    /// Whether a GPU was at work at the last step.
    has_job: bool,
}

impl Idleness {
    /// To be asked at each step that finds replicas. `None` unless it is sure enough to sleep.
    pub fn measure(
        &mut self,
        now: Now,
        target: &Snapshot,
        seen: &Observation<'_>,
    ) -> Option<Duration> {
        let is_busy = self.pods_are_busy(now, seen);
        let Some(gateway) = target.gateway.as_ref().filter(|gateway| gateway.is_in_path) else {
            self.quiet_since = None;
            return None;
        };
        let idle = gateway.pages().map(|page| page.idle_seconds).fold(f64::INFINITY, f64::min);
        let idle = Duration::try_from_secs_f64(idle).unwrap_or(Duration::MAX);
        self.has_job = target.is_gpu_busy && idle < LONGEST_JOB;
        let idle = if is_busy || self.has_job { Duration::ZERO } else { idle };
        let quiet_since =
            self.quiet_since.unwrap_or(now.steady).max(now.steady.saturating_sub(idle));
        self.quiet_since = Some(quiet_since);
        let is_sure = gateway.is_all_heard()
            && gateway.pods.iter().any(|pod| pod.is_ready)
            && seen.ledger.is_whole();
        is_sure.then(|| now.steady - quiet_since)
    }

    pub fn why_awake(&self) -> &'static str {
        if self.quiet_since.is_none() {
            "it sleeps only behind a gateway that a Service selects"
        } else if self.has_job {
            "a GPU of it is busy, which counts as work for an hour after the last request"
        } else {
            "it sleeps once it has had no request for idleTimeout"
        }
    }

    /// With requests that went past the gateway, or with a start that nobody has had the use of. A
    /// health check can show as a request for one sample.
    fn pods_are_busy(
        &mut self,
        now: Now,
        Observation { pods, ledger, .. }: &Observation<'_>,
    ) -> bool {
        let completed = pods.iter().map(|pod| pod.completed()).sum();
        let requests = pods.iter().map(|pod| pod.requests()).fold(0.0, f64::max);
        let has_ended_some = std::mem::replace(&mut self.completed, completed) < completed;
        let has_requests = std::mem::replace(&mut self.requests, requests).min(requests) >= 1.0;
        let starting = ledger.count(|it| matches!(it, State::Coming | State::Lost(Loss::Overdue)));
        let since = self.starting_since.unwrap_or(now.steady);
        self.starting_since = (starting > 0 && ledger.serving() == 0).then_some(since);
        has_ended_some
            || has_requests
            || self.starting_since.is_some_and(|_| now.steady - since < LONGEST_JOB)
    }
}
