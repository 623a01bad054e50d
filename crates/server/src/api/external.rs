//! `external.metrics.k8s.io`: one item, the total over the namespace's pods whose labels match.

use axum::Extension;
use axum::extract::{Path, Query as UrlQuery, State as Shared};
use gpuscale_core::query::{Query, Subject};
use serde_json::json;

use super::custom::{Selectors, quantity, timestamp};
use super::list::JsonList;
use super::{ApiGroup, App, Failure, selector};
use crate::auth::{Access, User};

pub(super) async fn values(
    Shared(app): Shared<App>,
    Extension(user): Extension<User>,
    Path((version, namespace, name)): Path<(String, String, String)>,
    UrlQuery(selectors): UrlQuery<Selectors>,
) -> Result<JsonList, Failure> {
    let api_version = ApiGroup::External.api_version(&version)?;
    app.admit(&user, Access::list(ApiGroup::External, Some(&namespace), &name)).await?;
    let options = app.options(selector(&selectors.label_selector)?)?;
    let (window, metric) = (options.window.as_secs(), app.state.names.respell(&name));
    let query =
        Query { namespace: &namespace, subject: Subject::External, metric: &metric, options };
    app.answer(&query, |values| {
        let mut list = JsonList::new("ExternalMetricValue", &api_version, 0);
        for (_, sample) in values {
            let (timestamp, value) = (timestamp(sample.time), quantity(sample.value));
            let item = json!({"metricName": name, "metricLabels": {}, "timestamp": timestamp, "window": window, "value": value});
            list.push([item.to_string().as_str()]);
        }
        list
    })
    .await
}
