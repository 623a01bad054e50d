//! The server's own Service or an adapter's, and whose an APIService is.

use std::collections::BTreeMap;

use gpuscale_api::group::ApiGroup;
use k8s_openapi::api::rbac::v1::ClusterRole;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::api::PatchParams;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "gpuscale");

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
         have both, set the chart's server.forward.to={1} (--forward-to). If no HPA needs it, uninstall it, and gpuscale \
         registers by itself. To keep only that one, set apis.{3}Metrics=false (--{3}-metrics=false)",
        group.name(),
        backend(other),
        other.name_any(),
        group.switch(),
    )
}

pub fn is_of_group(group: ApiGroup, registration: &APIService) -> bool {
    registration.spec.as_ref().is_some_and(|spec| spec.group.as_deref() == Some(group.name()))
}
