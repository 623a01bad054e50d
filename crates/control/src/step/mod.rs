//! One step: observe the pods, ask the policy, advance the plan, and say what to write.

mod checks;
mod edits;
mod sleep;
mod trade;

use std::time::Duration;

use gpuscale_api::autoscaler::ConditionKind::*;
use gpuscale_api::autoscaler::ConditionReason::{self, InvalidSpec, NoReadings, Scaling};
use gpuscale_api::autoscaler::{GpuAutoscaler, LearnedFrom, Mode, Phase, Spec, Starts};
use gpuscale_policy::{
    Basis, Bounds, Burst, Course, Decision, Lead, Policy, Supply, Timeliness, Workload,
};

use self::sleep::sleep;
use crate::bounds::Schedules;
use crate::bursts;
use crate::conditions::{self, ReplicaCheck};
use crate::exchange::{Gift, Stake};
use crate::input::{Input, Now, Outcome, Snapshot};
use crate::objective::Score;
use crate::observe::{Observation, Observer};
use crate::output::{EmptyPod, Output, Rescale, Update};
use crate::plan::{Bypass, Idleness, Planner, Progress, Wish, cost_changes};
use crate::spec::{describe_target, goal, idle_timeout};
use crate::status::{Check, StatusKeeper, Trouble};
use crate::stored;

const PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Whether to give the pods that should go a deletion cost before a Deployment shrinks, and to
    /// delete those that have been drained.
    pub deletion_cost: bool,
}

/// All that is remembered of one GpuAutoscaler between two steps.
pub struct Controller {
    options: Options,
    uid: Option<String>,
    spec: Spec,
    /// Or what is wrong with the spec.
    policy: Result<Policy, String>,
    schedules: Schedules,
    /// Of the pods that the policy has learned from.
    template: Option<String>,
    observer: Observer,
    idleness: Idleness,
    bypass: Bypass,
    /// Since when it has had replicas that only a hold keeps, in seconds.
    spare_since: Option<f64>,
    planner: Planner,
    replica_check: ReplicaCheck,
    score: Score,
    status: StatusKeeper,
    /// These are of the present step.
    decision: Option<Decision>,
    stake: Stake,
    gift: Option<Gift>,
}

/// They are worked out once in a step, so that the policy and sleep go by the same.
#[derive(Clone, Copy)]
struct Limits {
    bounds: Bounds,
    lead: Lead,
}

/// What an active autoscaler does in one step.
enum Action {
    /// With the condition `Active`.
    Keep(Check),
    Write(Decision, Vec<EmptyPod>),
}

impl Controller {
    /// It goes on from what the object's status holds.
    pub fn new(autoscaler: &GpuAutoscaler, options: Options) -> Self {
        Self {
            options,
            uid: autoscaler.metadata.uid.clone(),
            spec: autoscaler.spec.clone(),
            policy: goal(&autoscaler.spec).map(|goal| {
                Policy::new(goal, stored::figures(autoscaler), bursts::stored(autoscaler))
            }),
            schedules: Schedules::new(&autoscaler.spec),
            template: stored::template(autoscaler),
            observer: Observer::new(stored::starts(autoscaler)),
            idleness: Idleness::default(),
            bypass: Bypass::default(),
            spare_since: None,
            planner: Planner::new(stored::status(autoscaler)),
            replica_check: ReplicaCheck::default(),
            score: Score::new(stored::attainment(autoscaler)),
            status: StatusKeeper::new(autoscaler),
            decision: None,
            stake: Stake::default(),
            gift: None,
        }
    }

