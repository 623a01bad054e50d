//! Replaces the pods whose nodes are going, before they are evicted. Times are seconds.
//!
//! A surge is replicas that the policy is not shown. So the policy goes on saying what the load needs,
//! and the surge adds to that until the new pods serve. Then it adds nothing, and what is over goes as
//! any spare replica does, the old pods first. It lasts until that has been written, whatever fails
//! meanwhile, or its replicas would pass for load.

use std::collections::BTreeMap;

use gpuscale_api::autoscaler::{self as api, Phase, PlanReason, Status};
use gpuscale_core::sample::seconds;
use gpuscale_fleet::{Fate, State, tuning};

use super::{Hindrance, Wish, leaving};
use crate::observe::Observed;
use crate::spec::{max_replicas, max_surge};

/// Half of cluster-autoscaler's time. Many of its warnings are withdrawn within that.
const EARLY_WARNING_LASTS: f64 = 300.0;

#[derive(Default)]
pub struct Replacer {
    surge: Option<Surge>,
    /// By pod.
    given_up: BTreeMap<String, Failure>,
    /// A pod that is due, and why no surge can begin.
    hindered: Option<(String, Hindrance)>,
}

struct Surge {
    id: i64,
    /// The replicas without it.
    base: u32,
    /// The most that it has added.
    size: u32,
    /// Those that it is for.
    pods: Vec<String>,
    /// Whether an early warning has had a part in it.
    is_early: bool,
    /// Whether a rollout has begun during it.
    has_met_rollout: bool,
    /// When it last grew, or had a pod starting. An inherited one's is its first step.
    last_progress: Option<f64>,
}

#[derive(Clone, Copy)]
struct Failure {
    why: Hindrance,
    at: f64,
    fate: Fate,
    /// Whether no GPU was free then.
    lacked_room: bool,
}

impl Replacer {
    pub fn new(stored: Option<&Status>) -> Self {
        let stored = stored.and_then(|status| {
            let plan = status.plan.filter(|plan| plan.reason == PlanReason::Replace)?;
            let is_unwritten = status.current_replicas == plan.from.try_into().ok();
            (plan.phase < Phase::Done || is_unwritten).then_some(plan)
        });
        let surge = stored.map(|it| Surge::new(it.id, it.to, it.from.saturating_sub(it.to)));
        Self { surge, ..Self::default() }
    }

    /// As the status has it until pods are closed.
    pub fn shown(&self) -> Option<api::Plan> {
        let Surge { id, base, size, .. } = *self.surge.as_ref()?;
        let (reason, phase) = (PlanReason::Replace, Phase::Surge);
        Some(api::Plan { id, reason, phase, from: base.saturating_add(size), to: base })
    }

    /// Of these replicas, those that the surge has added.
    pub fn added(&self, replicas: u32) -> u32 {
        self.surge.as_ref().map_or(0, |it| replicas.saturating_sub(it.base).min(it.size))
    }

    /// Those that the surge is for, if so many replicas would end it.
    pub fn pods_at_end(&self, replicas: u32) -> Option<&[String]> {
        Some(&self.surge.as_ref().filter(|surge| replicas <= surge.base)?.pods)
    }

    /// A pod that has not been replaced, and why not.
    pub fn failure(&self) -> Option<(&str, Hindrance)> {
        let given_up = self.given_up.first_key_value().map(|(pod, it)| (pod.as_str(), it.why));
        given_up.or(self.hindered.as_ref().map(|(pod, why)| (pod.as_str(), *why)))
    }

    pub fn end_surge(&mut self) {
        self.surge = None;
    }

