//! One step: look at the pods, ask the policy, and say what to write.

mod act;

use std::time::Duration;

use gpuscale_api::autoscaler::ConditionReason::{self, InvalidSpec};
use gpuscale_api::autoscaler::{ConditionKind, GpuAutoscaler, LearnedFrom, Mode, Spec};
use gpuscale_policy::{Basis, Decision, Learned, Policy, Step, Timeliness, Workload};

use self::act::Action;
use crate::autoscaler::{
    describe_target, settings, status_of_this_target, stored_attainment, stored_figures,
    stored_template,
};
use crate::conditions::{self, Attendance};
use crate::gateway::{Drain, Sleep};
use crate::input::{GatewaySnapshot, Input, Now, Outcome, Snapshot};
use crate::objective::{Circumstances, Score};
use crate::observer::{Observation, Observer};
use crate::output::{Output, Report, Rescale};
use crate::status::{Reporter, Trouble, Verdict};

const PERIOD: Duration = Duration::from_secs(1);
/// While a rise waits for its second sample.
const SHORT_PERIOD: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Whether to mark the least busy pods before a Deployment shrinks.
    pub deletion_cost: bool,
}

/// All that is remembered of one GpuAutoscaler between two steps.
pub struct Controller {
    options: Options,
    uid: Option<String>,
    spec: Spec,
    /// Or what is wrong with the spec.
    policy: Result<Policy, String>,
    /// Of the pods that the policy has learned from.
    template: Option<String>,
    observer: Observer,
    attendance: Attendance,
    score: Score,
    reporter: Reporter,
    drain: Drain,
    sleep: Sleep,
    /// Both are of the present step.
    has_looked: bool,
    awaits_second_sample: bool,
}

impl Controller {
    /// It goes on from what the object's status holds.
    pub fn new(autoscaler: &GpuAutoscaler, options: Options) -> Self {
        let policy = |settings| Policy::new(settings, stored_figures(autoscaler));
        let stored = status_of_this_target(autoscaler);
        Self {
            options,
            uid: autoscaler.metadata.uid.clone(),
            spec: autoscaler.spec.clone(),
            policy: settings(&autoscaler.spec).map(policy),
            template: stored_template(autoscaler),
            observer: Observer::default(),
            attendance: Attendance::default(),
            score: Score::new(stored_attainment(autoscaler)),
            reporter: Reporter::new(autoscaler),
            drain: Drain::new(stored.and_then(|it| it.draining.clone()).unwrap_or_default()),
            sleep: Sleep::new(stored.and_then(|it| it.asleep_since.clone())),
            has_looked: false,
            awaits_second_sample: false,
        }
    }

    pub fn step(&mut self, input: &Input<'_>) -> Output {
        self.follow_edits(input.autoscaler);
        self.awaits_second_sample = false;
        self.has_looked = false;
        let action = self.act(input);
        if !matches!(action, Ok(Action::Drain | Action::Rescale(Rescale { is_drained: true, .. })))
        {
            self.drain.let_go(input.now);
        }
        let active = match action {
            Ok(Action::Drain) => Ok(ConditionReason::Draining),
            Ok(Action::Postpone) => Ok(ConditionReason::Scaling),
            Ok(Action::Rescale(rescale)) => return Output::Rescale(rescale),
            Ok(Action::Keep(reason)) => Ok(reason),
            Err(trouble) => Err(trouble),
        };
        if !self.has_looked {
            self.score.count(input.now, Timeliness::default());
            self.set_objective_met(input.now, None);
        }
        Output::Report(self.report(input.now, active))
    }

    /// Whether the next step must not be given replicas from a watch that may lag. Taken for a waking,
    /// they would have the sleep's mark taken off, and the workload would stay at 0.
    pub fn needs_fresh_replicas(&self) -> bool {
        self.sleep.mark().is_some()
    }

    /// Ends a step that asked for a write.
    pub fn rescaled(&mut self, input: &Input<'_>, rescale: &Rescale, outcome: Outcome) -> Report {
        let active = match outcome {
            Outcome::Written => {
                self.drain.finish(input.now);
                self.reporter.add_scaling(input.now, rescale);
                match rescale.decision.step {
                    Step::Sleep => self.sleep.note_written(),
                    Step::Wake => drop(self.sleep.note_replicas()),
                    _ => {}
                }
                Ok(if rescale.to() == 0 {
                    ConditionReason::Asleep
                } else {
                    ConditionReason::Scaling
                })
            }
            Outcome::Superseded => Ok(ConditionReason::Scaling),
            Outcome::NoTarget(why) => Err(no_target(&input.autoscaler.spec, &why)),
            Outcome::Refused(why) => Err(Trouble::new(ConditionReason::CannotScale, why)),
        };
        self.report(input.now, active)
    }

    /// From the start of the last one.
    pub fn time_to_next_step(&self) -> Duration {
        if self.awaits_second_sample { SHORT_PERIOD } else { PERIOD }
    }

