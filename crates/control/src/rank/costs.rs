//! The deletion costs that gpuscale writes. Any other is someone else's, and is never changed.

use std::ops::Range;

use gpuscale_core::cluster::Pod;

use crate::output::CostChange;

/// Of the pods that a plan removes.
pub const OF_A_PLAN: i32 = -7331;
/// Ranks are spaced out in one of these, so that a pod can move without its neighbours.
const LOW_RANKS: Range<i32> = -743_100_000..-733_100_000;
const HIGH_RANKS: Range<i32> = 733_100_000..743_100_000;

pub fn is_a_rank(cost: i32) -> bool {
    LOW_RANKS.contains(&cost) || HIGH_RANKS.contains(&cost)
}

pub fn anothers(pod: &Pod) -> Option<i32> {
    pod.deletion_cost.filter(|cost| *cost != OF_A_PLAN && !is_a_rank(*cost))
}

/// `None` if there is nothing to write.
pub fn change(pod: &Pod, cost: Option<i32>) -> Option<CostChange> {
    (anothers(pod).is_none() && cost != pod.deletion_cost).then(|| CostChange {
        pod: pod.name.clone(),
        version: pod.version,
        cost,
    })
}

/// Ranks that leave the pods of others' costs where those have put them: first, or last. `None` if
/// there are both.
pub fn ranks_beside<'a>(pods: impl Iterator<Item = &'a Pod> + Clone) -> Option<Range<i32>> {
    let mut others = pods.filter_map(anothers);
    match (others.clone().any(|cost| cost < 0), others.any(|cost| cost >= 0)) {
        (false, _) => Some(LOW_RANKS),
        (true, false) => Some(HIGH_RANKS),
        (true, true) => None,
    }
}

/// The fewest writes after which the pods' costs rise in this order.
pub fn changes_to_rank(order: &[&Pod], ranks: &Range<i32>) -> Vec<CostChange> {
    let present = order.iter().map(|pod| pod.deletion_cost.filter(|cost| ranks.contains(cost)));
    let kept = longest_rise(&Vec::from_iter(present));
    let costs = fill_gaps(&kept, ranks).or_else(|| fill_gaps(&vec![None; order.len()], ranks));
    let ranked = order.iter().zip(costs.into_iter().flatten());
    ranked.filter_map(|(pod, cost)| change(pod, Some(cost))).collect()
}

/// The most costs that are in rising order already, each in its place.
fn longest_rise(costs: &[Option<i32>]) -> Vec<Option<i32>> {
    // For each length, where the rise of that length ends that ends lowest.
    let mut ends: Vec<usize> = Vec::new();
    let mut before = vec![None; costs.len()];
    for position in (0..costs.len()).filter(|position| costs[*position].is_some()) {
        let length = ends.partition_point(|end| costs[*end] < costs[position]);
        before[position] = ends[..length].last().copied();
        match ends.get_mut(length) {
            Some(end) => *end = position,
            None => ends.push(position),
        }
    }
    let mut kept = vec![None; costs.len()];
    for position in std::iter::successors(ends.last().copied(), |position| before[*position]) {
        kept[position] = costs[position];
    }
    kept
}

/// Evenly. `None` if a gap is too narrow.
fn fill_gaps(kept: &[Option<i32>], ranks: &Range<i32>) -> Option<Vec<i32>> {
    let mut costs = Vec::with_capacity(kept.len());
    for run in kept.split_inclusive(Option::is_some) {
        let low = costs.last().copied().unwrap_or(ranks.start - 1);
        let high = run.last().copied().flatten();
        let missing = (run.len() - usize::from(high.is_some())) as i32;
        let step = (high.unwrap_or(ranks.end) - low) / (missing + 1);
        if step == 0 {
            return None;
        }
        costs.extend((1..=missing).map(|steps| low + steps * step).chain(high));
    }
    Some(costs)
}
