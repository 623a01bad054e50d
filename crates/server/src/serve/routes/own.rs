//! `metrics.gpuscale.dev`: what `top` and `doctor` ask, which works whoever owns the other groups.

use axum::extract::{Path, Query as UrlQuery, State as Shared};
use axum::response::Response;
use axum::{Extension, Json};
use gpuscale_api::group::ApiGroup;
use gpuscale_api::metrics::Row;
use gpuscale_core::cluster::Reference;
use gpuscale_core::query::{Query, Subject, View, Which};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::reply;
use super::request::{api_version, selector};
use crate::serve::app::App;
use crate::serve::auth::{Access, User};
use crate::serve::failure::Failure;

#[derive(Clone, Copy, PartialEq)]
pub enum Listed {
    Pods,
    Workloads,
    Nodes,
}

impl Listed {
    pub const ALL: [Self; 3] = [Self::Pods, Self::Workloads, Self::Nodes];

    pub fn resource(self) -> &'static str {
        match self {
            Self::Pods => "gpupods",
            Self::Workloads => "gpuworkloads",
            Self::Nodes => "gpunodes",
        }
    }

    pub fn kind(self) -> &'static str {
        match self {
            Self::Pods => "GpuPod",
            Self::Workloads => "GpuWorkload",
            Self::Nodes => "GpuNode",
        }
    }

    /// A node's row sums up the pods of every namespace, so it takes a grant for the whole cluster.
    pub fn is_namespaced(self) -> bool {
        self != Self::Nodes
    }
}

#[derive(Deserialize)]
pub struct ListPath {
    version: String,
    namespace: Option<String>,
    resource: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListQuery {
    label_selector: String,
    /// Whether to look for engines that hold no GPU too, which sends requests to other pods.
    without_gpus: bool,
}

#[derive(Serialize)]
struct Item<'a> {
    metadata: ItemName<'a>,
    status: &'a Row,
}

#[derive(Serialize)]
struct ItemName<'a> {
    namespace: &'a str,
    name: &'a str,
}

/// A row takes several times the memory of its JSON, and a list may have 10,000.
fn item(row: &Row) -> serde_json::Result<Box<RawValue>> {
    let metadata = ItemName { namespace: &row.namespace, name: &row.name };
    to_raw_value(&Item { metadata, status: row })
}

pub async fn list(
    Shared(app): Shared<App>,
    Extension(user): Extension<User>,
    Path(path): Path<ListPath>,
    UrlQuery(query): UrlQuery<ListQuery>,
) -> Result<Response, Failure> {
    let api_version = api_version(ApiGroup::Own, &path.version)?;
    let namespace = path.namespace.as_deref();
    let listed = (Listed::ALL.into_iter())
        .find(|it| it.resource() == path.resource && (it.is_namespaced() || namespace.is_none()))
        .ok_or_else(Failure::no_route)?;
    app.admit(&user, Access::list(ApiGroup::Own, namespace, listed.resource())).await?;
    let selector = selector(&query.label_selector)?;
    let window = app.state.window;

    let mut items = Vec::new();
    if listed == Listed::Nodes {
        items.extend(app.state.view(|view| view.node_rows(window)).iter().map(item));
    } else {
        app.demand
            .read_pages(|view| view.engines_listed(namespace, &selector, query.without_gpus))
            .await;
        let add = |view: View<'_>, namespace: &str| {
            let pods = match query.without_gpus {
                true => view.listed_pods(namespace, &selector),
                false => view.gpu_pods(namespace, &selector),
            };
            let rows = match listed {
                Listed::Pods => view.pod_rows(&pods, window),
                _ => {
                    let mut rows = view.workload_rows(&pods, window);
                    // A workload with no pods has no labels to match.
                    view.add_gateways(namespace, &mut rows, selector.0.is_empty());
                    rows
                }
            };
            items.extend(rows.iter().map(item));
        };
        app.state.view_each(namespace, add).await;
    }
    let items = (items.into_iter().collect::<Result<Vec<_>, _>>())
        .map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(reply::list(listed.kind(), &api_version, items))
}

/// One metric of an HPA. It is about the matching pods, or else the named object, or else the
/// namespace.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Question {
    metric: String,
    metric_label_selector: String,
    label_selector: Option<String>,
    kind: String,
    name: String,
    external: bool,
}

pub async fn explain(
    Shared(app): Shared<App>,
    Extension(user): Extension<User>,
    Path((version, namespace)): Path<(String, String)>,
    UrlQuery(question): UrlQuery<Question>,
) -> Result<Json<Value>, Failure> {
    let api_version = api_version(ApiGroup::Own, &version)?;
    app.admit(&user, Access::list(ApiGroup::Own, Some(&namespace), "answers")).await?;
    let object = Reference { kind: question.kind, name: question.name };
    let subject = match (&question.label_selector, object.kind.as_str()) {
        (Some(text), _) => Subject::Pods(Which::Matching(selector(text)?)),
        _ if question.external => Subject::External,
        (_, "Pod") => Subject::Pods(Which::Named(&object.name)),
        (_, "" | "Namespace") => Subject::Namespace,
        _ => Subject::Target(&object),
    };
    let metric = match subject {
        Subject::External => app.state.names.respell(&question.metric.to_lowercase()),
        _ => question.metric,
    };
    let options = app.options(selector(&question.metric_label_selector)?)?;
    let query = Query { namespace: &namespace, subject, metric: &metric, options };
    app.demand.prepare_for(&query).await;
    let answer = app.state.view(|view| view.explain(&query));
    Ok(Json(json!({"kind": "Answer", "apiVersion": api_version, "metadata": {}, "status": answer})))
}
