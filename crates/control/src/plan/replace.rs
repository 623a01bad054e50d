//! Replaces the pods whose nodes are going, before they are evicted. Times are seconds.
//!
//! Such a plan has a surge: replicas beyond its `to`, which the policy is not shown. So the policy
//! goes on saying what the load needs, and the plan adds to that.

use gpuscale_api::autoscaler::{Phase, PlanReason};
use gpuscale_core::sample::seconds;
use gpuscale_fleet::{Fate, State, tuning};

use super::{Hindrance, Plan, Planner, Progress, Wish, leaving};
use crate::observe::Observed;
use crate::spec::{bounds, max_surge};

/// Half of cluster-autoscaler's time. Many of its warnings are withdrawn within that.
const EARLY_WARNING_LASTS: f64 = 300.0;

/// A replacement that has failed.
pub struct Failure {
    pub why: Hindrance,
    pub pods: Vec<String>,
    at: f64,
    /// Whether no GPU was free then.
    lacked_room: bool,
}

impl Planner {
    /// Of these replicas, those that stand beside pods which are being replaced.
    pub fn surge(&self, replicas: u32) -> u32 {
        let plan = self.plan.as_ref().filter(|plan| plan.replaces());
        plan.map_or(0, |plan| replicas.min(plan.shown.from).saturating_sub(plan.shown.to))
    }

    /// Begins a replacement if one is due, and takes it through its surge. `None` outside a surge.
    pub(super) fn replace(&mut self, wish: &Wish<'_>) -> Option<Progress> {
        self.forget_failure(wish);
        let replicas = wish.target.replicas.due;
        let surging = self.plan.as_ref().filter(|plan| plan.shown.phase == Phase::Surge);
        // Its `to` never falls. The policy could not take that back if it came to doubt it.
        let to = surging.map_or(wish.to, |plan| plan.shown.to.max(wish.to));
        let to = to.min(bounds(wish.spec).max);
        let pods = if self.failure.is_some() { Vec::new() } else { next_to_replace(wish, to) };
        let from = replicas.max(to + pods.len() as u32);

        match &mut self.plan {
            Some(plan) if plan.shown.phase == Phase::Surge => {
                if from > plan.shown.from {
                    plan.since = Some(wish.now.seconds());
                }
                (plan.shown.from, plan.shown.to, plan.pods) = (from, to, pods);
                self.go_on_with_surge(wish)
            }
            Some(plan) if !plan.gives_way_to_a_replacement() => None,
            _ if pods.is_empty() || from == replicas || !may_begin(wish) => None,
            _ => {
                let plan = Plan::new(wish.now, PlanReason::Replace, from, to, pods);
                self.plan.insert(plan).enter(Phase::Surge, wish.now);
                // A leader that follows must find the plan, or it would take the surge for load.
                Some(Progress::Replacing)
            }
        }
    }

    fn go_on_with_surge(&mut self, wish: &Wish<'_>) -> Option<Progress> {
        let replicas = wish.target.replicas.due;
        let plan = self.plan.as_mut()?;
        match plan.surge_is_over(wish) {
            Ok(true) => {}
            Ok(false) if plan.shown.from > replicas => {
                return Some(Progress::Write(plan.shown.from));
            }
            Ok(false) => return Some(Progress::Replacing),
            Err(why) => self.note_failure(wish, why),
        }
        // However it has ended, what is over `to` now goes as in any plan.
        let to = self.plan.take()?.shown.to;
        if replicas > to {
            self.plan = Some(Plan::new(wish.now, PlanReason::Replace, replicas, to, Vec::new()));
        }
        None
    }

    /// Does nothing unless pods are being replaced.
    pub(super) fn note_failure(&mut self, wish: &Wish<'_>, why: Hindrance) {
        let plan = self.plan.as_ref().filter(|plan| plan.replaces());
        if let Some(plan) = plan.filter(|_| self.failure.is_none()) {
            self.failure = Some(Failure {
                why,
                pods: plan.pods.clone(),
                at: wish.now.seconds(),
                lacked_room: wish.target.lacks_room,
            });
        }
    }

