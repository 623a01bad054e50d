//! Has the gateway empty the pods that are about to go.

use std::time::Duration;

use gpuscale_core::cluster::Pod;
use gpuscale_core::store::Heard;
use gpuscale_policy::State;

use super::leaving;
use crate::deletion_cost;
use crate::input::{GatewayPod, GatewaySnapshot, Now, PodSnapshot, Snapshot};
use crate::observer::Observed;
use crate::output::CostChange;

/// A gateway's word that a pod is empty holds for this many milliseconds.
const FRESH: i64 = 3000;
/// For every gateway pod to close the pods. The attempt is then made anew, in case a write was lost.
const PATIENCE: Duration = Duration::from_secs(15);
/// Between two attempts, so that no page of the first is taken for an answer to the second. After a
/// write the pods stay named at least as long, since a gateway may see the status before their deletion.
const REST: Duration = Duration::from_secs(5);

/// One step's wish for fewer replicas.
pub struct Shrink<'a> {
    pub from: u32,
    pub to: u32,
    pub pods: &'a [Observed<'a>],
    pub gateway: &'a GatewaySnapshot,
    pub may_set_costs: bool,
    pub timeout: Duration,
}

pub enum Progress {
    Waiting,
    /// Nothing is removed for now.
    Postponed,
    Drained {
        to: u32,
        cost_changes: Vec<CostChange>,
    },
    /// It cannot be known which pod would go.
    Impossible,
}

#[derive(Default)]
pub struct Drain {
    attempt: Option<Attempt>,
    /// Those of the last write.
    written_off: Vec<String>,
    written_to: Option<u32>,
    rests_until: Duration,
    /// Since when it is over `maxReplicas`. After the timeout that holds whatever stands in the way.
    forced_since: Option<Duration>,
    trouble: Option<&'static str>,
}

struct Attempt {
    to: u32,
    pods: Vec<String>,
    /// When the last of those was named, and when all were first seen closed.
    named: Now,
    closed: Option<Duration>,
    /// When it last had every gateway pod's word, or else when it began to wait for that.
    confirmed: Duration,
}

impl Drain {
    /// With the pods that the status names, which an earlier leader may have written off.
    pub fn new(stored: Vec<String>) -> Self {
        Self { written_off: stored, ..Self::default() }
    }

    /// For the status.
    pub fn pods(&self) -> &[String] {
        self.attempt.as_ref().map_or(&self.written_off, |attempt| &attempt.pods)
    }

