//! Takes a plan from its making to its write.

use gpuscale_api::autoscaler::{Phase, PlanReason, Spec};
use gpuscale_core::parse::Stage;
use gpuscale_core::store::Heard;
use gpuscale_fleet::{State, tuning};
use gpuscale_policy::{Gateway, GatewayPod};

use super::{Plan, Planner, rank};
use crate::input::{Now, Snapshot};
use crate::observe::Observed;
use crate::output::Rescale;
use crate::spec::drain_timeout;

/// The replicas that one step wants, and what it sees.
pub struct Wish<'a> {
    pub now: Now,
    pub to: u32,
    pub spec: &'a Spec,
    pub target: &'a Snapshot,
    pub pods: &'a [Observed<'a>],
    pub may_set_costs: bool,
}

pub enum Progress {
    /// No pod goes for now.
    None,
    Draining,
    Write(u32),
}

impl Planner {
    pub fn advance(&mut self, wish: &Wish<'_>) -> Progress {
        let now = wish.now.seconds();
        let from = wish.target.replicas.due;
        let is_over_max = i64::from(from) > wish.spec.max_replicas.into();
        self.forced_since = is_over_max.then(|| self.forced_since.unwrap_or(now));
        self.plan.take_if(|plan| !plan.suits(wish));
        if wish.to > from {
            return Progress::Write(wish.to);
        }
        if wish.to == from && self.plan.is_none() {
            self.trouble = None;
            return Progress::None;
        }
        self.try_to_advance(wish).unwrap_or_else(|why| {
            self.call_off();
            self.trouble = Some(why);
            let is_forced = self.forced_since.is_some_and(|since| now - since >= wish.timeout());
            let goes_anyway =
                is_forced || wish.target.gateway.is_none() || why == rank::UNKNOWN_KIND;
            if goes_anyway && wish.to < from { Progress::Write(wish.to) } else { Progress::None }
        })
    }

    fn try_to_advance(&mut self, wish: &Wish<'_>) -> Result<Progress, &'static str> {
        let Some(plan) = &mut self.plan else {
            self.plan = Some(propose(wish, &[])?);
            return Ok(Progress::Draining);
        };
        match plan.shown.phase {
            Phase::Write | Phase::Done => return Ok(Progress::None),
            Phase::Surge => return plan.surge(wish),
            Phase::Close | Phase::Empty => {}
        }
        // Pods that have become spare meanwhile wait for the next plan, or this would never end.
        let kept = if wish.to == 0 { 0 } else { wish.to.max(plan.shown.to) };
        let anew = propose(&Wish { to: kept, ..*wish }, &plan.pods)?;
        if kept != plan.shown.to || anew.pods.iter().any(|pod| !plan.pods.contains(pod)) {
            *plan = anew;
            return Ok(Progress::Draining);
        }
        if let Err(why) = plan.check_closed(wish) {
            let is_overdue = wish.now.seconds() - plan.confirmed >= tuning().brief;
            return if is_overdue { Err(why) } else { Ok(Progress::Draining) };
        }
        self.trouble = None;
        plan.confirmed = wish.now.seconds();
        plan.enter(Phase::Empty, wish.now);
        if plan.age(wish.now) < wish.timeout() && plan.is_worth_waiting(wish) {
            return Ok(Progress::Draining);
        }
        plan.enter(Phase::Write, wish.now);
        Ok(Progress::Write(plan.shown.to))
    }
}

/// `first` are pods that are being emptied already.
fn propose(wish: &Wish<'_>, first: &[String]) -> Result<Plan, &'static str> {
    let reason = if wish.to == 0 { PlanReason::Sleep } else { PlanReason::Spare };
    let pods = rank::choose(wish, first)?;
    let plan = Plan::new(wish.now, reason, wish.target.replicas.due, wish.to, pods);
    let ready = wish.pods.iter().filter(|pod| pod.object.ready).count();
    let left_open = ready - plan.own(wish).filter(|pod| pod.object.ready).count();
    let is_left_to_chance = wish.pods.len() - plan.pods.len() < wish.to as usize;
    let fewest_open = if is_left_to_chance { wish.to } else { wish.to.min(1) } as usize;
    let has_requests = |gateway: &Gateway| gateway.held() > 0.0 || plan.is_worth_waiting(wish);
    if left_open < fewest_open.min(ready) && wish.target.gateway.as_ref().is_some_and(has_requests)
    {
        return Err(
            "too few pods would serve if it closed all that might go, so it waits until those \
                    are empty; with controller.podDeletionCost=true it chooses among a Deployment's",
        );
    }
    Ok(Plan { output: plan.output(wish), ..plan })
}

impl Wish<'_> {
    fn timeout(&self) -> f64 {
        drain_timeout(self.spec).as_secs_f64()
    }
}

impl Plan {
    fn own<'a>(&self, wish: &Wish<'a>) -> impl Iterator<Item = &'a Observed<'a>> {
        wish.pods.iter().filter(|pod| self.pods.contains(&pod.object.name))
    }

