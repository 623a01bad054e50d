//! Which pods may go when a workload shrinks. Its own controller chooses them.

use std::cmp::{Ordering, Reverse};

use gpuscale_core::cluster::{Phase, Pod};

/// The write is made, and the ReplicaSet has chosen, within this many milliseconds.
const CHOICE_WITHIN: i64 = 5000;

/// A StatefulSet loses its highest ordinals.
pub fn of_stateful_set<'a>(pods: &[&'a Pod], from: u32, to: u32) -> Vec<&'a Pod> {
    let ordinal = |pod: &Pod| pod.name.rsplit('-').next()?.parse::<u32>().ok();
    let mut pods = Vec::from_iter(pods.iter().copied().filter(|pod| ordinal(pod) >= Some(to)));
    pods.sort_by_key(|pod| Reverse(ordinal(pod)));
    pods.truncate(from.saturating_sub(to) as usize);
    pods
}

/// By the ReplicaSet controller's order. Where that leaves it to chance, there are more than will go.
pub fn of_replica_set<'a>(
    pods: &[&'a Pod],
    to: u32,
    now: i64,
    cost: impl Fn(&Pod) -> Option<i32>,
) -> Vec<&'a Pod> {
    let standing = |pod: &&Pod| Standing {
        is_scheduled: !pod.node.is_empty(),
        is_running: pod.phase == Phase::Running,
        is_ready: pod.ready,
        cost: cost(pod).unwrap_or(0),
        on_its_node: Reverse(pods.iter().filter(|other| other.node == pod.node).count()),
    };
    let ranked = Vec::from_iter(pods.iter().copied().zip(pods.iter().map(standing)));
    let surely_before = |(a, of_a): &(&Pod, Standing), (b, of_b): &(&Pod, Standing)| {
        [now, now + CHOICE_WITHIN]
            .into_iter()
            .all(|time| of_a.cmp(of_b).then_with(|| by_age(a, b, time)).is_lt())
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
    is_scheduled: bool,
    is_running: bool,
    is_ready: bool,
    cost: i32,
    on_its_node: Reverse<usize>,
}

/// The younger goes first, where their ages in nanoseconds differ by a power of two.
fn by_age(a: &Pod, b: &Pod, now: i64) -> Ordering {
    let power = |time: i64| (now - time).saturating_mul(1_000_000).checked_ilog2();
    let compare =
        |of_a: i64, of_b: i64| power(of_a).cmp(&power(of_b)).then(a.uid_start.cmp(&b.uid_start));
    match a.ready_changed.zip(b.ready_changed).filter(|_| a.ready) {
        Some((of_a, of_b)) if of_a != of_b => compare(of_a, of_b),
        _ if a.restarts != b.restarts => b.restarts.cmp(&a.restarts),
        _ if a.created != b.created => compare(a.created, b.created),
        _ => Ordering::Equal,
    }
}
