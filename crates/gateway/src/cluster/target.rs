//! The `/scale` of the GpuAutoscaler's target.

use std::time::Duration;

use anyhow::{Context, anyhow};
use gpuscale_api::FIELD_MANAGER;
use gpuscale_api::autoscaler::TargetRef;
use k8s_openapi::api::autoscaling::v1::Scale;
use kube::api::{DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::discovery::pinned_kind;
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

const CALL_LIMIT: Duration = Duration::from_secs(5);
/// A turn is up to three calls.
const SPACING: Duration = Duration::from_millis(750);

/// Spaces out the calls that no request waits for, so that they are few however many workloads there are.
#[derive(Default)]
pub struct Pace {
    next: Mutex<Option<Instant>>,
}

impl Pace {
    pub async fn wait_for_turn(&self) {
        let mut next = self.next.lock().await;
        sleep_until(next.unwrap_or_else(Instant::now)).await;
        *next = Some(Instant::now() + SPACING);
    }
}

pub struct Target {
    api: Api<DynamicObject>,
    name: String,
    /// As it was when the target was found.
    pub selector: String,
    /// Kubernetes' own kinds never change theirs. A blue-green Rollout does at each promotion.
    pub has_fixed_selector: bool,
}

#[derive(PartialEq)]
pub struct Reading {
    pub replicas: u32,
    pub selector: String,
    version: Option<String>,
}

impl Target {
    pub async fn find(
        client: &Client,
        namespace: &str,
        reference: &TargetRef,
    ) -> anyhow::Result<Self> {
        let TargetRef { api_version, kind, name } = reference;
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let (resource, _) =
            call(pinned_kind(client, &GroupVersionKind::gvk(group, version, kind))).await?;
        let api = Api::namespaced_with(client.clone(), namespace, &resource);
        let has_fixed_selector = group == "apps";
        let target = Self { api, name: name.clone(), selector: String::new(), has_fixed_selector };
        Ok(Self { selector: target.read().await?.selector, ..target })
    }

    pub async fn read(&self) -> anyhow::Result<Reading> {
        let Scale { metadata, spec, status } = call(self.api.get_scale(&self.name)).await?;
        let selector = status.and_then(|it| it.selector).filter(|it| !it.is_empty());
        Ok(Reading {
            replicas: spec.and_then(|spec| spec.replicas).unwrap_or(0).max(0).unsigned_abs(),
            selector: selector.context("it has no selector for its pods")?,
            version: metadata.resource_version,
        })
    }

    /// False if it has changed since it was read, as when the other gateway pod came first.
    pub async fn raise_to_one(&self, read: &Reading) -> anyhow::Result<bool> {
        let patch = json!({"metadata": {"resourceVersion": read.version}, "spec": {"replicas": 1}});
        let params = PatchParams::apply(FIELD_MANAGER);
        call(async {
            match self.api.patch_scale(&self.name, &params, &Patch::Merge(patch)).await {
                Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
                outcome => outcome.map(|_| true),
            }
        })
        .await
    }
}

pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    match timeout(CALL_LIMIT, request).await.context("the API server does not answer")? {
        Err(kube::Error::Api(status)) => Err(anyhow!(status.message)),
        outcome => Ok(outcome?),
    }
}