    /// Why pods that should go cannot be drained. It stands through the next attempt, until that works.
    pub fn trouble(&self) -> Option<&'static str> {
        self.trouble
    }

    /// For a step that wants no fewer replicas.
    pub fn forget_trouble(&mut self) {
        self.trouble = None;
    }

    /// Pods stay closed until they have gone, which an ordered StatefulSet's do one at a time.
    pub fn follow(&mut self, now: Now, target: &Snapshot, max_replicas: i32) {
        let is_over = i64::from(target.replicas) > max_replicas.into();
        self.forced_since = is_over.then(|| self.forced_since.unwrap_or(now.steady));
        // The write may have been made though its answer was lost.
        if self.attempt.as_ref().is_some_and(|attempt| target.replicas <= attempt.to) {
            self.finish(now);
        }
        let is_alive = |pod: &&PodSnapshot| pod.pod.is_alive();
        let alive = target.pods.iter().flatten().filter(is_alive).count();
        let has_grown = self.written_to.is_some_and(|to| target.replicas > to);
        if now.steady >= self.rests_until && (has_grown || alive <= target.replicas as usize) {
            self.written_off.clear();
        }
    }

    pub fn leads_to_sleep(&self) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.to == 0)
    }

    /// The write has been made.
    pub fn finish(&mut self, now: Now) {
        if let Some(attempt) = self.attempt.take() {
            self.written_off = attempt.pods;
            self.written_to = Some(attempt.to);
            self.rests_until = now.steady + REST;
        }
    }

    /// Ends an attempt that is no longer wanted, and leaves the pods of the last write named.
    pub fn let_go(&mut self, now: Now) {
        if self.attempt.take().is_some() {
            self.rests_until = now.steady + REST;
        }
    }

    pub fn advance(&mut self, now: Now, shrink: &Shrink<'_>) -> Progress {
        if self.leads_to_sleep() && shrink.to > 0 {
            self.let_go(now);
        }
        // Pods that have become spare meanwhile wait for the next attempt, or this would never end.
        let earlier = self.attempt.as_ref().filter(|_| shrink.to > 0).map(|attempt| attempt.to);
        let to = shrink.to.max(earlier.unwrap_or(0));
        let is_overdue =
            self.forced_since.is_some_and(|since| now.steady - since >= shrink.timeout);
        let awaits_last_write = to > 0 && !self.written_off.is_empty();
        if self.attempt.is_none() && (now.steady < self.rests_until || awaits_last_write) {
            return Progress::Waiting;
        }
        let Some(leaving) = self.leaving(now, shrink, to) else {
            self.trouble =
                Some("it cannot tell which pod of this kind of workload goes, so it drains none");
            return Progress::Impossible;
        };
        if let Some(why) = Self::obstacle(shrink, to, &leaving) {
            self.let_go(now);
            self.trouble = Some(why);
            return if is_overdue { Progress::Impossible } else { Progress::Postponed };
        }
        let attempt = self.name(now, to, &leaving);
        let is_closed = shrink.gateway.pods.iter().all(|pod| attempt.is_closed_by(pod, now));
        if is_closed {
            attempt.confirmed = now.steady;
            let closed = *attempt.closed.get_or_insert(now.steady);
            self.trouble = None;
            if now.steady - closed < shrink.timeout && !shrink.are_empty(&leaving) {
                return Progress::Waiting;
            }
        } else if now.steady - attempt.confirmed < PATIENCE {
            return Progress::Waiting;
        } else if !is_overdue {
            self.let_go(now);
            self.trouble = Some("the gateway does not confirm that it has closed the pods");
            return Progress::Postponed;
        }
        let names = Vec::from_iter(leaving.iter().map(|pod| pod.name.as_str()));
        let sets_costs = shrink.may_set_costs && to > 0 && shrink.is_controlled_by("ReplicaSet");
        let cost_changes =
            if sets_costs { deletion_cost::changes(shrink.pods, &names) } else { Vec::new() };
        Progress::Drained { to, cost_changes }
    }

    fn leaving<'a>(&self, now: Now, shrink: &Shrink<'a>, to: u32) -> Option<Vec<&'a Pod>> {
        let pods = Vec::from_iter(shrink.pods.iter().map(|pod| pod.object));
        if to == 0 {
            return Some(pods);
        }
        if shrink.is_controlled_by("StatefulSet") {
            return Some(leaving::of_stateful_set(&pods, shrink.from, to));
        }
        if !shrink.is_controlled_by("ReplicaSet") {
            return None;
        }
        if !shrink.may_set_costs {
            return Some(leaving::of_replica_set(&pods, to, now.wall, |pod| pod.deletion_cost));
        }
        let busy = |Observed { object, seen }: &Observed<'_>| {
            let is_first = self.pods().contains(&object.name) || seen.state == State::Hung;
            Some(if is_first { -1.0 } else { shrink.gateway.in_flight_at(&object.name) })
        };
        let chosen = deletion_cost::choose(shrink.pods, to, busy);
        Some(leaving::of_replica_set(&pods, to, now.wall, |pod| {
            deletion_cost::cost_after(pod, &chosen)
        }))
    }

    fn obstacle(shrink: &Shrink<'_>, to: u32, leaving: &[&Pod]) -> Option<&'static str> {
        let ready = shrink.pods.iter().filter(|pod| pod.object.ready).count();
        let left_open = ready - leaving.iter().filter(|pod| pod.ready).count();
        let is_left_to_chance = shrink.pods.len() - leaving.len() < to as usize;
        let fewest_open = if is_left_to_chance { to as usize } else { 1 };
        let closes_too_many = left_open < fewest_open.min(ready);
        let has_requests = shrink.gateway.held() > 0.0 || !shrink.are_empty(leaving);
        if to == 0 {
            None
        } else if shrink
            .pods
            .windows(2)
            .any(|pair| pair[0].object.controller != pair[1].object.controller)
        {
            Some("it removes no replica during a rollout, since it cannot tell which pod would go")
        } else if closes_too_many && has_requests {
            Some(
                "too few pods would serve if it closed all that might go, so it waits until those \
                 are empty; with controller.podDeletionCost=true it chooses among a Deployment's",
            )
        } else {
            None
        }
    }

    fn name(&mut self, now: Now, to: u32, leaving: &[&Pod]) -> &mut Attempt {
        let pods = Vec::from_iter(leaving.iter().map(|pod| pod.name.clone()));
        let goes_on = |attempt: &Attempt| {
            pods.iter().all(|pod| attempt.pods.contains(pod)) && (attempt.to == 0 || to > 0)
        };
        let attempt = match self.attempt.take().filter(goes_on) {
            Some(attempt) => Attempt { to, pods, ..attempt },
            None => Attempt { to, pods, named: now, closed: None, confirmed: now.steady },
        };
        self.attempt.insert(attempt)
    }
}

impl Attempt {
    /// Before a sleep it must also know that it is to wake the workload.
    fn is_closed_by(&self, gateway_pod: &GatewayPod, now: Now) -> bool {
        let Ok(Heard { time, page }) = &gateway_pod.heard else { return false };
        let is_closed = |pod: &String| page.backends.get(pod).is_some_and(|it| it.is_draining);
        let has_obeyed = self.pods.iter().all(is_closed) && (self.to > 0 || page.would_wake);
        // As one of a rollout that is stuck.
        let has_never_served = !gateway_pod.is_ready && page.arrived == 0.0;
        *time > self.named.wall && now.wall - time <= FRESH && (has_obeyed || has_never_served)
    }
}

impl Shrink<'_> {
    fn is_controlled_by(&self, kind: &str) -> bool {
        self.pods.iter().all(|pod| pod.object.controller.as_ref().is_some_and(|it| it.kind == kind))
    }

    /// A pod's own page also shows the requests that went past the gateway, unless it has hung. The
    /// gateway's count always holds: a pod that is left with its longest answers looks hung too.
    fn are_empty(&self, leaving: &[&Pod]) -> bool {
        let is_leaving = |pod: &&Observed<'_>| leaving.iter().any(|it| it.name == pod.object.name);
        self.pods.iter().filter(is_leaving).all(|pod| {
            let is_unused = self.gateway.in_flight_at(&pod.object.name) == 0.0;
            is_unused && (pod.seen.state == State::Hung || pod.requests() < 1.0)
        })
    }
}
