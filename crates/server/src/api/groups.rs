//! The API groups, and what each offers. Any authenticated caller may ask, since the aggregator has
//! no rights.

use axum::Json;
use axum::extract::{Path, State as Shared};
use gpuscale_core::cluster::GroupKind;
use gpuscale_core::query::DESIRED_REPLICAS;
use serde_json::{Value, json};

use super::{App, Failure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiGroup {
    Custom,
    External,
    Own,
}

impl ApiGroup {
    pub const ALL: [Self; 3] = [Self::Custom, Self::External, Self::Own];

    pub fn name(self) -> &'static str {
        match self {
            Self::Custom => "custom.metrics.k8s.io",
            Self::External => "external.metrics.k8s.io",
            Self::Own => "metrics.gpuscale.dev",
        }
    }

    /// The preferred one first.
    pub fn versions(self) -> &'static [&'static str] {
        match self {
            Self::Custom => &["v1beta2", "v1beta1"],
            Self::External => &["v1beta1"],
            Self::Own => &["v1alpha1"],
        }
    }

    /// The word in the flag `--…-metrics` and in the chart's value `apis.…Metrics`.
    pub fn switch(self) -> &'static str {
        match self {
            Self::Custom => "custom",
            Self::External => "external",
            Self::Own => "gpuscale",
        }
    }

    /// The `apiVersion` for this version, if the group has it.
    pub(super) fn api_version(self, version: &str) -> Result<String, Failure> {
        if !self.versions().contains(&version) {
            return Err(Failure::not_found(format!(
                "{} has only {}",
                self.name(),
                self.versions().join(" and ")
            )));
        }
        Ok(format!("{}/{version}", self.name()))
    }

    fn named(name: &str) -> Result<Self, Failure> {
        Self::ALL.into_iter().find(|group| group.name() == name).ok_or_else(Failure::no_route)
    }
}

pub(super) async fn versions(Path(name): Path<String>) -> Result<Json<Value>, Failure> {
    let version =
        |version: &&str| json!({"groupVersion": format!("{name}/{version}"), "version": version});
    let all: Vec<Value> = ApiGroup::named(&name)?.versions().iter().map(version).collect();
    Ok(Json(
        json!({"kind": "APIGroup", "apiVersion": "v1", "name": name, "versions": all, "preferredVersion": all[0]}),
    ))
}

/// The list is fixed, whatever the sources publish, because clients take an empty one for an error.
pub(super) async fn resources(
    Shared(app): Shared<App>,
    Path((group, version)): Path<(String, String)>,
) -> Result<Json<Value>, Failure> {
    let (group, mut resources) = (ApiGroup::named(&group)?, Vec::new());
    let mut offer = |name: String, kind: &str, namespaced: bool, verb: &str| {
        resources
            .push(json!({"name": name, "singularName": "", "namespaced": namespaced, "kind": kind, "verbs": [verb]}));
    };
    match group {
        ApiGroup::Custom => {
            for resource in
                ["pods", "namespaces"].into_iter().chain(GroupKind::ALL.map(|kind| kind.names().2))
            {
                let suffixes: &[&str] = if resource == "pods" { &[""] } else { &["", "_sum"] };
                for (metric, suffix) in
                    app.state.names.listed().flat_map(|it| suffixes.iter().map(move |s| (it, s)))
                {
                    offer(
                        format!("{resource}/{metric}{suffix}"),
                        "MetricValueList",
                        resource != "namespaces",
                        "get",
                    );
                }
            }
            for kind in [GroupKind::Deployment, GroupKind::StatefulSet, GroupKind::ReplicaSet] {
                offer(
                    format!("{}/{DESIRED_REPLICAS}", kind.names().2),
                    "MetricValueList",
                    true,
                    "get",
                );
            }
        }
        ApiGroup::External => {
            app.state
                .names
                .listed()
                .for_each(|it| offer(it.to_lowercase(), "ExternalMetricValueList", true, "get"));
        }
        ApiGroup::Own => {
            for (resource, kind) in super::own::LISTS {
                offer(resource.into(), kind, resource != "gpunodes", "list");
            }
        }
    }
    let version = group.api_version(&version)?;
    Ok(Json(
        json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": version, "resources": resources}),
    ))
}
