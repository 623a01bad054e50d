//! Reads and writes the `/scale` of one target, of any kind.

use std::time::{Duration, Instant};

use futures::future::join_all;
use gpuscale_api::FIELD_MANAGER;
use gpuscale_api::autoscaler::TargetRef;
use gpuscale_control::{EmptyPod, Outcome, Rescale, Scale};
use gpuscale_core::cluster::{Cluster, GroupKind, Reference};
use gpuscale_core::selector::Selector;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, Preconditions};
use kube::discovery::{Scope, pinned_kind};
use kube::{Api, Client};
use serde_json::json;

use crate::state::State;

/// How often a scale that is not watched is read. Any is read just before it is written.
const READ_PERIOD: Duration = Duration::from_secs(5);
/// For the preStop of a pod that is empty. The kubelet gives its process 2 s more.
const GRACE_SECONDS: u32 = 2;
const TRIES_AFTER_DELETION: usize = 8;
const NO_SELECTOR: &str = "it has no selector for its pods";

pub struct ScaleClient {
    client: Client,
    namespace: String,
    target: TargetRef,
    /// `None` until the target's kind has been discovered.
    api: Option<Api<DynamicObject>>,
    last_read: Option<(Instant, Result<Versioned, String>)>,
    /// The version that the watch last gave, and whether a newer one is known of.
    watched_version: String,
    watch_lags: bool,
}

#[derive(Clone)]
struct Versioned {
    scale: Scale,
    version: String,
}

impl ScaleClient {
    pub fn new(client: &Client, namespace: &str, target: &TargetRef) -> Self {
        Self {
            client: client.clone(),
            namespace: namespace.to_owned(),
            target: target.clone(),
            api: None,
            last_read: None,
            watched_version: String::new(),
            watch_lags: false,
        }
    }

    pub fn is_of(&self, target: &TargetRef) -> bool {
        self.target == *target
    }

    /// From the watch, unless that is not of this kind or has yet to show a known change. Or why it
    /// cannot be read.
    pub async fn recent(&mut self, state: &State) -> Result<Scale, String> {
        let watched = self.watched(&state.cluster.read()).transpose()?;
        if let Some(Versioned { scale, version }) = watched {
            self.watch_lags &= version == self.watched_version;
            self.watched_version = version;
            if !self.watch_lags {
                return Ok(scale);
            }
        }
        let current = match &self.last_read {
            Some((time, outcome)) if time.elapsed() < READ_PERIOD => outcome.clone(),
            _ => self.refresh().await,
        };
        current.map(|current| current.scale)
    }

    pub async fn fresh(&mut self) -> Result<Scale, String> {
        self.refresh().await.map(|current| current.scale)
    }

    /// Only if the replicas are still `from`, and `may_write` holds at the last moment. So must `is_fresh`,
    /// until a pod has gone.
    pub async fn write(
        &mut self,
        rescale: &Rescale,
        may_write: impl Fn() -> bool,
        is_fresh: impl Fn() -> bool,
    ) -> Outcome {
        let may_begin = || may_write() && is_fresh();
        if rescale.empty_pods.is_empty() {
            return self.try_write(rescale, may_begin, false).await;
        }
        // A pod that is deleted for a write that fails would only be started again.
        match self.try_write(rescale, &may_begin, true).await {
            Outcome::Written if may_begin() => {}
            Outcome::Written => return Outcome::Superseded,
            failure => return failure,
        }
        join_all(rescale.empty_pods.iter().map(|pod| self.delete(pod))).await;
        // The deletions change the target's status, and so its version.
        for _ in 0..TRIES_AFTER_DELETION {
            match self.try_write(rescale, &may_write, false).await {
                Outcome::Superseded => {}
                outcome => return outcome,
            }
        }
        Outcome::Superseded
    }

