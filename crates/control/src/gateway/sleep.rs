//! When a workload may sleep, and whose 0 replicas are.
//!
//! The status has a mark from just before the write of 0 until the workload is awake. A 0 with no
//! mark is a user's pause, which nothing wakes. So a mark is never taken off while the 0 may be ours.

use std::time::Duration;

use gpuscale_api::autoscaler::{Mode, Spec};
use gpuscale_policy::{Decision, State, Step};

use crate::autoscaler::idle_timeout;
use crate::input::{GatewaySnapshot, Now, Snapshot};
use crate::observer::Observed;
use crate::status::timestamp;

/// The API server may still make a write this long after its answer was lost.
const WRITE_IN_DOUBT: Duration = Duration::from_secs(60);
/// For the gateway's pods to see a mark.
const NOTICE: Duration = Duration::from_secs(10);
/// A pod that has not come up by then keeps its GPU no longer than an idle one.
const LONGEST_START: Duration = Duration::from_secs(3600);
/// Work may outlive its request, as in ComfyUI. A GPU that is still busy this long after the last one
/// is more likely shared, or spinning.
const LONGEST_JOB: Duration = Duration::from_secs(3600);

pub struct Sleep {
    mark: Option<Mark>,
    /// Since when no request has been known of. `None` until it has looked.
    quiet_since: Option<Duration>,
    /// What the pods' own pages showed at the last step.
    completed: f64,
    had_requests: bool,
    /// Since when pods have been starting, and none has served.
    starting_since: Option<Duration>,
}

struct Mark {
    since: String,
    write: Write,
    /// Since when it has seen 0 replicas, while no gateway pod would wake them.
    unheeded_since: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
enum Write {
    NotTried,
    Tried(Duration),
    Made,
    /// By an earlier leader, if at all.
    Inherited {
        has_seen_zero: bool,
    },
}

pub enum AtZero {
    Paused,
    Asleep,
    Wake(Decision),
}

impl Sleep {
    pub fn new(stored_mark: Option<String>) -> Self {
        let mark =
            stored_mark.map(|since| Mark::new(since, Write::Inherited { has_seen_zero: false }));
        Self { mark, quiet_since: None, completed: 0.0, had_requests: false, starting_since: None }
    }

    pub fn decision() -> Decision {
        Decision::for_cause(0, Step::Sleep, "no request has come within idleTimeout")
    }

    pub fn mark(&self) -> Option<&str> {
        self.mark.as_ref().map(|mark| mark.since.as_str())
    }

    pub fn at_zero(&mut self, now: Now, spec: &Spec, target: &Snapshot) -> AtZero {
        self.quiet_since = None;
        self.starting_since = None;
        self.mark.take_if(|mark| mark.write == Write::NotTried);
        self.check_heeded(now, target.gateway.as_ref());
        let Some(mark) = &mut self.mark else { return AtZero::Paused };
        mark.write = match mark.write {
            Write::Inherited { .. } => Write::Inherited { has_seen_zero: true },
            _ => Write::Made,
        };
        let cause = match &target.gateway {
            _ if spec.mode == Mode::Recommend => return AtZero::Asleep,
            _ if spec.min_replicas > 0 => "minReplicas is no longer 0",
            None => "its gateway has gone",
            Some(gateway) if !gateway.is_in_path => "no Service selects its gateway",
            Some(gateway) if gateway.held() > 0.0 => "its gateway holds requests",
            Some(_) => return AtZero::Asleep,
        };
        AtZero::Wake(Decision::for_cause(
            spec.min_replicas.max(1).unsigned_abs(),
            Step::Wake,
            cause,
        ))
    }