    /// The replicas to have, where the policy wishes for `wish.to`.
    pub fn replicas(&mut self, wish: &Wish<'_>) -> u32 {
        if wish.to == 0 {
            return 0;
        }
        self.forget_failures(wish);
        let replicas = wish.target.replicas.due;
        let max = max_replicas(wish.spec);
        let most = max.saturating_add(max_surge(wish.spec));
        let base = wish.to.min(max);
        let mut pods = self.to_replace(wish);
        let hindrance = pods.first().and_then(|_| hindrance_to_a_surge(wish, most - base));
        self.hindered = pods.first().cloned().zip(hindrance);
        pods.truncate((most - base) as usize);
        let wanted = base + pods.len() as u32;
        let Some(surge) = &mut self.surge else {
            let is_due = wanted > replicas.max(base) && wish.sees_all_pods() && hindrance.is_none();
            self.surge = is_due.then(|| Surge::new(wish.now.wall, base, wanted - base));
            // The write follows in the next step, so that any later leader finds the surge stored.
            return if is_due { base.max(replicas) } else { wish.to };
        };
        if wanted > surge.base + surge.pods.len() as u32 {
            surge.last_progress = None;
        }
        surge.size = surge.size.clamp(wanted - base, most - base);
        (surge.base, surge.pods) = (base, pods);
        let is_early = surge.fates(wish).any(|fate| fate == Fate::Unneeded);
        surge.is_early |= is_early;
        if wanted == base && replicas <= base {
            self.end_surge();
            return base;
        }
        let kept = replicas.clamp(base, base + surge.size);
        match surge.is_relieved(wish) {
            // It is not known yet what the new pods can do, so the policy decides on all of them.
            Ok(_) if surge.has_met_rollout => {
                self.end_surge();
                kept
            }
            Ok(true) => base,
            Ok(false) => {
                surge.hopelessness(wish).inspect(|why| self.give_up(wish, *why));
                wanted.max(kept)
            }
            // A rollout has counted on the added replicas.
            Err(_) => {
                surge.has_met_rollout = true;
                kept
            }
        }
    }

    /// Those that it has begun with, and then those in the most danger.
    fn to_replace(&self, wish: &Wish<'_>) -> Vec<String> {
        let begun_with = |pod: &Observed<'_>| self.surge.as_ref().filter(|surge| surge.is_for(pod));
        let is_due = |pod: &&Observed<'_>| match begun_with(pod) {
            Some(surge) => !surge.is_withdrawn_for(pod),
            None => {
                pod.is_due_to_move(wish.now.wall) && !self.given_up.contains_key(&pod.object.name)
            }
        };
        let mut pods = Vec::from_iter(wish.pods.iter().filter(is_due));
        pods.sort_by_key(|pod| (begun_with(pod).is_none(), pod.site.fate(), &pod.object.node));
        pods.into_iter().map(|pod| pod.object.name.clone()).collect()
    }

    /// The pods that wait their turn would fare no better. The surge ends once it can be spared.
    pub fn give_up(&mut self, wish: &Wish<'_>, why: Hindrance) {
        let names = self.to_replace(wish);
        let Some(surge) = self.surge.as_mut().filter(|surge| !surge.pods.is_empty()) else {
            return;
        };
        surge.pods.clear();
        let lacked_room = why == Hindrance::NoRoom && wish.target.room == Some(0);
        for pod in wish.pods.iter().filter(|pod| names.contains(&pod.object.name)) {
            let failure =
                Failure { why, at: wish.now.seconds(), fate: pod.site.fate(), lacked_room };
            self.given_up.insert(pod.object.name.clone(), failure);
        }
    }

    /// It tries again when that may end better.
    fn forget_failures(&mut self, wish: &Wish<'_>) {
        self.given_up.retain(|name, failure| {
            let pod = wish.pods.iter().find(|pod| pod.object.name == *name);
            let has_found_room = failure.lacked_room && wish.target.room > Some(0);
            let is_old = wish.now.seconds() - failure.at >= tuning().long_memory;
            pod.is_some_and(|pod| pod.site.fate() == failure.fate)
                && !has_found_room
                && (!is_old || failure.why == Hindrance::NotEvicted)
        });
    }
}

/// It must be able to tell which pod would go afterwards.
fn hindrance_to_a_surge(wish: &Wish<'_>, room: u32) -> Option<Hindrance> {
    leaving::choose(wish, &[]).err().or((room == 0).then_some(Hindrance::NoSurge))
}

impl Surge {
    fn new(id: i64, base: u32, size: u32) -> Self {
        Self {
            id,
            base,
            size,
            pods: Vec::new(),
            is_early: false,
            has_met_rollout: false,
            last_progress: None,
        }
    }

