//! Which pods go when a workload shrinks. Its own controller chooses them, by their deletion costs
//! among other things.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeSet;

use gpuscale_core::cluster::{Phase, Pod};
use gpuscale_fleet::{Loss, State, tuning};

use super::{Hindrance, Wish};
use crate::input::Snapshot;
use crate::observe::Observed;
use crate::output::CostChange;
use crate::rank::{self, Candidate, Urgency, costs};

/// The pods that would go once the first in rank had a plan's cost. `emptying` are closed already.
pub fn choose(wish: &Wish<'_>, emptying: &[String]) -> Result<Vec<String>, Hindrance> {
    if !wish.may_set_costs {
        return leaving(wish, |pod| pod.deletion_cost, wish.to);
    }
    let candidates = wish.pods.iter().map(|pod| candidate(wish, pod, emptying));
    let going =
        rank::order(candidates.collect()).take(wish.pods.len().saturating_sub(wish.to as usize));
    let chosen = BTreeSet::from_iter(going.map(|it| &it.pod.name));
    // Among the pods that are not Ready, the ReplicaSet's own order is the best.
    let is_marked = |pod: &Pod| !pod.ready || chosen.contains(&pod.name);
    let cost = |pod: &Pod| costs::anothers(pod).or(is_marked(pod).then_some(costs::OF_A_PLAN));
    leaving(wish, cost, wish.to)
}

/// Those of which any one could be made to go, the soonest empty first.
pub fn removable(wish: &Wish<'_>, emptying: &[String]) -> Vec<String> {
    let one_less = wish.target.replicas.due.saturating_sub(1);
    let Ok(next) = leaving(wish, |pod| pod.deletion_cost, one_less) else { return Vec::new() };
    let can_be_chosen = |pod: &Pod| pod.ready && is_controlled_by(pod, "ReplicaSet");
    if wish.may_set_costs && wish.pods.iter().all(|pod| can_be_chosen(pod.object)) {
        let free = wish.pods.iter().filter(|pod| costs::anothers(pod.object).is_none());
        let mut free = Vec::from_iter(free.map(|pod| candidate(wish, pod, emptying)));
        free.sort_by_key(|it| (!it.urgency.is_emptying, it.load.unwrap_or(0.0) as u64));
        return free.iter().map(|it| it.pod.name.clone()).collect();
    }
    if next.len() == 1 { next } else { Vec::new() }
}

fn candidate<'a>(wish: &Wish<'_>, pod: &Observed<'a>, emptying: &[String]) -> Candidate<'a> {
    let urgency = Urgency {
        is_replaced: wish.replaces(pod) || wish.gives_up(pod),
        is_emptying: emptying.contains(&pod.object.name),
        is_hung: pod.state == State::Lost(Loss::Hung),
    };
    let gateway = wish.target.gateway.as_ref();
    let at_gateway = gateway.map(|gateway| gateway.in_flight_at(&pod.object.name));
    Candidate {
        pod: pod.object,
        site: pod.site,
        urgency,
        load: at_gateway.or(pod.load.as_ref().ok().map(|load| load.value)),
        is_drained: gateway.is_some() || pod.object.has_pre_stop,
    }
}

/// The pods that may go with these costs. Fails with the reason why that cannot be told.
pub fn leaving(
    wish: &Wish<'_>,
    cost: impl Fn(&Pod) -> Option<i32>,
    to: u32,
) -> Result<Vec<String>, Hindrance> {
    let pods = Vec::from_iter(wish.pods.iter().map(|pod| pod.object));
    let is_of = |kind: &str| pods.iter().all(|pod| is_controlled_by(pod, kind));
    let missing = missing_ordinals(&pods, wish.target, to);
    let leaving = if to == 0 {
        pods
    } else if is_of("StatefulSet") {
        of_stateful_set(&pods, wish.target, to)
    } else if !is_of("ReplicaSet") {
        return Err(Hindrance::UnknownKind);
    } else if pods.windows(2).any(|pair| pair[0].controller != pair[1].controller) {
        return Err(Hindrance::Rollout);
    } else {
        of_replica_set(&pods, to, wish.now.wall, cost)
    };
    Ok(leaving.iter().map(|pod| pod.name.clone()).chain(missing).collect())
}

/// Gives the chosen pods gpuscale's cost, and takes it off any other.
pub fn cost_changes<'a>(pods: impl Iterator<Item = &'a Pod>, chosen: &[String]) -> Vec<CostChange> {
    let change = |pod: &Pod| {
        let is_ours = chosen.contains(&pod.name) && is_controlled_by(pod, "ReplicaSet");
        costs::change(pod, is_ours.then_some(costs::OF_A_PLAN))
    };
    pods.filter(|pod| pod.is_alive()).filter_map(change).collect()
}

fn is_controlled_by(pod: &Pod, kind: &str) -> bool {
    pod.controller.as_ref().is_some_and(|it| it.kind == kind)
}