    pub fn step(&mut self, input: &Input<'_>) -> Output {
        let Input { now, autoscaler, .. } = *input;
        self.follow_edits(autoscaler);
        self.decision = None;
        self.stake = Stake::default();
        if let Ok(Snapshot { replicas, gateway: Some(_), .. }) = &input.target
            && replicas.due == 0
            && autoscaler.adopts_a_sleep()
            && self.status.desired_replicas().is_none()
        {
            self.planner.adopt_sleep(now);
        }
        let target = input.target.as_ref().map_err(|why| no_target(&self.spec, why));
        let action = target.and_then(|target| self.act(now, target));
        if self.decision.is_none() {
            self.score.count(now, Timeliness::default());
            self.status.set_condition(
                now,
                ObjectiveMet,
                self.spec.objective.as_ref().map(|_| Ok(NoReadings)),
            );
        }
        let active = match action {
            Ok(Action::Write(decision, empty_pods)) => {
                let from = input.target.as_ref().map_or(0, |target| target.replicas.due);
                return Output::Rescale(Rescale { from, decision, empty_pods });
            }
            Ok(Action::Keep(active)) => active,
            Err(trouble) => {
                self.planner.call_off();
                Err(trouble)
            }
        };
        Output::Update(self.update(input, active))
    }

    /// Ends a step that asked for a write.
    pub fn rescaled(&mut self, input: &Input<'_>, rescale: &Rescale, outcome: Outcome) -> Update {
        self.planner.note_outcome(input.now, rescale.to(), &outcome);
        let active = match outcome {
            Outcome::Written => {
                let gift = self.gift.take().filter(|_| rescale.decision.course == Course::GivenUp);
                let takers = gift.as_ref().map_or(&[][..], |gift| &gift.takers);
                self.status.add_scaling(input.now, rescale.from, rescale.decision, takers);
                // What it has offered is gone, or about to change.
                let waiting = std::mem::take(&mut self.stake.waiting);
                self.stake = Stake { waiting, has_given: gift, ..Stake::default() };
                Ok(if rescale.to() == 0 { ConditionReason::Asleep } else { Scaling })
            }
            Outcome::Superseded => Ok(Scaling),
            Outcome::NoTarget(why) => Err(no_target(&self.spec, &why)),
            Outcome::Refused(why) => Err(Trouble::new(ConditionReason::CannotScale, why)),
        };
        self.update(input, active)
    }

    /// Whether the next step must not be given replicas from a watch that may lag. Taken for a waking,
    /// they would have the sleep's mark taken off, and the workload would stay at 0.
    pub fn needs_fresh_replicas(&self, autoscaler: &GpuAutoscaler) -> bool {
        self.planner.asleep_since().is_some() || autoscaler.adopts_a_sleep()
    }

    /// Of those that have ended since it took over.
    pub fn latest_burst(&self) -> Option<Burst> {
        self.policy.as_ref().ok()?.latest_burst()
    }

    /// From the start of the last one. It is short while a rise waits for its second sample.
    pub fn time_to_next_step(&self) -> Duration {
        if self.decision.is_some_and(|it| it.awaits_second_sample) { PERIOD / 4 } else { PERIOD }
    }

    /// Fails with the reason why the autoscaler is not active.
    fn act(&mut self, now: Now, target: &Snapshot) -> Result<Action, Trouble> {
        let replicas = target.replicas.due;
        self.status.set_current_replicas(replicas);
        if replicas == 0 || self.spec.mode == Mode::Recommend || target.rival.is_some() {
            self.planner.replacer = Default::default();
        }
        let pages = target.gateway.iter().flat_map(|gateway| gateway.pages());
        self.status.set_models(pages, self.spec.gateway.is_some());
        let routed = || conditions::models_routed(now, target, self.lacks_models());
        let routed = self.spec.gateway.as_ref().and(target.gateway.as_ref()).map(|_| routed());
        self.status.set_condition(now, ModelsRouted, routed);
        if self.planner.follow(now, target) {
            let decision =
                Decision::for_cause(replicas, Course::Wake, "by its gateway, or by hand");
            self.status.add_scaling(now, 0, decision, &[]);
        }
        self.status.add_givers(now, &target.trade.givers);
        self.gift.clone_from(&target.trade.gift);
        let action = match replicas {
            0 => self.act_at_zero(now, target),
            _ => self.act_awake(now, target),
        };
        let undrained = self
            .planner
            .hindrance
            .filter(|_| replicas > 0 && action.is_ok() && self.spec.mode == Mode::Auto);
        let available = conditions::gateway_available(target, &self.spec, undrained);
        self.status.set_condition(now, GatewayAvailable, available);
        action
    }