    /// An edit is no rise, and forgets only what no longer applies (safety rules 2 and 3).
    fn follow_edits(&mut self, autoscaler: &GpuAutoscaler) {
        let spec = &autoscaler.spec;
        if self.uid != autoscaler.metadata.uid {
            *self = Self::new(autoscaler, self.options);
        }
        self.reporter.set_generation(autoscaler.metadata.generation);
        if self.spec == *spec {
            return;
        }
        let old = std::mem::replace(&mut self.spec, spec.clone());
        let has_same_target = old.scale_target_ref == spec.scale_target_ref;
        let has_same_goal = old.objective == spec.objective && old.target == spec.target;
        let learned = match (&mut self.policy, settings(spec)) {
            (Ok(policy), Ok(new)) if has_same_target && has_same_goal => {
                return policy.set_bounds(new.min_replicas, new.max_replicas);
            }
            // A debt was run up against the goal of its time.
            (Ok(policy), _) if has_same_target => Learned { debt: None, ..policy.learned() },
            _ => Learned::default(),
        };
        self.policy = settings(spec).map(|settings| Policy::new(settings, learned));
        self.score = Score::new(None);
        if !has_same_target {
            self.template = None;
            self.drain = Drain::default();
            self.sleep = Sleep::new(None);
            self.reporter.forget_target();
        }
    }

    fn set_gateway_available(&mut self, now: Now, verdict: Option<Verdict>) {
        match verdict {
            Some(verdict) => {
                self.reporter.set_condition(now, ConditionKind::GatewayAvailable, verdict)
            }
            None => self.reporter.remove_condition(&ConditionKind::GatewayAvailable),
        }
    }

    fn decide(
        &mut self,
        now: Now,
        target: &Snapshot,
        observation: &Observation<'_>,
    ) -> Result<Decision, Trouble> {
        let policy = self.policy.as_mut().map_err(|why| Trouble::new(InvalidSpec, why))?;
        if let Some(template) =
            observation.template.filter(|it| self.template.as_deref() != Some(it))
            && self.template.replace(template.to_owned()).is_some()
        {
            policy.doubt_what_was_learned();
        }
        let pods: Vec<_> = observation.pods.iter().map(|pod| pod.seen).collect();
        let gateway_loads = target.gateway.as_ref().map(GatewaySnapshot::loads).unwrap_or_default();
        let workload = Workload {
            // A recommendation goes on from the last one, so that it does not echo whatever else
            // scales the target.
            replicas: match self.spec.mode {
                Mode::Auto => target.replicas,
                Mode::Recommend => self.reporter.desired_replicas().unwrap_or(target.replicas),
            },
            pods_due: target.replicas,
            pods: &pods,
            is_ordered: target.is_ordered,
            is_incomplete: target.is_incomplete(),
            apparent_cold_start: observation.apparent_cold_start,
            gateway: target.gateway.as_ref().map(|it| it.for_policy(&gateway_loads, &self.spec)),
        };
        let decision = policy.decide(now.steady.as_secs_f64(), &workload);
        self.has_looked = true;
        self.awaits_second_sample = decision.awaits_second_sample;
        self.score.count(now, decision.timeliness);
        self.reporter.set_decision(now, decision);
        self.reporter.set_learned(policy.learned());
        Ok(decision)
    }

    fn check_conditions(
        &mut self,
        now: Now,
        target: &Snapshot,
        observation: &Observation<'_>,
        decision: &Decision,
    ) {
        let attendance = self.attendance.check(now, target, observation, decision.cold_start);
        let is_blind = decision.basis == Basis::Nothing && decision.serving > 0;
        let objective_met = self.spec.objective.as_ref().filter(|_| !is_blind).map(|objective| {
            self.score.verdict(&Circumstances {
                objective,
                decision,
                observation,
                max_replicas: self.spec.max_replicas,
                is_applied: self.spec.mode == Mode::Auto && target.rival.is_none(),
                missing_replicas: attendance.as_ref().err(),
            })
        });
        self.set_objective_met(now, objective_met);
        for (kind, verdict) in [
            (ConditionKind::MetricsAvailable, conditions::metrics_available(decision, observation)),
            (ConditionKind::GpusAvailable, conditions::gpus_available(observation)),
            (ConditionKind::ReplicasAvailable, attendance),
            (ConditionKind::WithinLimits, conditions::within_limits(decision)),
        ] {
            self.reporter.set_condition(now, kind, verdict);
        }
    }

    /// `None` where it cannot be judged.
    fn set_objective_met(&mut self, now: Now, verdict: Option<Verdict>) {
        let kind = ConditionKind::ObjectiveMet;
        match verdict {
            Some(verdict) => self.reporter.set_condition(now, kind, verdict),
            None if self.spec.objective.is_some() => self.reporter.set_unknown(now, kind),
            None => self.reporter.remove_condition(&kind),
        }
    }

    fn report(&mut self, now: Now, active: Verdict) -> Report {
        self.reporter.set_condition(now, ConditionKind::Active, active);
        self.reporter.set_orders(self.drain.pods(), self.sleep.mark());
        let mut report = self.reporter.report(now);
        if let Some(status) = &mut report.status {
            status.attainment = self.score.attainment();
            let template = self.template.clone().unwrap_or_default();
            status.learned_from =
                Some(LearnedFrom { target: describe_target(&self.spec), template });
        }
        report
    }
}

fn no_target(spec: &Spec, why: &str) -> Trouble {
    let what = describe_target(spec);
    Trouble::new(ConditionReason::NoTarget, format!("cannot read the scale of {what}: {why}"))
}
