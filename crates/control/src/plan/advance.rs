//! Takes a plan from its making to its write.

use gpuscale_api::autoscaler::{Phase, PlanReason};
use gpuscale_core::parse::Stage;
use gpuscale_core::store::Heard;
use gpuscale_fleet::tuning;
use gpuscale_policy::{Gateway, GatewayPod};

use super::{Hindrance, Plan, Planner, WATCH_LAG, Wish, leaving};
use crate::observe::Observed;
use crate::output::{EmptyPod, Rescale};
use crate::spec::max_replicas;

pub enum Progress {
    /// No pod goes for now.
    None,
    Replacing,
    Draining,
    Write(u32),
}

impl Planner {
    pub fn advance(&mut self, wish: &Wish<'_>) -> Progress {
        // The watch may still show the pods that a write has removed.
        let is_written = self.plan.as_ref().is_some_and(|plan| plan.shown.phase >= Phase::Write);
        let to = if is_written { wish.to } else { self.replacer.replicas(wish) };
        let replaced = self.replacer.pods_at_end(to).map(<[String]>::to_vec);
        match self.bring_about(&Wish { to, replaced: replaced.as_deref(), ..*wish }) {
            Progress::None if self.replacer.shown().is_some() => Progress::Replacing,
            progress => progress,
        }
    }

    /// Of the plan that is about to be written: those that surely go, are empty, and would linger.
    pub fn empty_pods(&self, wish: &Wish<'_>) -> Vec<EmptyPod> {
        let plan = self.plan.as_ref().filter(|plan| plan.shown.phase == Phase::Write);
        let is_exact =
            |plan: &&Plan| plan.own(wish).count() as u32 == plan.shown.from - plan.shown.to;
        let pods = plan.filter(is_exact).into_iter().flat_map(|plan| plan.own(wish));
        let is_empty = |pod: &&Observed<'_>| {
            let gateway = wish.target.gateway.as_ref();
            wish.target.at_rest.contains(&pod.object.name)
                && gateway.is_some_and(|it| it.in_flight_at(&pod.object.name) == 0.0)
        };
        let lingering = pods.filter(is_empty).map(|pod| pod.object).filter(|pod| pod.has_pre_stop);
        lingering.map(|pod| EmptyPod { name: pod.name.clone(), version: pod.version }).collect()
    }

    fn bring_about(&mut self, wish: &Wish<'_>) -> Progress {
        let now = wish.now.seconds();
        let from = wish.target.replicas.due;
        let max = max_replicas(wish.spec);
        let is_over_max = from - self.replacer.added(from) > max;
        self.forced_since = is_over_max.then(|| self.forced_since.unwrap_or(now));
        self.plan.take_if(|plan| !plan.is_wanted(wish));
        if wish.to > from {
            return Progress::Write(wish.to);
        }
        if wish.to == from && self.plan.is_none() {
            (self.hindrance, self.refusal) = (None, None);
            return Progress::None;
        }
        let progress = self.try_to_advance(wish).unwrap_or_else(|hindrance| {
            self.replacer.give_up(wish, hindrance);
            if self.plan.take().is_some() {
                self.rests_until = now + tuning().settling;
            }
            self.hindrance = Some(hindrance);
            let goes_anyway = wish.target.gateway.is_none() || hindrance == Hindrance::UnknownKind;
            if goes_anyway && wish.to < from { Progress::Write(wish.to) } else { Progress::None }
        });
        let is_forced =
            self.forced_since.is_some_and(|since| now - since > wish.timeout() + WATCH_LAG);
        if is_forced && !matches!(progress, Progress::Write(_)) {
            Progress::Write(max)
        } else {
            progress
        }
    }

    fn try_to_advance(&mut self, wish: &Wish<'_>) -> Result<Progress, Hindrance> {
        let Some(plan) = &mut self.plan else {
            if self.is_resting(wish.now) {
                return Ok(Progress::None);
            }
            self.plan = Some(propose(wish, &[])?);
            return Ok(Progress::Draining);
        };
        match plan.shown.phase {
            Phase::Write | Phase::Done => return Ok(Progress::None),
            _ if plan.is_echoed(Stage::Withdrawn, wish.target) => return Err(Hindrance::Withdrawn),
            _ => {}
        }
        // Pods that have become spare meanwhile wait for the next plan, or this would never end.
        let kept = if wish.to == 0 { 0 } else { wish.to.max(plan.shown.to) };
        let anew = propose(&Wish { to: kept, ..*wish }, &plan.pods)?;
        if kept != plan.shown.to || anew.pods.iter().any(|pod| !plan.pods.contains(pod)) {
            *plan = anew;
            return Ok(Progress::Draining);
        }
        let closed = plan.check_closed(wish);
        let open_for = plan.note_contradiction(closed.is_err(), wish.now);
        if let Err(hindrance) = closed {
            return if open_for >= 3.0 * WATCH_LAG {
                Err(hindrance)
            } else {
                Ok(Progress::Draining)
            };
        }
        self.hindrance = None;
        plan.enter(Phase::Empty, wish.now);
        if plan.age(wish.now) < wish.timeout() && plan.is_worth_waiting(wish) {
            return Ok(Progress::Draining);
        }
        plan.enter(Phase::Write, wish.now);
        Ok(Progress::Write(plan.shown.to))
    }
}

