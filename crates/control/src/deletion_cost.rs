//! Has a shrinking Deployment lose its least busy pods.

use gpuscale_core::cluster::Pod;
use gpuscale_policy::State;

use crate::observer::Observed;
use crate::output::CostChange;

/// The one cost that gpuscale writes. Any other is a user's.
const OURS: i32 = -7331;

/// The names of the pods that should go, besides those that go first anyway. One with no figure of
/// how `busy` it is stays.
pub fn choose<'a>(
    pods: &[Observed<'a>],
    remaining: u32,
    busy: impl Fn(&Observed<'_>) -> Option<f64>,
) -> Vec<&'a str> {
    let leaving = pods.len().saturating_sub(remaining as usize);
    let leaving_anyway = pods.iter().filter(|pod| goes_first(pod.object)).count();
    let free = pods.iter().filter(|pod| pod.object.ready && users_cost(pod.object).is_none());
    let mut candidates =
        Vec::from_iter(free.filter_map(|pod| Some((busy(pod)?, pod.object.name.as_str()))));
    candidates.sort_by(|(a, _), (b, _)| a.total_cmp(b));
    candidates
        .into_iter()
        .take(leaving.saturating_sub(leaving_anyway))
        .map(|(_, name)| name)
        .collect()
}

/// By the autoscaler's own metric.
pub fn load(pod: &Observed<'_>) -> Option<f64> {
    match pod.seen.state {
        State::Serving { load: Some(load), .. } => Some(load.value),
        // It is of less use than an idle one.
        State::Hung => Some(-1.0),
        _ => None,
    }
}

/// Marks the chosen pods, and takes an earlier mark off any other.
pub fn changes(pods: &[Observed<'_>], chosen: &[&str]) -> Vec<CostChange> {
    let change = |pod: &Pod| {
        let cost = cost_after(pod, chosen);
        (cost != pod.deletion_cost).then(|| CostChange { pod: pod.name.clone(), cost })
    };
    pods.iter().filter_map(|pod| change(pod.object)).collect()
}

/// Once those changes are made.
pub fn cost_after(pod: &Pod, chosen: &[&str]) -> Option<i32> {
    users_cost(pod).or(chosen.contains(&pod.name.as_str()).then_some(OURS))
}

fn users_cost(pod: &Pod) -> Option<i32> {
    pod.deletion_cost.filter(|cost| *cost != OURS)
}

/// Pods that are not Ready go first in any case, and so should those that a user has put first.
fn goes_first(pod: &Pod) -> bool {
    !pod.ready || users_cost(pod).is_some_and(|cost| cost < 0)
}
