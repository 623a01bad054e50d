//! Writes pods' deletion costs.

use std::time::Duration;

use gpuscale_control::CostChange;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

use crate::watch::DELETION_COST;

/// For the ReplicaSet controller's cache, which nothing else can wait for. It is half of
/// `Rescale::DRAINED_FOR`, which must also cover the writes.
const PROPAGATION: Duration = Duration::from_millis(1500);

/// Makes all the changes that it can, and gives the last failure.
pub async fn write(client: &Client, namespace: &str, changes: &[CostChange]) -> Result<(), String> {
    if changes.is_empty() {
        return Ok(());
    }
    let mut outcome = Ok(());
    let api = Api::<Pod>::namespaced(client.clone(), namespace);
    for CostChange { pod, cost } in changes {
        let text = cost.map(|cost| cost.to_string());
        let patch = json!({"metadata": {"annotations": {DELETION_COST: text}}});
        if let Err(error) = api.patch(pod, &PatchParams::default(), &Patch::Merge(patch)).await {
            tracing::warn!(namespace, pod, %error, "cannot set the deletion cost");
            outcome = Err(format!("cannot set the deletion cost of pod {pod}: {error}"));
        }
    }
    tokio::time::sleep(PROPAGATION).await;
    outcome
}
