//! Takes an APIService from the adapter that gpuscale forwards to, and gives it back.
//!
//! Each is one write to the object that is there, so no request finds the group missing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use gpuscale_api::group::ApiGroup;
use gpuscale_core::cluster::{Cluster, Phase, Reference};
use k8s_openapi::ByteString;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Map, Value, json};

use crate::service::{MANAGED_BY, Service, backend};

/// It holds the patch that gives the APIService back.
const WAY_BACK: &str = "gpuscale.dev/way-back";
/// With one of these, another controller would go on writing the adapter's CA over gpuscale's.
const INJECTORS: [&str; 3] = [
    "cert-manager.io/inject-ca-from",
    "certmanager.k8s.io/inject-ca-from",
    "service.beta.openshift.io/inject-cabundle",
];

/// It marks an APIService that was given back, since something went on writing its CA.
const GUARDED: &str = "gpuscale.dev/guarded";
const MOST_OVERWRITES: usize = 2;
const OVERWRITES_COUNT_FOR: Duration = Duration::from_secs(600);

#[derive(PartialEq)]
pub enum Guarded {
    Yes,
    No,
}

/// The versions of taken APIServices that have lately lacked this server's CA.
#[derive(Default)]
pub struct Overwrites {
    authority: String,
    seen: BTreeMap<(String, String), Instant>,
}

impl Overwrites {
    /// Whether the adapter's side has written its own CA again and again.
    pub fn go_on(&mut self, own: &APIService, bundle: &str, authority: &str) -> bool {
        if self.authority != authority {
            *self = Self { authority: authority.into(), ..Self::default() };
        }
        self.seen.retain(|_, at| at.elapsed() < OVERWRITES_COUNT_FOR);
        let name = own.name_any();
        if !bundle.contains(authority.trim()) {
            let version = own.resource_version().unwrap_or_default();
            self.seen.entry((name.clone(), version)).or_insert_with(Instant::now);
        }
        self.seen.keys().filter(|(seen, _)| *seen == name).count() > MOST_OVERWRITES
    }
}

/// KEDA's operator watches its APIService by name, and writes its own CA over any other.
pub fn is_guarded(theirs: &APIService) -> bool {
    let service = backend(theirs);
    theirs.annotations().contains_key(GUARDED)
        || service.rsplit('/').next().is_some_and(|name| name.starts_with("keda-"))
}

pub fn why_guarded(group: ApiGroup, theirs: &APIService) -> String {
    format!(
        "{group} stays with {}, whose operator would write its own CA over gpuscale's. Give HPAs an \
         Object or a Pods metric, or have KEDA read from gpuscale's Service. To try again with \
         another adapter than KEDA, remove the annotation {GUARDED} from APIService {}",
        backend(theirs),
        theirs.name_any(),
    )
}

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
    // An upgrade of the adapter points the APIService back at it, and may leave gpuscale's CA there.
    let bundle = spec.ca_bundle.as_ref().map(|it| String::from_utf8_lossy(&it.0));
    if !(was_taken(theirs) && bundle.is_some_and(|it| it.contains(authority.trim()))) {
        annotations.insert(WAY_BACK.into(), way_back.to_string().into());
    }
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

/// Says whether it was an adapter's.
pub async fn give_back(
    api: &Api<APIService>,
    ours: &APIService,
    guarded: Guarded,
) -> kube::Result<bool> {
    let stored = ours.annotations().get(WAY_BACK).and_then(|it| serde_json::from_str(it).ok());
    let is_sound =
        |patch: &Value| patch.pointer("/metadata/annotations").is_some_and(Value::is_object);
    let Some(mut patch) = stored.filter(is_sound) else { return Ok(false) };
    patch["metadata"]["annotations"][WAY_BACK] = Value::Null;
    if guarded == Guarded::Yes {
        patch["metadata"]["annotations"][GUARDED] = "true".into();
    }
    write(api, ours, patch).await?;
    tracing::info!(apiservice = ours.name_any(), "given back");
    Ok(true)
}

/// Whether the pods behind the server's own Service are of several templates, as in a rolling
/// update. Some of them may then not forward. One that is terminating still answers, and this
/// one may still show as Pending.
pub fn is_rolling(cluster: &Cluster, own: &Service) -> bool {
    let service = Reference::new("Service", &own.name);
    let pods = cluster.namespace(&own.namespace).pods_of(&service);
    let answering = pods.iter().filter(|pod| pod.phase != Phase::Finished && !pod.node_lost);
    BTreeSet::from_iter(answering.map(|pod| pod.template())).len() > 1
}

/// Only to the very revision that was seen.
async fn write(api: &Api<APIService>, seen: &APIService, mut patch: Value) -> kube::Result<()> {
    patch["metadata"]["resourceVersion"] = json!(seen.resource_version());
    api.patch(&seen.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
}
