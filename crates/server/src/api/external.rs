//! `external.metrics.k8s.io`: one item, the total over the namespace's pods whose labels match.

use axum::extract::{Path, Query as UrlQuery, State as Shared};
use axum::{Extension, Json};
use gpuscale_core::query::{Query, Subject};
use gpuscale_core::tally::Sample;
use serde_json::{Value, json};

use super::custom::{Selectors, quantity, timestamp};
use super::{ApiGroup, App, Failure, selector};
use crate::auth::{Access, User};

pub(super) async fn values(
    Shared(app): Shared<App>,
    Extension(user): Extension<User>,
    Path((version, namespace, name)): Path<(String, String, String)>,
    UrlQuery(selectors): UrlQuery<Selectors>,
) -> Result<Json<Value>, Failure> {
    let api_version = ApiGroup::External.api_version(&version)?;
    app.admit(&user, Access::list(ApiGroup::External, Some(&namespace), &name)).await?;
    let options = app.options(selector(&selectors.label_selector)?)?;
    let (window, metric) = (options.window.as_secs(), app.state.names.respell(&name));
    let query = Query { namespace: &namespace, subject: Subject::External, metric: &metric, options };
    let item = |sample: &Sample| {
        let (timestamp, value) = (timestamp(sample.time), quantity(sample.value));
        json!({"metricName": name, "metricLabels": {}, "timestamp": timestamp, "window": window, "value": value})
    };
    let items = app.answer(&query, |values| Vec::from_iter(values.iter().map(|(_, sample)| item(sample)))).await?;
    Ok(Json(json!({"kind": "ExternalMetricValueList", "apiVersion": api_version, "metadata": {}, "items": items})))
}