    async fn try_write(
        &mut self,
        rescale: &Rescale,
        may_write: impl Fn() -> bool,
        is_trial: bool,
    ) -> Outcome {
        let Versioned { scale, version } = match self.refresh().await {
            Ok(current) => current,
            Err(why) => return Outcome::NoTarget(why),
        };
        let Some(api) = self.api.as_ref().filter(|_| scale.replicas == rescale.from && may_write())
        else {
            return Outcome::Superseded;
        };
        let to = rescale.to();
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"replicas": to}});
        let params = PatchParams { dry_run: is_trial, ..PatchParams::apply(FIELD_MANAGER) };
        match api.patch_scale(&self.target.name, &params, &Patch::Merge(patch)).await {
            Ok(_) if is_trial => Outcome::Written,
            Ok(written) => {
                let version = written.metadata.resource_version.unwrap_or_default();
                self.remember(Ok(Versioned { scale: Scale { replicas: to, ..scale }, version }));
                Outcome::Written
            }
            Err(kube::Error::Api(status)) if status.code == 409 => Outcome::Superseded,
            Err(error) => Outcome::Refused(cause(error)),
        }
    }

    /// If that fails, the pod goes in its own time.
    async fn delete(&self, EmptyPod { name, version }: &EmptyPod) {
        let this_one = Preconditions { resource_version: Some(version.to_string()), uid: None };
        let params = DeleteParams::default().grace_period(GRACE_SECONDS).preconditions(this_one);
        let pods = Api::<Pod>::namespaced(self.client.clone(), &self.namespace);
        if let Err(error) = pods.delete(name, &params).await {
            tracing::warn!(namespace = self.namespace, pod = name, %error, "cannot delete a drained pod");
        }
    }

    /// `None` for a kind that is not watched.
    fn watched(&self, cluster: &Cluster) -> Option<Result<Versioned, String>> {
        let TargetRef { api_version, kind, name } = &self.target;
        let kinds = [GroupKind::Deployment, GroupKind::StatefulSet, GroupKind::ReplicaSet];
        let known = kinds.iter().find(|it| it.kind() == kind && it.api_version() == api_version)?;
        let Some(group) = cluster.namespace(&self.namespace).group(&Reference::new(kind, name))
        else {
            return Some(Err(format!("{} \"{name}\" not found", known.resource())));
        };
        let counts = group.scale.as_deref()?;
        let scale = Scale {
            replicas: counts.wanted,
            existing: counts.existing,
            selector: group.selector.clone()?,
            failure: counts.failure.clone(),
        };
        Some(Ok(Versioned { scale, version: counts.resource_version.clone() }))
    }

    async fn refresh(&mut self) -> Result<Versioned, String> {
        self.last_read = None;
        let current = self.read().await;
        self.remember(current.clone());
        current
    }

    fn remember(&mut self, current: Result<Versioned, String>) {
        self.watch_lags = current.as_ref().is_ok_and(|it| it.version != self.watched_version);
        self.last_read = Some((Instant::now(), current));
    }

    async fn read(&mut self) -> Result<Versioned, String> {
        let api = match &self.api {
            Some(api) => api,
            None => self.api.insert(self.discover().await?),
        };
        let object = api.get_scale(&self.target.name).await.map_err(cause)?;
        let status = object.status.unwrap_or_default();
        let text = status.selector.filter(|text| !text.is_empty()).ok_or(NO_SELECTOR)?;
        let scale = Scale {
            replicas: object.spec.and_then(|spec| spec.replicas).unwrap_or(0).max(0).unsigned_abs(),
            existing: status.replicas.max(0).unsigned_abs(),
            selector: text.parse::<Selector>().map_err(|error| error.to_string())?,
            failure: None,
        };
        Ok(Versioned { scale, version: object.metadata.resource_version.unwrap_or_default() })
    }

    async fn discover(&self) -> Result<Api<DynamicObject>, String> {
        let TargetRef { api_version, kind, .. } = &self.target;
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let kind = GroupVersionKind::gvk(group, version, kind);
        let (resource, traits) = pinned_kind(&self.client, &kind).await.map_err(cause)?;
        if traits.scope != Scope::Namespaced {
            return Err("only a target in this namespace can be scaled".into());
        }
        Ok(Api::namespaced_with(self.client.clone(), &self.namespace, &resource))
    }
}

fn cause(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message,
        other => other.to_string(),
    }
}
