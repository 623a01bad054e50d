//! From the policy's decision, and what the gateway says, to a write or to none.

use std::cmp::Ordering;

use gpuscale_api::autoscaler::ConditionReason::{self, InvalidSpec};
use gpuscale_api::autoscaler::{ConditionKind, Mode};
use gpuscale_policy::{Basis, Decision, Step, Timeliness};

use super::{Controller, no_target};
use crate::autoscaler::drain_timeout;
use crate::deletion_cost;
use crate::gateway::{self, AtZero, Progress, Shrink, Sleep};
use crate::input::{GatewaySnapshot, Input, Now, Snapshot};
use crate::observer::Observation;
use crate::output::Rescale;
use crate::status::Trouble;

/// What an active autoscaler does in one step.
pub enum Action {
    /// With the reason of the condition `Active`.
    Keep(ConditionReason),
    /// It waits for pods to be empty.
    Drain,
    /// It would remove pods, and cannot drain them.
    Postpone,
    Rescale(Rescale),
}

impl Controller {
    /// Fails with the reason why the autoscaler is not active.
    pub(super) fn act(&mut self, input: &Input<'_>) -> Result<Action, Trouble> {
        let spec = &input.autoscaler.spec;
        let target = input.target.as_ref().map_err(|why| no_target(spec, why))?;
        self.reporter.set_current_replicas(target.replicas);
        if let Some(models) = target.gateway.as_ref().and_then(GatewaySnapshot::models) {
            self.reporter.set_models(models);
        }
        self.drain.follow(input.now, target, spec.max_replicas);
        let action = match target.replicas {
            0 => self.act_at_zero(input.now, target),
            _ => self.act_awake(input.now, target),
        };
        if matches!(action, Ok(Action::Keep(_)) | Err(_)) {
            self.drain.forget_trouble();
        }
        let available = gateway::condition(target.gateway.as_ref(), spec, self.drain.trouble());
        self.set_gateway_available(input.now, available);
        action
    }

    fn act_awake(&mut self, now: Now, target: &Snapshot) -> Result<Action, Trouble> {
        if self.sleep.note_replicas() {
            let decision =
                Decision::for_cause(target.replicas, Step::Wake, "by its gateway, or by hand");
            self.reporter.add_scaling(now, &Rescale::new(0, decision));
        }
        let action = self.act_on_pods(now, target);
        if !self.drain.leads_to_sleep() || !matches!(action, Ok(Action::Drain | Action::Rescale(_)))
        {
            self.sleep.call_off(now);
        }
        action
    }

    fn act_at_zero(&mut self, now: Now, target: &Snapshot) -> Result<Action, Trouble> {
        let (decision, action) = match self.sleep.at_zero(now, &self.spec, target) {
            AtZero::Paused => {
                let message =
                    "the target has 0 replicas; it is left alone until someone raises that";
                return Err(Trouble::new(ConditionReason::ScaledToZero, message));
            }
            AtZero::Asleep => (Sleep::decision(), Action::Keep(ConditionReason::Asleep)),
            AtZero::Wake(decision) => (decision, Action::Rescale(Rescale::new(0, decision))),
        };
        self.has_looked = true;
        self.score.count(now, Timeliness::default());
        self.reporter.set_decision(now, decision);
        self.set_objective_met(
            now,
            self.spec.objective.as_ref().map(|_| Ok(ConditionReason::NoRequests)),
        );
        // These are about pods.
        use ConditionKind::{GpusAvailable, MetricsAvailable, ReplicasAvailable, WithinLimits};
        for kind in [GpusAvailable, MetricsAvailable, ReplicasAvailable, WithinLimits] {
            self.reporter.remove_condition(&kind);
        }
        Ok(action)
    }

    fn act_on_pods(&mut self, now: Now, target: &Snapshot) -> Result<Action, Trouble> {
        let pods = target.pods.as_ref().map_err(|unknown| Trouble::new(InvalidSpec, unknown))?;
        let observation = self.observer.observe(now.wall, pods, target.is_incomplete());
        let decision = self.decide(now, target, &observation)?;
        self.check_conditions(now, target, &observation, &decision);
        let is_sleepy = self.sleep.is_due(now, &self.spec, target, &observation.pods);

        let keep = |reason| match decision.basis {
            Basis::Nothing => Action::Keep(ConditionReason::WaitingForReadings),
            _ => Action::Keep(reason),
        };
        if self.spec.mode == Mode::Recommend {
            return Ok(keep(ConditionReason::Recommending));
        }
        if let Some(rival) = &target.rival {
            let message = format!("{rival} has the same target; delete one, or use mode Recommend");
            return Err(Trouble::new(ConditionReason::OtherAutoscaler, message));
        }
        let decision = if is_sleepy { Sleep::decision() } else { decision };
        self.reporter.set_decision(now, decision);
        Ok(match (decision.replicas.cmp(&target.replicas), &target.gateway) {
            (Ordering::Equal, _) => keep(ConditionReason::Scaling),
            (Ordering::Greater, _) => Action::Rescale(Rescale::new(target.replicas, decision)),
            (Ordering::Less, None) => self.shrink_at_once(target, &observation, decision),
            (Ordering::Less, Some(gateway)) => {
                self.shrink_behind(gateway, now, target, &observation, decision)
            }
        })
    }

    fn shrink_at_once(
        &self,
        target: &Snapshot,
        observation: &Observation<'_>,
        decision: Decision,
    ) -> Action {
        let mut rescale = Rescale::new(target.replicas, decision);
        if self.options.deletion_cost && self.spec.scale_target_ref.kind == "Deployment" {
            let chosen =
                deletion_cost::choose(&observation.pods, decision.replicas, deletion_cost::load);
            rescale.cost_changes = deletion_cost::changes(&observation.pods, &chosen);
        }
        Action::Rescale(rescale)
    }

    fn shrink_behind(
        &mut self,
        gateway: &GatewaySnapshot,
        now: Now,
        target: &Snapshot,
        observation: &Observation<'_>,
        decision: Decision,
    ) -> Action {
        let shrink = Shrink {
            from: target.replicas,
            to: decision.replicas,
            pods: &observation.pods,
            gateway,
            may_set_costs: self.options.deletion_cost,
            timeout: drain_timeout(&self.spec),
        };
        let progress = self.drain.advance(now, &shrink);
        if self.drain.leads_to_sleep() {
            self.sleep.announce(now);
        }
        match progress {
            Progress::Waiting => Action::Drain,
            Progress::Postponed => Action::Postpone,
            Progress::Impossible => self.shrink_at_once(target, observation, decision),
            Progress::Drained { to, cost_changes } => {
                if to == 0 {
                    self.sleep.note_try(now);
                }
                let decision = Decision { replicas: to, ..decision };
                Action::Rescale(Rescale {
                    from: target.replicas,
                    decision,
                    cost_changes,
                    is_drained: true,
                })
            }
        }
    }
}
