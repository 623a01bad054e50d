//! Has a shrinking Deployment lose its least busy pods.

use std::time::Duration;

use gpuscale_policy::State;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

use super::observe::Observation;
use crate::objects::DELETION_COST;

/// The one cost that gpuscale writes. Any other is a user's.
const OURS: i32 = -7331;

/// The pods to mark, and those that have a mark from before and must lose it.
pub fn choose(observation: &Observation<'_>, remaining: usize) -> Vec<(String, bool)> {
    let mut candidates = Vec::new();
    // Pods that are not Ready go first in any case, and so should those that a user has put first.
    let mut leaving = observation.pods.len().saturating_sub(remaining);
    for (seen, pod) in &observation.pods {
        match (pod.deletion_cost.filter(|cost| *cost != OURS), seen.state) {
            (cost, _) if !pod.ready || cost.is_some_and(|cost| cost < 0) => {
                leaving = leaving.saturating_sub(1)
            }
            (None, State::Serving { reading: Some(reading), .. }) => {
                candidates.push((reading.value, &pod.name))
            }
            _ => {}
        }
    }
    candidates.sort_by(|a, b| a.0.total_cmp(&b.0));
    candidates.truncate(leaving);
    let pods = observation
        .pods
        .iter()
        .map(|(_, pod)| (pod, candidates.iter().any(|(_, name)| **name == pod.name)));
    let changed = pods.filter(|(pod, chosen)| *chosen != (pod.deletion_cost == Some(OURS)));
    changed.map(|(pod, chosen)| (pod.name.clone(), chosen)).collect()
}

/// The choice of pod is best effort, so a failure here does not hold up the scaling.
pub async fn mark(client: &Client, namespace: &str, pods: &[(String, bool)]) {
    let api = Api::<Pod>::namespaced(client.clone(), namespace);
    for (name, chosen) in pods {
        let patch =
            json!({"metadata": {"annotations": {DELETION_COST: chosen.then(|| OURS.to_string())}}});
        if let Err(error) = api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await {
            tracing::warn!(namespace, pod = name, %error, "cannot set the deletion cost");
        }
    }
    if !pods.is_empty() {
        // For the ReplicaSet controller's cache, which nothing else can wait for.
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
