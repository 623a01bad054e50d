//! ResourceClaims, for whether each is for a GPU. They are watched once a pod has one.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use gpuscale_mirror::{Mirror, Writers};
use k8s_openapi::NamespaceResourceScope;
use kube::api::ObjectMeta;
use kube::{Api, Client, Resource};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Notify;

use crate::state::State;

const GROUP: &str = "resource.k8s.io";
const RETRY: Duration = Duration::from_secs(30);

/// Kubernetes has `v1` from 1.34 on.
#[derive(Deserialize)]
struct Claim<const IS_BETA: bool> {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

pub async fn watch(client: Client, state: Arc<State>, needed: Arc<Notify>) {
    needed.notified().await;
    loop {
        mirror_if_served::<false>(&client, &state).await;
        mirror_if_served::<true>(&client, &state).await;
        tokio::time::sleep(RETRY).await;
    }
}

async fn mirror_if_served<const IS_BETA: bool>(client: &Client, state: &Arc<State>) {
    if client.list_api_group_resources(&Claim::<IS_BETA>::api_version(&())).await.is_err() {
        return;
    }
    let state = state.clone();
    let apply = move |namespace: &str, name: &str, claim: Option<Claim<IS_BETA>>| {
        state.cluster.write().set_claim(namespace, name, claim.and_then(|it| it.gpus()));
    };
    Mirror::new(Api::all(client.clone()), Writers::Tenants, || ()).run(apply).await;
}

impl<const IS_BETA: bool> Claim<IS_BETA> {
    /// How many it has been given. `None` if it is for none, by its devices' drivers or, until it
    /// has devices, by the classes that it asks for.
    fn gpus(&self) -> Option<u32> {
        let results = items(&self.status["allocation"]["devices"]["results"]);
        if !results.is_empty() {
            let gpus = results.iter().filter(|result| is_of_gpus(&result["driver"]));
            let count = BTreeSet::from_iter(gpus.map(|result| result["device"].as_str())).len();
            return (count > 0).then_some(count as u32);
        }
        let asks_for_one = |request: &Value| {
            let forms = [request, &request["exactly"]].into_iter();
            forms
                .chain(items(&request["firstAvailable"]))
                .any(|it| is_of_gpus(&it["deviceClassName"]))
        };
        items(&self.spec["devices"]["requests"]).iter().any(asks_for_one).then_some(0)
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// As `gpu.nvidia.com`, `mig.nvidia.com`, `gpu.amd.com` and `gaudi.intel.com` are.
fn is_of_gpus(driver_or_class: &Value) -> bool {
    let first = driver_or_class.as_str().and_then(|name| name.split('.').next());
    matches!(first, Some("gpu" | "mig" | "gaudi"))
}

impl<const IS_BETA: bool> Resource for Claim<IS_BETA> {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "ResourceClaim".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        GROUP.into()
    }

    fn version((): &()) -> Cow<'_, str> {
        if IS_BETA { "v1beta1" } else { "v1" }.into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "resourceclaims".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