/// Whether a pod is among those that the replicas leave over. `has_surplus` is whether any is.
pub fn still_goes(pod: &Pod, target: &Snapshot, has_surplus: bool) -> bool {
    match is_controlled_by(pod, "StatefulSet") {
        true => position(pod, target) >= Some(target.replicas.due),
        false => has_surplus,
    }
}

/// In its StatefulSet, from 0.
fn position(pod: &Pod, target: &Snapshot) -> Option<u32> {
    pod.name.rsplit('-').next()?.parse::<u32>().ok()?.checked_sub(target.first_ordinal)
}

/// A StatefulSet loses its highest ordinals.
fn of_stateful_set<'a>(pods: &[&'a Pod], target: &Snapshot, to: u32) -> Vec<&'a Pod> {
    let mut pods = pods.to_vec();
    pods.retain(|pod| position(pod, target) >= Some(to));
    pods.sort_by_key(|pod| Reverse(position(pod, target)));
    pods.truncate(target.replicas.due.saturating_sub(to) as usize);
    pods
}

/// The names of a StatefulSet's pods that would go, and are not there now. An evicted one may be back
/// before the write.
fn missing_ordinals(pods: &[&Pod], target: &Snapshot, to: u32) -> Vec<String> {
    let owner = pods.first().filter(|pod| is_controlled_by(pod, "StatefulSet"));
    let Some((set, _)) = owner.and_then(|pod| pod.name.rsplit_once('-')) else { return Vec::new() };
    let present = BTreeSet::from_iter(pods.iter().filter_map(|pod| position(pod, target)));
    let highest = present.last().copied().unwrap_or(0).min(target.replicas.due);
    // A tenant may ask for any number of replicas, so it names no more than it has pods.
    let missing = (to..highest).filter(|position| !present.contains(position)).take(pods.len());
    missing.map(|position| format!("{set}-{}", position + target.first_ordinal)).collect()
}

/// By the ReplicaSet controller's order. Where that leaves it to chance, there are more than will go.
fn of_replica_set<'a>(
    pods: &[&'a Pod],
    to: u32,
    now: i64,
    cost: impl Fn(&Pod) -> Option<i32>,
) -> Vec<&'a Pod> {
    let standing = |pod: &&Pod| Standing {
        stage: Stage::of(pod),
        cost: cost(pod).unwrap_or(0),
        on_its_node: Reverse(pods.iter().filter(|other| other.node == pod.node).count()),
    };
    let ranked = Vec::from_iter(pods.iter().copied().zip(pods.iter().map(standing)));
    let chosen_by = now + 1000 * tuning().moment as i64;
    let surely_before = |(a, of_a): &(&Pod, Standing), (b, of_b): &(&Pod, Standing)| {
        // It may be Ready by the time of the choice, and is then only the youngest.
        let may_catch_up = of_a.stage == Stage::Running && b.ready && !a.cannot_start;
        let is_first_at = |time| of_a.cmp(of_b).then_with(|| by_age(a, b, time)).is_lt();
        match may_catch_up {
            true => (of_a.cost, of_a.on_its_node) <= (of_b.cost, of_b.on_its_node),
            false => [now, chosen_by].into_iter().all(is_first_at),
        }
    };
    let leaving = pods.len().saturating_sub(to as usize);
    let may_go = |pod: &&(&Pod, Standing)| {
        ranked.iter().filter(|other| surely_before(other, pod)).count() < leaving
    };
    ranked.iter().filter(may_go).map(|(pod, _)| *pod).collect()
}

/// The least goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Standing {
    stage: Stage,
    cost: i32,
    on_its_node: Reverse<usize>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Unscheduled,
    Scheduled,
    Running,
    Ready,
}

impl Stage {
    fn of(pod: &Pod) -> Self {
        match pod.phase {
            _ if pod.node.is_empty() => Self::Unscheduled,
            Phase::Running if pod.ready => Self::Ready,
            Phase::Running => Self::Running,
            _ => Self::Scheduled,
        }
    }
}

/// The younger goes first, where their ages in nanoseconds differ by a power of two.
fn by_age(a: &Pod, b: &Pod, now: i64) -> Ordering {
    let power = |time: i64| (now - time).saturating_mul(1_000_000).checked_ilog2();
    let compare =
        |of_a: i64, of_b: i64| power(of_a).cmp(&power(of_b)).then(a.uid_start.cmp(&b.uid_start));
    match a.ready_changed.zip(b.ready_changed).filter(|_| a.ready) {
        Some((of_a, of_b)) if of_a != of_b => compare(of_a, of_b),
        _ if a.most_restarts != b.most_restarts => b.most_restarts.cmp(&a.most_restarts),
        _ if a.created != b.created => compare(a.created, b.created),
        _ => Ordering::Equal,
    }
}
