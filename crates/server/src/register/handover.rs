//! Takes an APIService from the adapter that gpuscale forwards to, and gives it back.
//!
//! Each is one write to the object that is there, so no request finds the group missing.

use k8s_openapi::ByteString;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Map, Value, json};

use crate::service::{MANAGED_BY, Service};

/// It holds the patch that gives the APIService back.
const WAY_BACK: &str = "gpuscale.dev/way-back";
/// With one of these, another controller would go on writing the adapter's CA over gpuscale's.
const INJECTORS: [&str; 3] = [
    "cert-manager.io/inject-ca-from",
    "certmanager.k8s.io/inject-ca-from",
    "service.beta.openshift.io/inject-cabundle",
];

pub fn was_taken(registration: &APIService) -> bool {
    registration.annotations().contains_key(WAY_BACK)
}

pub async fn take(
    api: &Api<APIService>,
    theirs: &APIService,
    own: &Service,
    authority: &str,
) -> kube::Result<()> {
    let spec = theirs.spec.clone().unwrap_or_default();
    let injectors = |value: &dyn Fn(&str) -> Value| {
        Map::from_iter(INJECTORS.map(|key| (key.to_owned(), value(key))))
    };
    let way_back = json!({
        "metadata": {
            "annotations": injectors(&|key| json!(theirs.annotations().get(key))),
            "labels": {MANAGED_BY.0: theirs.labels().get(MANAGED_BY.0)},
        },
        "spec": {
            "service": spec.service,
            "caBundle": spec.ca_bundle,
            "insecureSkipTLSVerify": spec.insecure_skip_tls_verify,
        },
    });
    let mut annotations = injectors(&|_| Value::Null);
    annotations.insert(WAY_BACK.into(), way_back.to_string().into());
    let patch = json!({
        "metadata": {"annotations": annotations},
        "spec": {
            "service": {"namespace": own.namespace, "name": own.name, "port": own.port},
            "caBundle": ByteString(authority.into()),
            "insecureSkipTLSVerify": null,
        },
    });
    write(api, theirs, patch).await?;
    tracing::info!(apiservice = theirs.name_any(), "taken over");
    Ok(())
}

/// Says whether it was this adapter's.
pub async fn give_back(
    api: &Api<APIService>,
    ours: &APIService,
    adapter: &Service,
) -> kube::Result<bool> {
    let is_its = |patch: &Value| {
        let service = &patch["spec"]["service"];
        service["namespace"] == adapter.namespace
            && service["name"] == adapter.name
            && patch["metadata"]["annotations"].is_object()
    };
    let stored = ours.annotations().get(WAY_BACK).and_then(|it| serde_json::from_str(it).ok());
    let Some(mut patch) = stored.filter(is_its) else { return Ok(false) };
    patch["metadata"]["annotations"][WAY_BACK] = Value::Null;
    write(api, ours, patch).await?;
    tracing::info!(apiservice = ours.name_any(), "given back");
    Ok(true)
}

/// Only to the very revision that was seen.
async fn write(api: &Api<APIService>, seen: &APIService, mut patch: Value) -> kube::Result<()> {
    patch["metadata"]["resourceVersion"] = json!(seen.resource_version());
    api.patch(&seen.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
}
