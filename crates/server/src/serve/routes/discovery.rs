//! The API groups, and what each offers. Any authenticated caller may ask, since the aggregator has
//! no rights.

use std::collections::HashSet;

use axum::Json;
use axum::extract::{Path, State as Shared};
use axum::response::IntoResponse;
use gpuscale_api::group::{ApiGroup, HAS_SOURCE};
use gpuscale_api::reason::SourceKind;
use gpuscale_core::catalog::{DESIRED_REPLICAS, Names};
use gpuscale_core::cluster::GroupKind;
use gpuscale_core::query::View;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{
    APIGroup, APIResource, APIResourceList, GroupVersionForDiscovery,
};

use super::own::Listed;
use super::request::api_version;
use crate::serve::app::App;
use crate::serve::failure::Failure;

pub async fn versions(Path(name): Path<String>) -> Result<Json<APIGroup>, Failure> {
    let group = ApiGroup::named(&name).ok_or_else(Failure::no_route)?;
    let version = |version: &&str| GroupVersionForDiscovery {
        group_version: format!("{group}/{version}"),
        version: (*version).into(),
    };
    let versions: Vec<_> = group.versions().iter().map(version).collect();
    let preferred_version = versions.first().cloned();
    Ok(Json(APIGroup { name, versions, preferred_version, ..APIGroup::default() }))
}

/// Its own list is fixed, whatever the sources publish, because clients take an empty one for an error.
pub async fn resources(
    Shared(app): Shared<App>,
    Path((group, version)): Path<(String, String)>,
) -> Result<impl IntoResponse, Failure> {
    let group = ApiGroup::named(&group).ok_or_else(Failure::no_route)?;
    let group_version = api_version(group, &version)?;
    let names = &app.state.names;
    let mut resources = match group {
        ApiGroup::Custom => custom(names),
        ApiGroup::External => (names.listed())
            .map(|name| resource(name.to_lowercase(), "ExternalMetricValueList", "get"))
            .collect(),
        ApiGroup::Own => Vec::from(Listed::ALL.map(|listed| APIResource {
            namespaced: listed.is_namespaced(),
            ..resource(listed.resource().into(), listed.kind(), "list")
        })),
    };
    if let Some(adapter) = &app.adapter {
        let own = HashSet::<String>::from_iter(resources.iter().map(|it| it.name.clone()));
        let theirs = adapter.resources(&group_version).into_iter();
        resources.extend(theirs.filter(|resource| !own.contains(&resource.name)));
    }
    let has_source = app.state.view(has_gpu_source).to_string();
    Ok(([(HAS_SOURCE, has_source)], Json(APIResourceList { group_version, resources })))
}

fn has_gpu_source(view: View<'_>) -> bool {
    view.store.health(view.now).any(|it| it.up && it.id.kind() != SourceKind::Engine)
}

fn custom(names: &Names) -> Vec<APIResource> {
    let metric_of = |object: &str, metric: &str| APIResource {
        namespaced: object != "namespaces",
        ..resource(format!("{object}/{metric}"), "MetricValueList", "get")
    };
    let mut all: Vec<_> = names.listed().map(|metric| metric_of("pods", metric)).collect();
    for object in ["namespaces"].into_iter().chain(GroupKind::ALL.map(GroupKind::resource)) {
        for metric in names.listed() {
            all.extend([metric_of(object, metric), metric_of(object, &format!("{metric}_sum"))]);
        }
    }
    let scalable = [GroupKind::Deployment, GroupKind::StatefulSet, GroupKind::ReplicaSet];
    all.extend(scalable.map(|kind| metric_of(kind.resource(), DESIRED_REPLICAS)));
    all
}

fn resource(name: String, kind: &str, verb: &str) -> APIResource {
    let verbs = vec![verb.into()];
    APIResource { name, kind: kind.into(), namespaced: true, verbs, ..APIResource::default() }
}
