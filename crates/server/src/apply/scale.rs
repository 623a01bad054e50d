//! Reads and writes the `/scale` of one target, of any kind.

use std::time::{Duration, Instant};

use gpuscale_api::autoscaler::TargetRef;
use gpuscale_control::{Outcome, Scale};
use gpuscale_core::cluster::selector::Selector;
use kube::api::{DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::discovery::{Scope, pinned_kind};
use kube::{Api, Client};
use serde_json::json;

/// How often the scale is read. It is also read just before it is written.
const READ_PERIOD: Duration = Duration::from_secs(5);

pub struct ScaleClient {
    client: Client,
    namespace: String,
    target: TargetRef,
    /// `None` until the target's kind has been discovered.
    api: Option<Api<DynamicObject>>,
    last: Option<(Instant, Result<Scale, String>)>,
}

/// The scale as it is now, and what it takes to write it.
struct Current {
    scale: Scale,
    resource_version: Option<String>,
    api: Api<DynamicObject>,
}

impl ScaleClient {
    pub fn new(client: &Client, namespace: &str, target: &TargetRef) -> Self {
        Self {
            client: client.clone(),
            namespace: namespace.to_owned(),
            target: target.clone(),
            api: None,
            last: None,
        }
    }

    /// Or why it cannot be read.
    pub async fn recent(&mut self) -> Result<Scale, String> {
        match &self.last {
            Some((read, scale)) if read.elapsed() < READ_PERIOD => scale.clone(),
            _ => self.refresh().await.map(|current| current.scale),
        }
    }

    /// Only if the replicas are still `from`.
    pub async fn write(&mut self, from: u32, to: u32) -> Outcome {
        let Current { scale, resource_version, api } = match self.refresh().await {
            Ok(current) if current.scale.replicas == from => current,
            Ok(_) => return Outcome::Superseded,
            Err(why) => return Outcome::NoTarget(why),
        };
        let patch =
            json!({"metadata": {"resourceVersion": resource_version}, "spec": {"replicas": to}});
        let patch = Patch::Merge(patch);
        match api.patch_scale(&self.target.name, &PatchParams::default(), &patch).await {
            Ok(_) => {
                self.last = Some((Instant::now(), Ok(Scale { replicas: to, ..scale })));
                Outcome::Written
            }
            Err(kube::Error::Api(status)) if status.code == 409 => Outcome::Superseded,
            Err(error) => Outcome::Refused(cause(error)),
        }
    }

    async fn refresh(&mut self) -> Result<Current, String> {
        self.last = None;
        let current = self.read().await;
        let scale = current.as_ref().map(|it| it.scale.clone()).map_err(String::clone);
        self.last = Some((Instant::now(), scale));
        current
    }

    async fn read(&mut self) -> Result<Current, String> {
        let api = match &self.api {
            Some(api) => api.clone(),
            None => self.api.insert(self.discover().await?).clone(),
        };
        let object = api.get_scale(&self.target.name).await.map_err(cause)?;
        let text = object.status.and_then(|status| status.selector).unwrap_or_default();
        if text.is_empty() {
            return Err("it has no selector for its pods".into());
        }
        let selector = text.parse::<Selector>().map_err(|error| error.to_string())?;
        let replicas = object.spec.and_then(|spec| spec.replicas).unwrap_or(0).max(0) as u32;
        let resource_version = object.metadata.resource_version;
        Ok(Current { scale: Scale { replicas, selector }, resource_version, api })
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