    /// Why it is no use waiting longer.
    fn hopelessness(&mut self, wish: &Wish<'_>) -> Option<Hindrance> {
        let now = wish.now.seconds();
        let lacks_room = wish.pods.iter().any(Observed::is_unplaced);
        // A node that was started for an early warning would only make another one unneeded.
        let is_futile = lacks_room && self.is_early && self.fates(wish).all(|it| it != Fate::Going);
        let is_starting = |pod: &Observed<'_>| pod.state == State::Coming && !pod.is_unplaced();
        self.last_progress.take_if(|_| wish.pods.iter().any(is_starting) && !is_futile);
        let patience = match is_futile {
            true => tuning().lasting,
            false => wish.timeout().max(wish.new_node_start.unwrap_or(0.0)),
        };
        let serving = wish.pods.iter().filter(|pod| pod.serves()).count();
        if now - *self.last_progress.get_or_insert(now) < patience {
            None
        } else if lacks_room {
            Some(Hindrance::NoRoom)
        } else if serving < self.base as usize + self.pods.len() {
            Some(Hindrance::NoReplacements)
        } else {
            Some(Hindrance::NotEvicted)
        }
    }

    fn is_for(&self, pod: &Observed<'_>) -> bool {
        self.pods.contains(&pod.object.name)
    }

    fn fates(&self, wish: &Wish<'_>) -> impl Iterator<Item = Fate> {
        wish.pods.iter().filter(|pod| self.is_for(pod)).map(|pod| pod.site.fate())
    }

    /// cluster-autoscaler takes its early warning back when the replacement fills the room that it had
    /// counted on. To follow that would free the room, and bring the warning again.
    fn is_withdrawn_for(&self, pod: &Observed<'_>) -> bool {
        !self.is_early && pod.site.node.as_ref().is_some_and(|node| node.fate == Fate::Staying)
    }

    /// Whether its end would take the pods that it is for, and leave enough that serve. A StatefulSet
    /// would lose the new pods, so there that is only after the evictions.
    ///
    /// Older pods that are lost go first in any case. The next surge is then for those that they spare.
    fn is_relieved(&self, wish: &Wish<'_>) -> Result<bool, Hindrance> {
        let leaving =
            leaving::choose(&Wish { to: self.base, replaced: Some(&self.pods), ..*wish }, &[])?;
        let (going, staying): (Vec<_>, Vec<_>) =
            wish.pods.iter().partition(|pod| leaving.contains(&pod.object.name));
        let own = wish.pods.iter().filter(|pod| self.is_for(pod));
        let first_sign = own.filter_map(|pod| Some(pod.site.node.as_ref()?.fate_since)).min();
        let is_old_loss = |pod: &Observed<'_>| {
            matches!(pod.state, State::Lost(_)) && Some(pod.object.created) < first_sign
        };
        let taken = going.iter().filter(|pod| self.is_for(pod) || is_old_loss(pod)).count();
        let left = staying.iter().filter(|pod| pod.serves() || is_old_loss(pod)).count();
        let is_done = taken >= self.pods.len() && left >= self.base as usize;
        Ok(wish.sees_all_pods() && (is_done || self.is_of_no_use(&going, &staying)))
    }

    /// With no pod left to replace: whether those that would go are no nearer to serving than others.
    fn is_of_no_use(&self, going: &[&Observed<'_>], staying: &[&Observed<'_>]) -> bool {
        let awaited =
            staying.iter().filter(|pod| !pod.serves()).map(|pod| pod.object.created).max();
        let is_behind = |pod: &&Observed<'_>| {
            let is_younger = Some(pod.object.created) >= awaited;
            matches!(pod.state, State::Lost(_))
                || pod.is_unplaced()
                || (is_younger && !pod.serves())
        };
        self.pods.is_empty() && staying.len() >= self.base as usize && going.iter().all(is_behind)
    }
}

impl Observed<'_> {
    /// A pod that was placed in spite of the sign may only land there again. And since
    /// cluster-autoscaler may warn of whichever node a pod moves to, a young one stays for that.
    fn is_due_to_move(&self, now: i64) -> bool {
        let Some(node) = &self.site.node else { return false };
        let is_due = match node.fate {
            Fate::Going => true,
            Fate::Unneeded => {
                seconds(now - node.fate_since) >= EARLY_WARNING_LASTS
                    && seconds(now - self.object.created) >= tuning().long_memory
            }
            Fate::Staying => false,
        };
        is_due && self.serves() && self.object.placed <= node.fate_since
    }

    fn serves(&self) -> bool {
        self.object.ready && self.state.serves()
    }
}
