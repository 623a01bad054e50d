//! `metrics.gpuscale.dev`: what `top` and `doctor` ask, which works whoever owns the other groups.

use axum::extract::{Path, Query as UrlQuery, State as Shared};
use axum::{Extension, Json};
use gpuscale_core::overview::Row;
use gpuscale_core::pod::Reference;
use gpuscale_core::query::{Choice, Query, Subject};
use serde::Deserialize;
use serde_json::{Value, json};

use super::custom::Selectors;
use super::list::JsonList;
use super::{ApiGroup, App, Failure, selector};
use crate::auth::{Access, User};

/// Each resource with its kind.
pub const LISTS: [(&str, &str); 3] =
    [("gpupods", "GpuPod"), ("gpuworkloads", "GpuWorkload"), ("gpunodes", "GpuNode")];

#[derive(Deserialize)]
pub struct Place {
    version: String,
    namespace: Option<String>,
    resource: String,
}

pub(super) async fn list(
    Shared(app): Shared<App>,
    Extension(user): Extension<User>,
    Path(Place { version, namespace, resource }): Path<Place>,
    UrlQuery(selectors): UrlQuery<Selectors>,
) -> Result<JsonList, Failure> {
    let (api_version, namespace) = (ApiGroup::Own.api_version(&version)?, namespace.as_deref());
    // A node's row sums up the pods of every namespace, so it takes a grant for the whole cluster.
    let offered = |(name, _): &(&str, &str)| {
        *name == resource && (*name != "gpunodes" || namespace.is_none())
    };
    let (resource, kind) = LISTS.into_iter().find(offered).ok_or_else(Failure::no_route)?;
    app.admit(&user, Access::list(ApiGroup::Own, namespace, resource)).await?;
    let (selector, window) = (selector(&selectors.label_selector)?, app.state.window);
    let mut list = JsonList::new(kind, &api_version, 0);
    let mut add = |rows: Vec<Row>| {
        for row in rows {
            let item =
                json!({"metadata": {"namespace": row.namespace, "name": row.name}, "status": row});
            list.push([item.to_string().as_str()]);
        }
    };
    if resource == "gpunodes" {
        add(app.state.view(|view| view.node_rows(window)));
    } else {
        app.servers.ask(|view| view.servers_listed(namespace, &selector)).await;
        let each = app.state.view_each(namespace, |view, namespace| {
            let pods = view.gpu_pods(namespace, &selector);
            add(if resource == "gpupods" {
                view.pod_rows(&pods, window)
            } else {
                view.workload_rows(&pods, window)
            });
        });
        each.await;
    }
    Ok(list)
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

pub(super) async fn explain(
    Shared(app): Shared<App>,
    Extension(user): Extension<User>,
    Path((version, namespace)): Path<(String, String)>,
    UrlQuery(question): UrlQuery<Question>,
) -> Result<Json<Value>, Failure> {
    let api_version = ApiGroup::Own.api_version(&version)?;
    app.admit(&user, Access::list(ApiGroup::Own, Some(&namespace), "answers")).await?;
    let object = Reference { kind: question.kind, name: question.name };
    let (subject, metric) = match &question.label_selector {
        Some(text) => (Subject::Pods(Choice::Matching(selector(text)?)), question.metric),
        None if question.external => {
            (Subject::External, app.state.names.respell(&question.metric.to_lowercase()))
        }
        None if object.kind == "Pod" => {
            (Subject::Pods(Choice::Named(&object.name)), question.metric)
        }
        None if matches!(object.kind.as_str(), "" | "Namespace") => {
            (Subject::Namespace, question.metric)
        }
        None => (Subject::Target(&object), question.metric),
    };
    let options = app.options(selector(&question.metric_label_selector)?)?;
    let query = Query { namespace: &namespace, subject, metric: &metric, options };
    app.servers.ask(|view| view.servers_asked(&query)).await;
    let answer = app.state.view(|view| view.explain(&query));
    Ok(Json(json!({"kind": "Answer", "apiVersion": api_version, "metadata": {}, "status": answer})))
}
