//! `external.metrics.k8s.io`: one item, the total over the namespace's pods whose labels match.

use axum::Extension;
use axum::extract::{Path, Query as UrlQuery, State as Shared};
use axum::response::Response;
use gpuscale_api::group::ApiGroup;
use gpuscale_core::query::{Query, Subject};
use serde::Serialize;

use super::forward;
use super::reply::{Empty, list, quantity, timestamp};
use super::request::{Selectors, api_version, selector};
use crate::serve::app::App;
use crate::serve::auth::{Access, User};
use crate::serve::failure::Failure;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ExternalMetricValue<'a> {
    metric_name: &'a str,
    metric_labels: Empty,
    timestamp: String,
    window: u64,
    value: String,
}

pub async fn values(
    Shared(app): Shared<App>,
    Extension(user): Extension<User>,
    Path((version, namespace, name)): Path<(String, String, String)>,
    UrlQuery(selectors): UrlQuery<Selectors>,
) -> Result<Response, Failure> {
    let api_version = api_version(ApiGroup::External, &version)?;
    let access = Access::list(ApiGroup::External, Some(&namespace), &name);
    let metric = app.state.names.respell(&name);
    if let Some(adapter) = app.adapter.as_ref().filter(|_| app.state.names.is_forwarded(&metric)) {
        app.gate.authorize(&user, access).await?;
        let parts = ["namespaces", &namespace, &name];
        return forward::ask(adapter, &api_version, &parts, &selectors).await;
    }
    app.admit(&user, access).await?;
    let query = Query {
        namespace: &namespace,
        subject: Subject::External,
        metric: &metric,
        options: app.options(selector(&selectors.label_selector)?)?,
    };
    app.answer(&query, |values| {
        let items = values.iter().map(|(_, sample)| ExternalMetricValue {
            metric_name: &name,
            metric_labels: Empty {},
            timestamp: timestamp(sample.time),
            window: query.options.window.as_secs(),
            value: quantity(sample.value),
        });
        list("ExternalMetricValue", &api_version, items.collect())
    })
    .await
}
