//! The conditions that follow from a step's decision.

use gpuscale_api::autoscaler::ConditionKind::*;
use gpuscale_api::autoscaler::Mode;
use gpuscale_policy::Decision;

use super::Controller;
use crate::conditions;
use crate::input::{Now, Snapshot};
use crate::objective::Circumstances;
use crate::observe::Observation;

impl Controller {
    pub(super) fn check_conditions(
        &mut self,
        now: Now,
        target: &Snapshot,
        seen: &Observation<'_>,
        decision: &Decision,
    ) {
        let replicas = self.replica_check.check(now, target, seen);
        let objective_met = self.spec.objective.as_ref().map(|objective| {
            self.score.check(&Circumstances {
                objective,
                decision,
                observation: seen,
                max_replicas: self.spec.max_replicas,
                is_applied: self.spec.mode == Mode::Auto && target.rival.is_none(),
                missing_replicas: replicas.as_ref().err(),
            })
        });
        let with_batch = |met| conditions::batch_in_time(target.gateway.as_ref()).map(|()| met);
        self.status.set_condition(
            now,
            ObjectiveMet,
            objective_met.map(|it| it.and_then(with_batch)),
        );
        self.status.set_condition(
            now,
            MetricsAvailable,
            Some(conditions::metrics_available(decision, seen)),
        );
        self.status.set_condition(now, GpusAvailable, Some(conditions::gpus_available(seen)));
        let replicas = replicas.and_then(|_| conditions::replaced(self.planner.replacer.failure()));
        self.status.set_condition(now, ReplicasAvailable, Some(replicas));
        self.status.set_condition(now, WithinLimits, Some(conditions::within_limits(decision)));
    }
}
