//! Has a shrinking Deployment lose its least busy pods.

use gpuscale_core::cluster::Pod;
use gpuscale_policy::State;

use crate::observer::Observed;
use crate::output::CostChange;

/// The one cost that gpuscale writes. Any other is a user's.
const OURS: i32 = -7331;

/// Marks the pods that should go, and takes an earlier mark off any other.
pub fn changes(pods: &[Observed<'_>], remaining: u32) -> Vec<CostChange> {
    let leaving = pods.len().saturating_sub(remaining as usize);
    let leaving_anyway = pods.iter().filter(|pod| goes_first(pod.object)).count();
    let chosen = least_busy(pods, leaving.saturating_sub(leaving_anyway));
    let change = |pod: &Pod| {
        let is_chosen = chosen.contains(&pod.name.as_str());
        let is_marked = pod.deletion_cost == Some(OURS);
        let cost = is_chosen.then_some(OURS);
        (is_chosen != is_marked).then(|| CostChange { pod: pod.name.clone(), cost })
    };
    pods.iter().filter_map(|pod| change(pod.object)).collect()
}

fn users_cost(pod: &Pod) -> Option<i32> {
    pod.deletion_cost.filter(|cost| *cost != OURS)
}

/// Pods that are not Ready go first in any case, and so should those that a user has put first.
fn goes_first(pod: &Pod) -> bool {
    !pod.ready || users_cost(pod).is_some_and(|cost| cost < 0)
}

/// The names of up to `count` Ready pods whose load is known and whose cost no user has set.
fn least_busy<'a>(pods: &[Observed<'a>], count: usize) -> Vec<&'a str> {
    let mut candidates = Vec::new();
    for Observed { object, seen } in pods {
        let busy = match seen.state {
            State::Serving { load: Some(load), .. } => Some(load.value),
            // It is of less use than an idle one.
            State::Hung => Some(-1.0),
            _ => None,
        };
        if let Some(busy) = busy
            && object.ready
            && users_cost(object).is_none()
        {
            candidates.push((busy, object.name.as_str()));
        }
    }
    candidates.sort_by(|(a, _), (b, _)| a.total_cmp(b));
    candidates.into_iter().take(count).map(|(_, name)| name).collect()
}
