//! One step: look at the pods, ask the policy, and say what to write.

use gpuscale_api::autoscaler::ConditionReason::{self, InvalidSpec};
use gpuscale_api::autoscaler::{ConditionKind, GpuAutoscaler, Mode, Spec};
use gpuscale_policy::{Basis, Decision, Policy, Step};

use crate::autoscaler::{settings, stored_figures};
use crate::deletion_cost;
use crate::input::{Input, Now, Outcome, Snapshot};
use crate::observer::{Observation, Observer};
use crate::output::{Event, Output, Report, Rescale};
use crate::status::{Reporter, Trouble, Verdict};

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Whether to mark the least busy pods before a Deployment shrinks.
    pub deletion_cost: bool,
}

/// All that is remembered of one GpuAutoscaler between two steps.
pub struct Controller {
    options: Options,
    /// The object's UID and generation. Any other begins anew, from what its status holds.
    revision: (Option<String>, Option<i64>),
    /// Or what is wrong with the spec.
    policy: Result<Policy, String>,
    observer: Observer,
    reporter: Reporter,
}

/// What an active autoscaler does in one step.
enum Action {
    Recommend,
    Keep,
    Rescale(Rescale),
}

impl Controller {
    pub fn new(autoscaler: &GpuAutoscaler, options: Options) -> Self {
        let policy = |settings| Policy::new(settings, stored_figures(autoscaler));
        Self {
            options,
            revision: (autoscaler.metadata.uid.clone(), autoscaler.metadata.generation),
            policy: settings(&autoscaler.spec).map(policy),
            observer: Observer::default(),
            reporter: Reporter::new(autoscaler),
        }
    }

    /// To be called about once a second.
    pub fn step(&mut self, input: &Input<'_>) -> Output {
        if !self.is_for(input.autoscaler) {
            *self = Self::new(input.autoscaler, self.options);
        }
        let active = match self.act(input) {
            Ok(Action::Rescale(rescale)) => return Output::Rescale(rescale),
            Ok(Action::Keep) => Ok(ConditionReason::Scaling),
            Ok(Action::Recommend) => Ok(ConditionReason::Recommending),
            Err(trouble) => Err(trouble),
        };
        Output::Report(self.report(input.now, active))
    }

    /// Ends a step that asked for a write.
    pub fn rescaled(&mut self, input: &Input<'_>, rescale: &Rescale, outcome: Outcome) -> Report {
        let mut scaled = None;
        let active = match outcome {
            Outcome::Written => {
                self.reporter.set_current_replicas(rescale.to());
                let note = format!("From {}, {}", rescale.from, rescale.decision);
                scaled = Some(Event::Scaled { note });
                Ok(ConditionReason::Scaling)
            }
            Outcome::Superseded => Ok(ConditionReason::Scaling),
            Outcome::NoTarget(why) => Err(no_target(&input.autoscaler.spec, &why)),
            Outcome::Refused(why) => Err(Trouble::new(ConditionReason::CannotScale, why)),
        };
        let Report { status, events } = self.report(input.now, active);
        Report { status, events: scaled.into_iter().chain(events).collect() }
    }

    fn is_for(&self, GpuAutoscaler { metadata, .. }: &GpuAutoscaler) -> bool {
        let (uid, generation) = &self.revision;
        *uid == metadata.uid && *generation == metadata.generation
    }

    /// Fails with the reason why the autoscaler is not active.
    fn act(&mut self, input: &Input<'_>) -> Result<Action, Trouble> {
        let spec = &input.autoscaler.spec;
        let target = input.target.as_ref().map_err(|why| no_target(spec, why))?;
        self.reporter.set_current_replicas(target.replicas);
        if target.replicas == 0 {
            let message = "the target has 0 replicas; it is left alone until someone raises that";
            return Err(Trouble::new(ConditionReason::ScaledToZero, message));
        }
        let (decision, observation) = self.decide(input.now, spec, target)?;
        if spec.mode == Mode::Recommend {
            return Ok(Action::Recommend);
        }
        if let Some(rival) = &target.rival {
            let message = format!("{rival} has the same target; delete one, or use mode Recommend");
            return Err(Trouble::new(ConditionReason::OtherAutoscaler, message));
        }
        if decision.replicas == target.replicas {
            return Ok(Action::Keep);
        }
        let chooses_pods = self.options.deletion_cost
            && decision.replicas < target.replicas
            && spec.scale_target_ref.kind == "Deployment";
        let cost_changes = if chooses_pods {
            deletion_cost::changes(&observation.pods, decision.replicas)
        } else {
            Vec::new()
        };
        Ok(Action::Rescale(Rescale { from: target.replicas, decision, cost_changes }))
    }

    fn decide<'a>(
        &mut self,
        now: Now,
        spec: &Spec,
        target: &'a Snapshot,
    ) -> Result<(Decision, Observation<'a>), Trouble> {
        let pods = target.pods.as_ref().map_err(|unknown| Trouble::new(InvalidSpec, unknown))?;
        let policy = self.policy.as_mut().map_err(|why| Trouble::new(InvalidSpec, why))?;
        // A recommendation goes on from the last one, so that it does not echo whatever else scales
        // the target.
        let replicas = match spec.mode {
            Mode::Auto => target.replicas,
            Mode::Recommend => self.reporter.desired_replicas().unwrap_or(target.replicas),
        };
        let observation = self.observer.observe(now.wall, pods);
        let seen: Vec<_> = observation.pods.iter().map(|pod| pod.seen).collect();
        let decision = policy.decide(now.steady.as_secs_f64(), replicas, &seen);

        self.reporter.set_decision(now, decision, policy.learned());
        for (kind, verdict) in [
            (ConditionKind::MetricsAvailable, metrics_available(&decision, &observation)),
            (ConditionKind::GpusAvailable, gpus_available(&observation)),
            (ConditionKind::WithinLimits, within_limits(&decision)),
        ] {
            self.reporter.set_condition(now, kind, verdict);
        }
        Ok((decision, observation))
    }

    fn report(&mut self, now: Now, active: Verdict) -> Report {
        self.reporter.set_condition(now, ConditionKind::Active, active);
        self.reporter.report(now)
    }
}

fn no_target(spec: &Spec, why: &str) -> Trouble {
    let target = &spec.scale_target_ref;
    let what = format!("{} {} ({})", target.kind, target.name, target.api_version);
    Trouble::new(ConditionReason::NoTarget, format!("cannot read the scale of {what}: {why}"))
}

fn metrics_available(decision: &Decision, observation: &Observation<'_>) -> Verdict {
    match (decision.basis, &observation.absence) {
        (Basis::Nothing, Some(absence)) => Err(Trouble::new(ConditionReason::NoReadings, absence)),
        (Basis::Nothing, None) => {
            Err(Trouble::new(ConditionReason::NoReadings, "no pod is serving"))
        }
        _ => Ok(ConditionReason::Read),
    }
}

fn gpus_available(observation: &Observation<'_>) -> Verdict {
    match observation.pods.iter().filter(|pod| pod.object.lacks_gpus).count() {
        0 => Ok(ConditionReason::Scheduled),
        pending => Err(Trouble::new(
            ConditionReason::PendingForGpus,
            format!("the scheduler finds no free GPU for {pending} of its pods"),
        )),
    }
}

fn within_limits(decision: &Decision) -> Verdict {
    match decision.step {
        Step::AtMaximum { .. } => Err(Trouble::new(ConditionReason::AtMaxReplicas, decision)),
        _ => Ok(ConditionReason::Within),
    }
}
