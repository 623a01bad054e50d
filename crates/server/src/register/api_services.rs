//! Registers the server's APIServices, and takes a group only from the adapter that it forwards to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use gpuscale_api::group::ApiGroup;
use gpuscale_mirror::Writers;
use k8s_openapi::ByteString;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::handover::{self, Guarded, Overwrites};
use crate::adapter::Adapter;
use crate::service::{Service, is_of_group, taken};
use crate::state::State;
use crate::watch::mirror;

const RETRY: Duration = Duration::from_secs(5);
/// How long a CA stays in the bundle after the last change. Kubelets take a minute or two to update
/// mounted files.
const OLD_AUTHORITY_GRACE: Duration = Duration::from_secs(600);

/// The groups' APIServices by name, each with the time when its CA bundle was first seen as it is.
type Existing = BTreeMap<String, (APIService, Instant)>;

pub fn start(
    client: &Client,
    state: &Arc<State>,
    service: Service,
    enabled: &[ApiGroup],
    authority: watch::Receiver<String>,
    adapter: Option<Arc<Adapter>>,
    tasks: &mut JoinSet<()>,
) {
    let (changes, existing) = watch::channel(Existing::new());
    let mirror =
        mirror::awaited(Api::all(client.clone()), Writers::Administrators, &state.readiness);
    tasks.spawn(mirror.run(move |_: &str, name: &str, object: Option<APIService>| {
        changes.send_if_modified(|existing| {
            match object.filter(|it| ApiGroup::ALL.iter().any(|group| is_of_group(*group, it))) {
                Some(new) => {
                    let same = existing.get(name).filter(|(old, _)| bundle(old) == bundle(&new));
                    existing.insert(
                        name.to_owned(),
                        (new, same.map_or_else(Instant::now, |(_, since)| *since)),
                    );
                    true
                }
                None => existing.remove(name).is_some(),
            }
        });
    }));
    for group in ApiGroup::ALL {
        let (client, service, enabled) =
            (client.clone(), service.clone(), enabled.contains(&group));
        let registrar = Registrar {
            client,
            state: state.clone(),
            service,
            group,
            enabled,
            adapter: adapter.clone(),
            overwrites: Overwrites::default(),
            said: String::new(),
        };
        tasks.spawn(registrar.run(existing.clone(), authority.clone()));
    }
}

struct Registrar {
    client: Client,
    state: Arc<State>,
    service: Service,
    group: ApiGroup,
    enabled: bool,
    adapter: Option<Arc<Adapter>>,
    overwrites: Overwrites,
    /// The last warning, so that it is not repeated.
    said: String,
}

