//! Registers the server's APIServices, and never takes a group that another adapter has.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::ByteString;
use k8s_openapi::api::rbac::v1::ClusterRole;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::api::ApiGroup;
use crate::state::{Readiness, State};
use crate::watch::mirror;

const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "gpuscale");
const RETRY: Duration = Duration::from_secs(5);
/// How long a CA stays in the bundle after the last change. Kubelets take a minute or two to update
/// mounted files.
const OLD_AUTHORITY_GRACE: Duration = Duration::from_secs(600);

/// The Service in front of the server's replicas.
#[derive(Clone, Debug)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    pub port: u16,
    /// The ClusterRole whose deletion takes along all that the server has created.
    pub owner: Option<String>,
}

impl Service {
    pub(crate) async fn metadata(&self, client: &Client, name: &str) -> anyhow::Result<Value> {
        let mut metadata = json!({"name": name, "labels": {MANAGED_BY.0: MANAGED_BY.1}});
        if let Some(owner) = &self.owner {
            let uid = Api::<ClusterRole>::all(client.clone()).get(owner).await?.uid();
            metadata["ownerReferences"] = json!([{"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "name": owner, "uid": uid}]);
        }
        Ok(metadata)
    }

    pub(crate) fn is_managed(labels: &BTreeMap<String, String>) -> bool {
        labels.get(MANAGED_BY.0).is_some_and(|manager| manager == MANAGED_BY.1)
    }

    /// Each installation is a field manager of its own, so an apply that is not forced cannot
    /// overwrite another's.
    pub(crate) fn as_manager(&self) -> PatchParams {
        PatchParams::apply(&format!("gpuscale/{}/{}", self.namespace, self.name))
    }

    pub fn backs(&self, registration: &APIService) -> bool {
        backend(registration) == format!("{}/{}", self.namespace, self.name)
    }
}

/// The Service that an APIService leads to, as `NAMESPACE/NAME`.
pub fn backend(registration: &APIService) -> String {
    match registration.spec.as_ref().and_then(|spec| spec.service.as_ref()) {
        Some(it) => {
            format!(
                "{}/{}",
                it.namespace.as_deref().unwrap_or_default(),
                it.name.as_deref().unwrap_or_default()
            )
        }
        None => "the API server itself".into(),
    }
}

/// What to tell the administrator when this APIService is another adapter's.
pub fn taken(group: ApiGroup, other: &APIService) -> String {
    format!(
        "{} belongs to {} (APIService {}), so gpuscale leaves it alone and its clients still use that adapter. To \
         switch, uninstall it or delete its APIServices, and gpuscale registers by itself. To keep it, set the chart's \
         apis.{3}Metrics=false (--{3}-metrics=false)",
        group.name(),
        backend(other),
        other.name_any(),
        group.switch(),
    )
}

pub fn is_of_group(group: ApiGroup, registration: &APIService) -> bool {
    registration.spec.as_ref().is_some_and(|spec| spec.group.as_deref() == Some(group.name()))
}

/// The groups' APIServices by name, each with the time when its CA bundle was first seen as it is.
type Existing = BTreeMap<String, (APIService, Instant)>;

pub fn start(
    client: &Client,
    state: &Arc<State>,
    service: Service,
    enabled: &[ApiGroup],
    authority: watch::Receiver<String>,
    tasks: &mut JoinSet<()>,
) {
    let (changes, existing) = watch::channel(Existing::new());
    tasks.spawn(mirror(
        Api::all(client.clone()),
        Config::default(),
        &state.readiness,
        move |_, name, object| {
            changes.send_if_modified(|existing| {
                match object.filter(|it| ApiGroup::ALL.iter().any(|group| is_of_group(*group, it)))
                {
                    Some(new) => {
                        let same =
                            existing.get(name).filter(|(old, _)| bundle(old) == bundle(&new));
                        existing.insert(
                            name.to_owned(),
                            (new, same.map_or_else(Instant::now, |(_, since)| *since)),
                        );
                        true
                    }
                    None => existing.remove(name).is_some(),
                }
            });
        },
    ));
    for group in ApiGroup::ALL {
        let (client, service, enabled) =
            (client.clone(), service.clone(), enabled.contains(&group));
        let registrar = Registrar { client, service, group, enabled, said: String::new() };
        tasks.spawn(registrar.run(state.readiness.clone(), existing.clone(), authority.clone()));
    }
}

struct Registrar {
    client: Client,
    service: Service,
    group: ApiGroup,
    enabled: bool,
    /// The last warning, so that it is not repeated.
    said: String,
}

impl Registrar {
    async fn run(
        mut self,
        readiness: Readiness,
        mut existing: watch::Receiver<Existing>,
        mut authority: watch::Receiver<String>,
    ) {
        loop {
            // An APIService with nothing behind it blocks namespace deletion, so only a ready
            // replica makes one.
            readiness.wait_until(|reasons| reasons.is_empty()).await;
            let (now, pem) =
                (existing.borrow_and_update().clone(), authority.borrow_and_update().clone());
            let warning = match self.reconcile(&now, &pem).await {
                Ok(warning) => warning,
                // The other replica was faster, and its change is on the way.
                Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409) => {
                    String::new()
                }
                Err(error) => format!("cannot register {}: {error:#}", self.group.name()),
            };
            if warning != self.said && !warning.is_empty() {
                tracing::warn!("{warning}");
            }
            self.said = warning;
            // Should something else undo each change, this keeps the two from flooding the API
            // server.
            tokio::time::sleep(Duration::from_millis(200)).await;
            tokio::select! {
                Ok(()) = existing.changed() => {}
                Ok(()) = authority.changed() => {}
                () = tokio::time::sleep(RETRY) => {}
            }
        }
    }

    async fn reconcile(&self, existing: &Existing, authority: &str) -> anyhow::Result<String> {
        let api = Api::<APIService>::all(self.client.clone());
        let (ours, others): (Vec<_>, Vec<_>) = existing
            .values()
            .map(|(it, _)| it)
            .filter(|it| is_of_group(self.group, it))
            .partition(|it| self.service.backs(it));
        for other in &others {
            self.disown(&api, other).await?;
        }
        if !self.enabled || !others.is_empty() {
            // Even one version of ours would capture every HPA, if it has the higher priority.
            for own in ours {
                let unchanged =
                    Preconditions { uid: own.uid(), resource_version: own.resource_version() };
                match api
                    .delete(&own.name_any(), &DeleteParams::default().preconditions(unchanged))
                    .await
                {
                    Err(kube::Error::Api(status)) if status.code == 404 => {}
                    deleted => {
                        deleted.map(|_| tracing::info!(apiservice = own.name_any(), "withdrawn"))?
                    }
                }
            }
            return Ok(others
                .first()
                .filter(|_| self.enabled)
                .map(|other| taken(self.group, other))
                .unwrap_or_default());
        }
        for (version, priority) in self.group.versions().iter().zip([200, 100]) {
            let name = format!("{version}.{}", self.group.name());
            let old = existing.get(&name);
            let kept = old.filter(|(it, since)| {
                since.elapsed() < OLD_AUTHORITY_GRACE || merge(&bundle(it), authority) != bundle(it)
            });
            let wanted = merge(&kept.map(|(it, _)| bundle(it)).unwrap_or_default(), authority);
            let is_right = |it: &APIService| {
                let port = it.spec.as_ref().and_then(|spec| spec.service.as_ref()?.port);
                let owned =
                    self.service.owner.as_ref().is_none_or(|owner| {
                        it.owner_references().iter().any(|it| it.name == *owner)
                    });
                bundle(it) == wanted && port == Some(self.service.port.into()) && owned
            };
            if old.is_some_and(|(it, _)| is_right(it)) {
                continue;
            }
            let Service { namespace, name: service, port, .. } = &self.service;
            let mut registration = json!({
                "apiVersion": "apiregistration.k8s.io/v1",
                "kind": "APIService",
                "metadata": self.service.metadata(&self.client, &name).await?,
                "spec": {
                    "group": self.group.name(),
                    "version": version,
                    "groupPriorityMinimum": 100,
                    "versionPriority": priority,
                    "service": {"namespace": namespace, "name": service, "port": port},
                    "caBundle": ByteString(wanted.into_bytes()),
                    "insecureSkipTLSVerify": false,
                },
            });
            let mut manager = self.service.as_manager();
            if let Some((old, _)) = old {
                // Force is safe only for the very revision that was seen to be ours.
                registration["metadata"]["resourceVersion"] = json!(old.resource_version());
                manager = manager.force();
            }
            api.patch(&name, &manager, &Patch::Apply(registration)).await?;
            tracing::info!(apiservice = name, "registered");
        }
        Ok(String::new())
    }

    /// An adapter that wrote over one of ours left our owner on it, so that uninstalling gpuscale
    /// would delete it.
    async fn disown(&self, api: &Api<APIService>, other: &APIService) -> anyhow::Result<()> {
        let is_ours = |it: &&OwnerReference| {
            it.kind == "ClusterRole" && Some(&it.name) == self.service.owner.as_ref()
        };
        let (ours, rest): (Vec<_>, Vec<_>) = other.owner_references().iter().partition(is_ours);
        if !ours.is_empty() {
            let patch = json!({"metadata": {"resourceVersion": other.resource_version(), "ownerReferences": rest}});
            api.patch(&other.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await?;
        }
        Ok(())
    }
}

fn bundle(registration: &APIService) -> String {
    let bytes = registration.spec.as_ref().and_then(|spec| spec.ca_bundle.as_ref());
    bytes.map(|bytes| String::from_utf8_lossy(&bytes.0).into_owned()).unwrap_or_default()
}

/// Replicas learn of a new CA at different times, so each adds its own to the bundle and leaves the
/// others.
fn merge(bundle: &str, authority: &str) -> String {
    let authority = authority.trim();
    if bundle.contains(authority) { bundle.to_owned() } else { format!("{authority}\n{bundle}") }
}