    fn output(&self, wish: &Wish<'_>) -> (f64, f64) {
        self.own(wish).map(Observed::output).fold((0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1))
    }

    fn suits(&self, wish: &Wish<'_>) -> bool {
        let is_wanted = match self.shown.phase {
            Phase::Surge => wish.to <= self.shown.from,
            Phase::Close | Phase::Empty => wish.to < self.shown.from,
            Phase::Write => return true,
            // A sleep names its pods too.
            Phase::Done => return wish.to > 0,
        };
        is_wanted && !self.is_echoed(Stage::Withdrawn, wish.target)
    }

    /// Its pods are closed only once the others are enough.
    fn surge(&mut self, wish: &Wish<'_>) -> Result<Progress, &'static str> {
        if wish.target.replicas.due < self.shown.from {
            return Ok(Progress::Write(self.shown.from));
        }
        let others = wish.pods.iter().filter(|pod| !self.pods.contains(&pod.object.name));
        let serving = others.filter(|pod| pod.state == State::Serving).count() as u32;
        if serving >= self.shown.to && wish.to <= self.shown.to {
            self.shown.id = wish.now.wall;
            self.confirmed = wish.now.seconds();
            self.enter(Phase::Close, wish.now);
        } else if self.age(wish.now) >= wish.timeout() {
            return Err("the replacements have not come to serve within drainTimeout");
        }
        Ok(Progress::Draining)
    }

    /// Only these pods can go, and every gateway pod has just said that it sends them nothing.
    fn check_closed(&self, wish: &Wish<'_>) -> Result<(), &'static str> {
        let is_closed_by = |pod: &GatewayPod| {
            let Ok(Heard { time, page }) = &pod.heard else { return false };
            // As one of a rollout that is stuck.
            let has_never_served = !pod.is_ready && page.arrived == 0.0;
            let is_fresh = wish.now.wall - time <= Rescale::VALID_FOR.as_millis() as i64;
            is_fresh && (page.plan == Some((self.shown.id, Stage::Closed)) || has_never_served)
        };
        let leaving = rank::leaving(wish, |pod| pod.deletion_cost, self.shown.to)?;
        if leaving.iter().any(|pod| !self.pods.contains(pod)) {
            Err("the pods do not show the deletion cost that it writes; the server's log says why")
        } else if wish.target.gateway.iter().flat_map(|it| &it.pods).all(is_closed_by) {
            Ok(())
        } else {
            Err("the gateway does not confirm that it has closed the pods; is the CRD up to date?")
        }
    }

    /// A pod's own page also shows the requests that went past a gateway. With no gateway it goes on
    /// getting more, so it is waited for only while it works on few, and would cut them.
    fn is_worth_waiting(&self, wish: &Wish<'_>) -> bool {
        let mut busy = self.own(wish).filter(|pod| pod.requests() >= 1.0);
        let Some(gateway) = &wish.target.gateway else {
            let output = self.output(wish);
            let is_ending = output != self.output && output.0 - self.output.0 < tuning().enough;
            return is_ending && busy.any(|pod| !pod.object.has_pre_stop);
        };
        busy.next().is_some() || self.pods.iter().any(|pod| gateway.in_flight_at(pod) > 0.0)
    }
}
