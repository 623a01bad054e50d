//! Writes pods' deletion costs, and keeps those of HPAs' targets in order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use gpuscale_control::{CostChange, HpaRanker};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::election::Term;
use crate::state::{self, State};
use crate::watch::DELETION_COST;

const PERIOD: Duration = Duration::from_secs(2);
/// What one namespace's writes may take of a round, so that a large one or a slow webhook holds up no
/// other for long. The rest follow later.
const TURN: Duration = Duration::from_secs(3);
/// In seconds, after a refusal.
const REST: f64 = 30.0;
const NAMESPACES_AT_ONCE: usize = 8;
const WRITES_AT_ONCE: usize = 4;

/// Whenever this replica leads.
pub async fn keep_for_hpas(client: Client, state: Arc<State>, term: Term) {
    let began = Instant::now();
    // By namespace: when a write was refused there.
    let mut resting: BTreeMap<String, f64> = BTreeMap::new();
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
        resting.retain(|_, since| now - *since < REST);
        writes.retain(|namespace, changes| !changes.is_empty() && !resting.contains_key(namespace));
        let (client, term) = (&client, &term);
        let turns = stream::iter(writes).map(|(namespace, changes)| async move {
            (!write(client, &namespace, changes, term).await).then_some((namespace, now))
        });
        let refused: Vec<_> = turns.buffer_unordered(NAMESPACES_AT_ONCE).collect().await;
        resting.extend(refused.into_iter().flatten());
    }
}

/// Says whether none was refused. Whoever has asked for them will ask again.
pub async fn write(
    client: &Client,
    namespace: &str,
    changes: Vec<CostChange>,
    term: &Term,
) -> bool {
    let changes = stream::iter(changes).take_while(|_| std::future::ready(term.lasts()));
    let patches = changes.map(|change| patch(client, namespace, change));
    let outcomes: Vec<_> =
        patches.buffer_unordered(WRITES_AT_ONCE).take_until(sleep(TURN)).collect().await;
    let refusal = outcomes.into_iter().find_map(Result::err);
    refusal
        .inspect(|error| tracing::warn!(namespace, %error, "cannot set a pod's deletion cost"))
        .is_none()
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
