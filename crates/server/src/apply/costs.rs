//! Writes pods' deletion costs, and keeps those of HPAs' targets in order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use gpuscale_control::{CostChange, HpaRanker};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::election::Term;
use crate::state::{self, State};
use crate::watch::DELETION_COST;

const PERIOD: Duration = Duration::from_secs(2);
/// What one namespace's writes may take of a round, so that a large one or a slow webhook holds up no
/// other for long. The rest follow later.
const TURN: Duration = Duration::from_secs(3);
const NAMESPACES_AT_ONCE: usize = 8;
const WRITES_AT_ONCE: usize = 4;

/// Whenever this replica leads.
pub async fn keep_for_hpas(client: Client, state: Arc<State>, term: Term) {
    let began = Instant::now();
    let mut ranker = HpaRanker::default();
    loop {
        sleep(PERIOD).await;
        if !term.lasts() || state.cluster.read().is_stale(state::now()) {
            continue;
        }
        let now = began.elapsed().as_secs_f64();
        let mut targets = Vec::new();
        let mut writes = BTreeMap::new();
        let look = state.view_each(None, |view, namespace| {
            let (found, removals) = ranker.look(now, view, namespace);
            targets.extend(found);
            writes.insert(namespace.to_owned(), removals);
        });
        look.await;
        for target in targets {
            writes.entry(target.namespace.clone()).or_default().extend(ranker.rank(now, target));
            tokio::task::consume_budget().await;
        }
        ranker.forget_old_targets(now);
        let turns = stream::iter(writes).for_each_concurrent(NAMESPACES_AT_ONCE, async |it| {
            let (namespace, changes) = it;
            let _ = timeout(TURN, write(&client, &namespace, changes, &term)).await;
        });
        turns.await;
    }
}

/// Stops at the first that is refused. Whoever asked for them will ask again.
pub async fn write(client: &Client, namespace: &str, changes: Vec<CostChange>, term: &Term) {
    let changes = stream::iter(changes).take_while(|_| std::future::ready(term.lasts())).map(Ok);
    let written =
        changes.try_for_each_concurrent(WRITES_AT_ONCE, |it| patch(client, namespace, it));
    if let Err(error) = written.await {
        tracing::warn!(namespace, %error, "cannot set a pod's deletion cost");
    }
}

/// A pod that has changed or gone meanwhile is no failure.
async fn patch(client: &Client, namespace: &str, change: CostChange) -> kube::Result<()> {
    let CostChange { pod, version, cost } = change;
    let api = Api::<Pod>::namespaced(client.clone(), namespace);
    let mut metadata = json!({"annotations": {DELETION_COST: cost.map(|it| it.to_string())}});
    if version > 0 {
        metadata["resourceVersion"] = version.to_string().into();
    }
    let patch = Patch::Merge(json!({"metadata": metadata}));
    match api.patch_metadata(&pod, &PatchParams::default(), &patch).await {
        Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => Ok(()),
        outcome => outcome.map(drop),
    }
}