/// `first` are pods that are being emptied already.
fn propose(wish: &Wish<'_>, first: &[String]) -> Result<Plan, Hindrance> {
    let reason = match wish.replaced {
        _ if wish.to == 0 => PlanReason::Sleep,
        Some(_) => PlanReason::Replace,
        None => PlanReason::Spare,
    };
    let pods = leaving::choose(wish, first)?;
    let mut plan = Plan::new(wish.now, reason, wish.target.replicas.due, wish.to, pods);
    plan.completed = plan.own(wish).map(Observed::completed).sum();
    plan.tokens = plan.own(wish).map(Observed::tokens).sum();

    let ready = wish.pods.iter().filter(|pod| pod.object.ready).count();
    let left_open = ready - plan.own(wish).filter(|pod| pod.object.ready).count();
    let is_left_to_chance = wish.pods.len() - plan.own(wish).count() < wish.to as usize;
    let fewest_open = if is_left_to_chance { wish.to } else { wish.to.min(1) } as usize;
    let has_requests = |gateway: &Gateway| gateway.held() > 0.0 || plan.is_worth_waiting(wish);
    if left_open < fewest_open.min(ready) && wish.target.gateway.as_ref().is_some_and(has_requests)
    {
        return Err(Hindrance::LeftToChance);
    }
    Ok(plan)
}

impl Plan {
    fn own<'a>(&self, wish: &Wish<'a>) -> impl Iterator<Item = &'a Observed<'a>> {
        wish.pods.iter().filter(|pod| self.pods.contains(&pod.object.name))
    }

    fn is_wanted(&mut self, wish: &Wish<'_>) -> bool {
        match self.shown.phase {
            Phase::Surge | Phase::Close | Phase::Empty => {
                wish.to < self.shown.from && (wish.to == 0 || self.shown.to > 0)
            }
            Phase::Write => true,
            // Pods that never go must not keep a workload awake for ever.
            Phase::Done => wish.to > 0 || self.age(wish.now) < wish.timeout(),
        }
    }

    /// Only these pods can go, and every gateway pod has just said that it sends them nothing.
    fn check_closed(&self, wish: &Wish<'_>) -> Result<(), Hindrance> {
        let is_closed_by = |pod: &GatewayPod| {
            let Ok(Heard { time, page }) = &pod.heard else { return false };
            // A gateway pod that never becomes Ready, as in a stuck rollout, must not stop every plan.
            let has_never_served = !pod.is_ready && page.arrived == 0.0;
            let is_fresh = wish.now.wall - time <= Rescale::VALID_FOR.as_millis() as i64;
            is_fresh && (page.plan == Some((self.shown.id, Stage::Closed)) || has_never_served)
        };
        let leaving = leaving::leaving(wish, |pod| pod.deletion_cost, self.shown.to)?;
        if leaving.iter().any(|pod| !self.pods.contains(pod)) {
            Err(Hindrance::NoCost)
        } else if wish.target.gateway.iter().flat_map(|it| &it.pods).all(is_closed_by) {
            Ok(())
        } else {
            Err(Hindrance::Unconfirmed)
        }
    }

    /// A pod's own page also shows the requests that went past a gateway. With no gateway it goes on
    /// getting more, and one that has ended many meanwhile may never be empty. A pod that has been
    /// replaced is waited for all the same, since the load has not fallen.
    fn is_worth_waiting(&self, wish: &Wish<'_>) -> bool {
        let mut busy = self.own(wish).filter(|pod| pod.requests() >= 1.0);
        if let Some(gateway) = &wish.target.gateway {
            return busy.next().is_some()
                || self.pods.iter().any(|pod| gateway.in_flight_at(pod) > 0.0);
        }
        let ended = self.own(wish).map(Observed::completed).sum::<f64>() - self.completed;
        let is_at_work =
            ended > 0.0 || self.own(wish).map(Observed::tokens).sum::<f64>() > self.tokens;
        let may_soon_be_empty = is_at_work && ended < tuning().enough;
        busy.any(|pod| !pod.object.has_pre_stop && (may_soon_be_empty || wish.replaces(pod)))
    }
}