    fn limits(&mut self, now: Now, target: &Snapshot) -> Limits {
        let placed =
            target.pods.iter().flatten().filter(|it| it.site.node.is_some()).count() as u32;
        let supply = Supply {
            replicas: target.replicas,
            room: target.room.map_or(0, |room| room.saturating_add(placed)),
            may_sleep: self.spec.min_replicas == 0,
        };
        let lead = self.policy.as_ref().map(|policy| policy.lead(supply)).unwrap_or_default();
        Limits { bounds: self.schedules.bounds(now, &self.spec, lead), lead }
    }

    fn act_awake(&mut self, now: Now, target: &Snapshot) -> Result<Action, Trouble> {
        let seen = self.observe(now, target)?;
        let limits = self.limits(now, target);
        let decision = self.decide(now, target, &seen, limits)?;
        self.note_decision(now, decision);
        self.check_conditions(now, target, &seen, &decision);
        let idle = self.idleness.measure(now, target, &seen);
        let idle = idle.filter(|idle| !idle.is_zero() && self.due_anyway(now, limits).is_none());
        let is_bypassed = self.bypass.is_likely(now, target, &seen.pods);
        let keep = |reason| match decision.basis {
            Basis::Nothing => Action::Keep(Ok(ConditionReason::WaitingForReadings)),
            _ => Action::Keep(Ok(reason)),
        };
        if self.spec.mode == Mode::Recommend {
            self.planner.call_off();
            return Ok(keep(ConditionReason::Recommending));
        }
        if let Some(rival) = &target.rival {
            let message = format!("{rival} has the same target; delete one, or use mode Recommend");
            return Err(Trouble::new(ConditionReason::OtherAutoscaler, message));
        }
        self.note_spare(now, target, &decision);
        let may_set_costs = self.may_set_costs();
        let wish = Wish {
            now,
            to: decision.replicas,
            spec: &self.spec,
            target,
            pods: &seen.pods,
            replaced: None,
            may_set_costs,
            new_node_start: self.policy.as_ref().ok().and_then(Policy::new_node_start),
        };
        self.stake = self.stake(&wish, &decision, idle);
        let has_timed_out = idle >= Some(idle_timeout(&self.spec));
        let decision = if has_timed_out { sleep() } else { self.give(target, decision) };
        self.status.set_decision(now, self.with_why_awake(decision));
        let wish = Wish { to: decision.replicas, ..wish };
        let from = target.replicas.due;
        let grows = decision.replicas > from - self.planner.replacer.added(from);
        match (self.planner.advance(&wish), &self.planner.refusal) {
            (Progress::Write(to), _) => {
                let may_hurry = may_set_costs && !is_bypassed && to < from;
                let empty_pods =
                    if may_hurry { self.planner.empty_pods(&wish) } else { Vec::new() };
                Ok(Action::Write(self.explain(from, to, decision, grows), empty_pods))
            }
            (_, Some(why)) => {
                Ok(Action::Keep(Err(Trouble::new(ConditionReason::CannotScale, why))))
            }
            (Progress::Replacing, None) => Ok(Action::Keep(Ok(ConditionReason::Replacing))),
            (Progress::Draining, None) => Ok(Action::Keep(Ok(ConditionReason::Draining))),
            (Progress::None, None) => Ok(keep(Scaling)),
        }
    }

    /// A write is the policy's doing, unless it is only a surge's. `grows` is the policy's own course.
    fn explain(&self, from: u32, to: u32, decision: Decision, grows: bool) -> Decision {
        let replacer = &self.planner.replacer;
        let (course, cause) = match replacer.pods_at_end(to).filter(|_| (1..from).contains(&to)) {
            Some([]) if replacer.failure().is_some() => {
                (Course::EndOfSurge, "it gives up replacing pods")
            }
            Some(_) => (Course::EndOfSurge, "the replacement has ended"),
            None if to > from && !grows => {
                (Course::Surge, "it replaces pods whose nodes are going")
            }
            None => return Decision { replicas: to, ..decision },
        };
        Decision::for_cause(to, course, cause)
    }