impl Registrar {
    async fn run(
        mut self,
        mut existing: watch::Receiver<Existing>,
        mut authority: watch::Receiver<String>,
    ) {
        loop {
            // An APIService with nothing behind it blocks namespace deletion, so only a ready
            // replica makes one.
            self.state.readiness.wait_until_ready().await;
            let (now, pem) =
                (existing.borrow_and_update().clone(), authority.borrow_and_update().clone());
            let warning = match self.reconcile(&now, &pem).await {
                Ok(warning) => warning,
                // The other replica was faster, and its change is on the way.
                Err(error) if is_conflict(&error) => String::new(),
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

    /// Gives a warning, or "".
    async fn reconcile(&mut self, existing: &Existing, authority: &str) -> anyhow::Result<String> {
        let api = Api::<APIService>::all(self.client.clone());
        let (ours, others): (Vec<_>, Vec<_>) = (existing.values())
            .map(|(it, _)| it)
            .filter(|it| is_of_group(self.group, it))
            .partition(|it| self.service.backs(it));
        for other in &others {
            self.disown(&api, other).await?;
        }
        let has_all_others = |adapter: &&Arc<Adapter>| {
            !others.is_empty()
                && others.iter().all(|it| adapter.service().backs(it) && !handover::is_guarded(it))
        };
        if let Some(adapter) = self.adapter.as_ref().filter(has_all_others).filter(|_| self.enabled)
        {
            return self.take_over(&api, adapter, &others, authority).await;
        }
        if !self.enabled || !others.is_empty() {
            // Even one version of ours would capture every HPA, if it has the higher priority.
            for own in ours {
                let_go(&api, own).await?;
            }
            let other = others.first().filter(|_| self.enabled);
            let warning = |other: &&APIService| match handover::is_guarded(other) {
                true => handover::why_guarded(self.group, other),
                false => taken(self.group, other),
            };
            return Ok(other.map(warning).unwrap_or_default());
        }
        for own in ours.iter().filter(|it| handover::was_taken(it)) {
            if self.overwrites.go_on(own, &bundle(own), authority) {
                handover::give_back(&api, own, Guarded::Yes).await?;
                return Ok(String::new());
            }
        }
        // An HPA that had gone over to a further version would fail once that was withdrawn.
        let is_borrowed = ours.iter().any(|it| handover::was_taken(it));
        for (version, priority) in self.group.versions().iter().zip([200, 100]) {
            let old = existing.get(&format!("{version}.{}", self.group));
            if is_borrowed && old.is_none() {
                continue;
            }
            let bundle = wanted_bundle(old, authority);
            let old = old.map(|(old, _)| old);
            if !old.is_some_and(|old| self.is_right(old, &bundle)) {
                self.register(&api, version, priority, bundle, old).await?;
            }
        }
        Ok(String::new())
    }

    /// Only once the adapter is known to answer gpuscale, or its HPAs would lose their values.
    async fn take_over(
        &self,
        api: &Api<APIService>,
        adapter: &Adapter,
        theirs: &[&APIService],
        authority: &str,
    ) -> anyhow::Result<String> {
        if handover::is_rolling(&self.state.cluster.read(), &self.service) {
            return Ok(format!("{} stays with its adapter until the rollout ends", self.group));
        }
        let mut shadowed = BTreeSet::new();
        for registration in theirs {
            let name = registration.name_any();
            let version = name.split('.').next().unwrap_or_default();
            let group_version = format!("{}/{version}", self.group);
            if let Err(why) = adapter.list(&group_version).await {
                return Ok(format!("{} stays with its adapter, because {why}", self.group));
            }
            for resource in adapter.resources(&group_version) {
                let metric = resource.name.rsplit('/').next().unwrap_or_default();
                shadowed.extend(self.state.names.knows(metric).then(|| metric.to_owned()));
            }
        }
        for registration in theirs {
            handover::take(api, registration, &self.service, &merge("", authority)).await?;
        }
        if shadowed.is_empty() {
            return Ok(String::new());
        }
        let names = Vec::from_iter(shadowed).join(", ");
        Ok(format!("the adapter has these names too, and gpuscale now answers them: {names}"))
    }

    fn is_right(&self, registration: &APIService, wanted_bundle: &str) -> bool {
        let port = registration.spec.as_ref().and_then(|spec| spec.service.as_ref()?.port);
        let is_owned_by =
            |owner: &String| registration.owner_references().iter().any(|it| it.name == *owner);
        bundle(registration) == wanted_bundle
            && port == Some(self.service.port.into())
            && self.service.owner.as_ref().is_none_or(is_owned_by)
    }

    async fn register(
        &self,
        api: &Api<APIService>,
        version: &str,
        priority: i32,
        bundle: String,
        old: Option<&APIService>,
    ) -> anyhow::Result<()> {
        let name = format!("{version}.{}", self.group);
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
                "caBundle": ByteString(bundle.into_bytes()),
                "insecureSkipTLSVerify": false,
            },
        });
        let mut manager = self.service.as_manager();
        if let Some(old) = old {
            // Force is safe only for the very revision that was seen to be ours.
            registration["metadata"]["resourceVersion"] = json!(old.resource_version());
            manager = manager.force();
        }
        api.patch(&name, &manager, &Patch::Apply(registration)).await?;
        tracing::info!(apiservice = name, "registered");
        Ok(())
    }

    /// An adapter that wrote over one of ours left our owner on it, so that uninstalling gpuscale
    /// would delete it.
    async fn disown(&self, api: &Api<APIService>, other: &APIService) -> anyhow::Result<()> {
        let is_ours = |it: &&OwnerReference| {
            it.kind == "ClusterRole" && Some(&it.name) == self.service.owner.as_ref()
        };
        let (ours, rest): (Vec<_>, Vec<_>) = other.owner_references().iter().partition(is_ours);
        if !ours.is_empty() {
            let version = other.resource_version();
            let patch = json!({"metadata": {"resourceVersion": version, "ownerReferences": rest}});
            api.patch(&other.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await?;
        }
        Ok(())
    }
}

async fn let_go(api: &Api<APIService>, own: &APIService) -> anyhow::Result<()> {
    let how = "to give it back to its adapter, the chart needs server.forward.to";
    if !handover::give_back(api, own, Guarded::No).await.context(how)? {
        withdraw(api, own).await?;
    }
    Ok(())
}

async fn withdraw(api: &Api<APIService>, own: &APIService) -> kube::Result<()> {
    let unchanged = Preconditions { uid: own.uid(), resource_version: own.resource_version() };
    match api.delete(&own.name_any(), &DeleteParams::default().preconditions(unchanged)).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        deleted => deleted.map(|_| tracing::info!(apiservice = own.name_any(), "withdrawn")),
    }
}

fn is_conflict(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409)
}

/// Other CAs go once the bundle has had this one, unchanged, for long enough.
fn wanted_bundle(old: Option<&(APIService, Instant)>, authority: &str) -> String {
    let Some((old, since)) = old else { return merge("", authority) };
    let merged = merge(&bundle(old), authority);
    let has_settled = since.elapsed() >= OLD_AUTHORITY_GRACE && merged == bundle(old);
    if has_settled { merge("", authority) } else { merged }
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