    /// A gateway drops a mark once it has seen the workload awake. If that was while no controller
    /// ran, the 0 since is a user's. If this one has watched it all, or the gateway's pods disagree, one
    /// of them is mistaken, and gets a new mark.
    fn check_heeded(&mut self, now: Now, gateway: Option<&GatewaySnapshot>) {
        let Some(mark) = &mut self.mark else { return };
        let dependable = gateway.filter(|gateway| gateway.is_dependable());
        let pages = || dependable.into_iter().flat_map(GatewaySnapshot::ready_pages);
        let is_unheeded = pages().any(|page| !page.would_wake);
        let since = mark.unheeded_since.unwrap_or(now.steady);
        mark.unheeded_since = is_unheeded.then_some(since);
        if is_unheeded && now.steady - since >= NOTICE {
            let is_inherited = matches!(mark.write, Write::Inherited { .. });
            let is_users = is_inherited && pages().all(|page| !page.would_wake);
            self.mark = (!is_users).then(|| Mark::new(timestamp(now), Write::Made));
        }
    }

    /// For a step that finds replicas. Says whether they are those of a waking.
    pub fn note_replicas(&mut self) -> bool {
        let is_over = |mark: &mut Mark| matches!(mark.write, Write::Made | Write::Inherited { .. });
        let ended = self.mark.take_if(is_over);
        ended.is_some_and(|mark| mark.write != Write::Inherited { has_seen_zero: false })
    }

    /// To be asked at each step that finds replicas.
    pub fn is_due(
        &mut self,
        now: Now,
        spec: &Spec,
        target: &Snapshot,
        pods: &[Observed<'_>],
    ) -> bool {
        let is_busy = self.pods_are_busy(now, pods);
        let Some(gateway) = target.gateway.as_ref().filter(|gateway| gateway.is_in_path) else {
            self.quiet_since = None;
            return false;
        };
        let idle = gateway.pages().map(|page| page.idle_seconds).fold(f64::INFINITY, f64::min);
        let idle = Duration::try_from_secs_f64(idle).unwrap_or(Duration::MAX);
        let has_job = gateway.is_gpu_busy && idle < LONGEST_JOB;
        let idle = if is_busy || has_job { Duration::ZERO } else { idle };
        let quiet_since =
            self.quiet_since.unwrap_or(now.steady).max(now.steady.saturating_sub(idle));
        self.quiet_since = Some(quiet_since);
        spec.min_replicas == 0
            && now.steady - quiet_since >= idle_timeout(spec)
            && gateway.is_dependable()
            && !target.is_incomplete()
    }

    /// With requests that went past the gateway, or with a start that nobody has had the use of. A
    /// health check can show as a request for one sample.
    fn pods_are_busy(&mut self, now: Now, pods: &[Observed<'_>]) -> bool {
        let completed = |pod: &Observed<'_>| match pod.seen.state {
            State::Serving { load, .. } => load?.completed,
            _ => None,
        };
        let completed: f64 = pods.iter().filter_map(completed).sum();
        let has_requests = pods.iter().any(|pod| pod.requests() >= 1.0);
        let has_ended_some = std::mem::replace(&mut self.completed, completed) < completed;
        let had_requests = std::mem::replace(&mut self.had_requests, has_requests);
        let is_starting = pods.iter().any(|pod| pod.seen.state == State::Starting)
            && !pods.iter().any(|pod| matches!(pod.seen.state, State::Serving { .. }));
        self.starting_since = is_starting.then(|| self.starting_since.unwrap_or(now.steady));
        let may_come_up =
            self.starting_since.is_some_and(|since| now.steady - since < LONGEST_START);
        has_ended_some || (has_requests && had_requests) || may_come_up
    }

    pub fn announce(&mut self, now: Now) {
        self.mark.get_or_insert_with(|| Mark::new(timestamp(now), Write::NotTried));
    }

    pub fn call_off(&mut self, now: Now) {
        self.mark.take_if(|mark| match mark.write {
            Write::Tried(time) => now.steady - time >= WRITE_IN_DOUBT,
            _ => true,
        });
    }

    pub fn note_try(&mut self, now: Now) {
        self.set_write(Write::Tried(now.steady));
    }

    pub fn note_written(&mut self) {
        self.set_write(Write::Made);
    }

    fn set_write(&mut self, write: Write) {
        if let Some(mark) = &mut self.mark {
            mark.write = write;
        }
    }
}

impl Mark {
    fn new(since: String, write: Write) -> Self {
        Self { since, write, unheeded_since: None }
    }
}