    /// It tries again when that may end better.
    fn forget_failure(&mut self, wish: &Wish<'_>) {
        let Some(failure) = &mut self.failure else { return };
        let is_doomed = |name: &String| {
            wish.pods.iter().any(|pod| pod.object.name == *name && pod.site.fate() < Fate::Staying)
        };
        failure.pods.retain(is_doomed);
        let has_found_room = failure.lacked_room && !wish.target.lacks_room;
        let is_old = wish.now.seconds() - failure.at >= tuning().long_memory;
        if failure.pods.is_empty() || has_found_room || is_old {
            self.failure = None;
        }
    }
}

/// Not in a rollout, nor where it cannot tell which pod would go afterwards.
fn may_begin(wish: &Wish<'_>) -> bool {
    wish.to > 0 && wish.sees_all_pods() && leaving::choose(wish, &[]).is_ok()
}

/// As many as the surge allows, those in the most danger first.
fn next_to_replace(wish: &Wish<'_>, to: u32) -> Vec<String> {
    let mut pods = Vec::from_iter(wish.pods.iter().filter(|pod| pod.is_due_to_move(wish.now.wall)));
    pods.sort_by_key(|pod| (pod.site.fate(), &pod.object.node, &pod.object.name));
    let room = bounds(wish.spec).max.saturating_add(max_surge(wish.spec)) - to;
    pods.into_iter().take(room as usize).map(|pod| pod.object.name.clone()).collect()
}

impl Observed<'_> {
    /// A pod that was placed in spite of the sign may only land there again. And since
    /// cluster-autoscaler may warn of whichever node a pod moves to, a young one stays for that.
    pub(super) fn is_due_to_move(&self, now: i64) -> bool {
        let Some(node) = self.site.node.as_ref().filter(|_| self.serves()) else { return false };
        let is_due = match node.fate {
            Fate::Going => true,
            Fate::Unneeded => {
                seconds(now - node.fate_since) >= EARLY_WARNING_LASTS
                    && seconds(now - self.object.created) >= tuning().long_memory
            }
            Fate::Staying => false,
        };
        is_due && self.object.placed <= node.fate_since
    }

    fn serves(&self) -> bool {
        self.object.ready && self.state.serves()
    }
}

impl Plan {
    pub fn replaces(&self) -> bool {
        self.shown.reason == PlanReason::Replace
    }

    fn gives_way_to_a_replacement(&self) -> bool {
        self.shown.reason == PlanReason::Spare && self.shown.phase < Phase::Write
    }

    /// Fails with the reason why it is given up.
    fn surge_is_over(&mut self, wish: &Wish<'_>) -> Result<bool, Hindrance> {
        if self.shown.from == self.shown.to || (self.is_relieved(wish)? && wish.sees_all_pods()) {
            return Ok(true);
        }
        let lacks_room = wish.pods.iter().any(Observed::is_unplaced);
        let serving = wish.pods.iter().filter(|pod| pod.serves()).count();
        if self.age(wish.now) < self.patience(wish, lacks_room) {
            Ok(false)
        } else if lacks_room {
            Err(Hindrance::NoRoom)
        } else if serving < self.shown.from as usize {
            Err(Hindrance::NoReplacements)
        } else {
            Err(Hindrance::NotEvicted)
        }
    }

    /// Whether the surge would take the pods that it is for, and leave enough that serve. A
    /// StatefulSet would lose the new pods, so there that is only after the evictions.
    fn is_relieved(&self, wish: &Wish<'_>) -> Result<bool, Hindrance> {
        let leaving = leaving::choose(&Wish { to: self.shown.to, ..*wish }, &[])?;
        let serving = wish.pods.iter().filter(|pod| pod.serves());
        let (going, staying): (Vec<_>, Vec<_>) =
            serving.partition(|pod| leaving.contains(&pod.object.name));
        let moved = going.iter().filter(|pod| pod.is_due_to_move(wish.now.wall)).count();
        Ok(moved >= self.pods.len()
            && (staying.len() >= self.shown.to as usize || going.is_empty()))
    }

    fn patience(&self, wish: &Wish<'_>, lacks_room: bool) -> f64 {
        let is_early = self.own(wish).map(|pod| pod.site.fate()).min() == Some(Fate::Unneeded);
        if is_early && lacks_room {
            // A node that was started for such a move would only make another one unneeded.
            tuning().lasting
        } else if wish.pods.iter().any(|pod| pod.state == State::Coming && !pod.is_unplaced()) {
            // The ledger gives it up in time.
            f64::INFINITY
        } else {
            wish.timeout().max(wish.new_node_start.unwrap_or(0.0))
        }
    }
}
