//! The step of a workload that has no replicas, and what keeps one from sleeping.

use gpuscale_api::autoscaler::ConditionKind::*;
use gpuscale_api::autoscaler::{ConditionReason, Mode};
use gpuscale_policy::{Basis, Course, Decision};

use super::{Action, Controller, Limits};
use crate::input::{Now, Snapshot};
use crate::plan::Idleness;
use crate::status::Trouble;

const LACKS_MODELS: &str = "its shared gateway has yet to learn its models";

pub fn sleep() -> Decision {
    Decision::for_cause(0, Course::Sleep, "no request has come within idleTimeout")
}

impl Controller {
    pub(super) fn act_at_zero(&mut self, now: Now, target: &Snapshot) -> Result<Action, Trouble> {
        let limits = self.limits(now, target);
        self.idleness = Idleness::default();
        if self.planner.asleep_since().is_none() {
            let message = "the target has 0 replicas; it is left alone until someone raises that";
            return Err(Trouble::new(ConditionReason::ScaledToZero, message));
        }
        let may_wake = self.spec.mode == Mode::Auto && !self.planner.was_woken(target);
        let cause = match &target.gateway {
            None => Some("its gateway has gone"),
            Some(gateway) if !gateway.is_in_path => Some("no Service selects its gateway"),
            Some(gateway) => (gateway.held() > 0.0).then_some("its gateway holds requests"),
        };
        let by_gateway = cause.map(|it| Decision::for_cause(1, Course::Wake, it));
        let waking = self.due_anyway(now, limits).or(by_gateway).filter(|_| may_wake);
        self.note_decision(now, waking.unwrap_or_else(sleep));
        let no_requests = self.spec.objective.as_ref().map(|_| Ok(ConditionReason::NoRequests));
        self.status.set_condition(now, ObjectiveMet, no_requests);
        // These are about pods.
        for kind in [GpusAvailable, MetricsAvailable, ReplicasAvailable, WithinLimits] {
            self.status.set_condition(now, kind, None);
        }
        Ok(waking
            .map_or(Action::Keep(Ok(ConditionReason::Asleep)), |it| Action::Write(it, Vec::new())))
    }

    /// The policy keeps one replica, which for a workload that may sleep is not its minimum.
    pub(super) fn with_why_awake(&self, decision: Decision) -> Decision {
        if decision.course != Course::AtMinimum || self.spec.min_replicas > 0 {
            return decision;
        }
        let cause = if self.lacks_models() { LACKS_MODELS } else { self.idleness.why_awake() };
        Decision::for_cause(decision.replicas, Course::Awake, cause)
    }

    /// No request could then wake it.
    pub(super) fn lacks_models(&self) -> bool {
        let joined = self.spec.gateway.as_ref();
        joined.is_some_and(|gateway| gateway.models.is_empty()) && !self.status.has_models()
    }

    /// The waking that it takes to have the replicas that are due, whether or not any request comes.
    pub(super) fn due_anyway(
        &mut self,
        now: Now,
        Limits { bounds, lead }: Limits,
    ) -> Option<Decision> {
        let burst =
            self.policy.as_mut().ok().and_then(|it| it.order_for_burst(now.since_epoch(), lead));
        let (replicas, basis) = match burst.filter(|burst| burst.pods > bounds.min) {
            Some(burst) => (burst.pods.min(bounds.max), Basis::Burst(burst)),
            None if bounds.min == 0 && self.lacks_models() => (1, Basis::Cause(LACKS_MODELS)),
            None if bounds.is_scheduled => (bounds.min, Basis::Cause("a schedule begins")),
            None => (bounds.min, Basis::Cause("minReplicas is no longer 0")),
        };
        (replicas > 0)
            .then(|| Decision { basis, ..Decision::for_cause(replicas, Course::Wake, "") })
    }
}