    fn observe<'a>(&mut self, now: Now, target: &'a Snapshot) -> Result<Observation<'a>, Trouble> {
        let pods = target.pods.as_ref().map_err(|unknown| Trouble::new(InvalidSpec, unknown))?;
        let policy = self.policy.as_mut().map_err(|why| Trouble::new(InvalidSpec, why))?;
        let seen = self.observer.observe(now.wall, pods, target.replicas, policy.cold_start());
        if let Some(template) = seen.template.filter(|it| self.template.as_deref() != Some(it))
            && self.template.replace(template.to_owned()).is_some()
        {
            policy.doubt_what_was_learned();
        }
        policy.guess_cold_start(seen.apparent_cold_start);
        Ok(seen)
    }

    fn decide(
        &mut self,
        now: Now,
        target: &Snapshot,
        seen: &Observation<'_>,
        limits: Limits,
    ) -> Result<Decision, Trouble> {
        let policy = self.policy.as_mut().map_err(|why| Trouble::new(InvalidSpec, why))?;
        // A recommendation goes on from the last one, so that it does not echo whatever else scales
        // the target.
        let recommended =
            self.status.desired_replicas().filter(|_| self.spec.mode == Mode::Recommend);
        let due = target.replicas.due;
        let workload = Workload {
            replicas: recommended.unwrap_or(due - self.planner.replacer.added(due)),
            time: now.since_epoch(),
            bounds: limits.bounds,
            lead: limits.lead,
            ledger: &seen.ledger,
            pods: &seen.serving,
            room: target.room,
            longest_wait: seen.longest_wait(now.wall),
            gateway: target.gateway.as_ref(),
        };
        let decision = policy.decide(now.seconds(), &workload);
        let is_batch_held = workload.gateway.is_some_and(|gateway| gateway.batch().held > 0.0);
        self.status.set_learned(policy.learned(target.gateway.is_some()), is_batch_held);
        Ok(decision)
    }

    fn note_decision(&mut self, now: Now, decision: Decision) {
        self.decision = Some(decision);
        self.score.count(now, decision.timeliness);
        self.status.set_decision(now, decision);
    }

    fn may_set_costs(&self) -> bool {
        self.options.deletion_cost && self.spec.mode == Mode::Auto
    }

    /// Costs are put right whenever the status is written, and while a plan waits for them.
    fn update(&mut self, input: &Input<'_>, active: Check) -> Update {
        self.status.set_condition(input.now, Active, Some(active));
        self.status.set_condition(input.now, SchedulesValid, self.schedules.check());
        self.status.set_plan(&self.planner);
        let mut update = self.status.update(input.now);
        if let Some(status) = &mut update.status {
            status.starts = Some(self.observer.starts).filter(|it| *it != Starts::default());
            status.bursts =
                self.policy.as_ref().ok().and_then(|it| bursts::to_store(it, input.now));
            status.attainment = self.score.attainment();
            let template = self.template.clone().unwrap_or_default();
            status.learned_from =
                Some(LearnedFrom { target: describe_target(&self.spec), template });
        }
        let plan = self.planner.plan.as_ref().filter(|plan| plan.shown.to > 0);
        let is_due = plan.map_or(update.status.is_some(), |plan| plan.shown.phase < Phase::Write);
        if let Ok(target @ Snapshot { rival: None, .. }) = &input.target
            && self.may_set_costs()
            && is_due
        {
            let pods = target.pods.iter().flatten().map(|it| &*it.pod);
            update.cost_changes = cost_changes(pods, plan.map_or(&[], |plan| &plan.pods));
        }
        update
    }
}

fn no_target(spec: &Spec, why: &str) -> Trouble {
    let message = format!("cannot read the scale of {}: {why}", describe_target(spec));
    Trouble::new(ConditionReason::NoTarget, message)
}
