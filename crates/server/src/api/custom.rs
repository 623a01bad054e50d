//! `custom.metrics.k8s.io`: from a URL to a query, and from its answer to a `MetricValueList`.

use std::collections::BTreeMap;

use axum::Extension;
use axum::extract::{Path, Query as UrlQuery, State as Shared};
use gpuscale_core::cluster::GroupKind;
use gpuscale_core::field::LARGEST;
use gpuscale_core::pod::Reference;
use gpuscale_core::query::{Choice, Query, Subject, Values, is_recommendation};
use gpuscale_core::selector::{Selector, Test};
use gpuscale_core::tally::Sample;
use gpuscale_core::text::excerpt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::list::JsonList;
use super::{ApiGroup, App, Failure, selector as parse};
use crate::auth::{Access, User};

/// Each item repeats the metric's selector, unless it is longer than this. A URL could otherwise
/// ask for 200 KB a pod.
const ECHO_LIMIT: usize = 2048;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selectors {
    pub label_selector: String,
    metric_label_selector: String,
}

pub(super) async fn values(
    Shared(app): Shared<App>,
    Extension(user): Extension<User>,
    Path((version, path)): Path<(String, String)>,
    UrlQuery(selectors): UrlQuery<Selectors>,
) -> Result<JsonList, Failure> {
    let group_version = ApiGroup::Custom.api_version(&version)?;
    let (namespace, resource, name, subresource) = match path
        .trim_end_matches('/')
        .split('/')
        .collect::<Vec<_>>()[..]
    {
        ["namespaces", namespace, "metrics", metric] => (namespace, "metrics", metric, None),
        ["namespaces", namespace, resource, name, metric] => {
            (namespace, resource, name, Some(metric))
        }
        _ => {
            return Err(Failure::not_found(
                "the paths are namespaces/NS/RESOURCE/NAME/METRIC and namespaces/NS/metrics/METRIC",
            ));
        }
    };
    app.admit(&user, Access::get(&version, namespace, resource, name, subresource)).await?;

    let choice = if name == "*" {
        Choice::Matching(parse(&selectors.label_selector)?)
    } else {
        Choice::Named(name)
    };
    // A GpuAutoscaler's target may be of a kind that the server knows nothing else of.
    let plural = resource.split('.').next().unwrap_or_default();
    let other =
        Reference { kind: plural.strip_suffix('s').unwrap_or(plural).into(), name: name.into() };
    let (subject, kind, api_version) = match subresource {
        Some(metric) if is_recommendation(metric) && group_kind(resource).is_err() => {
            (Subject::Target(&other), other.kind.as_str(), "")
        }
        None => (Subject::Namespace, "Namespace", "v1"),
        Some(_) if resource == "pods" => (Subject::Pods(choice), "Pod", "v1"),
        Some(_) => group_kind(resource)
            .map(|kind| (Subject::Groups(kind, choice), kind.kind(), kind.names().1))?,
    };
    let metric = subresource.unwrap_or(name);
    let metric_selector = parse(&selectors.metric_label_selector)?;
    let selector =
        Some(label_selector(&metric_selector)).filter(|it| it.to_string().len() <= ECHO_LIMIT);
    let options = app.options(metric_selector)?;
    let window = options.window.as_secs();
    let query = Query { namespace, subject, metric, options };
    let mut object = json!({"kind": kind, "apiVersion": api_version});
    if subresource.is_some() {
        object["namespace"] = namespace.into();
    }
    let about = match version.as_str() {
        "v1beta2" => {
            json!({"metric": {"name": metric, "selector": selector}, "windowSeconds": window})
        }
        _ => json!({"metricName": metric, "selector": selector, "window": window}),
    };
    app.answer(&query, |values| list(&group_version, &object, &about, &values)).await
}

/// A `MetricValueList`. Each item has the members of `about`, and its described object those of
/// `object`. They are serialised once, since doing so for each pod would take longer than finding
/// the values.
fn list(group_version: &str, object: &Value, about: &Value, values: &Values<'_>) -> JsonList {
    let (object, about) = (object.to_string(), about.to_string());
    let mut list = JsonList::new(
        "MetricValue",
        group_version,
        values.len() * (object.len() + about.len() + 160),
    );
    // Most samples are of the same few seconds.
    let mut times = BTreeMap::new();
    for (name, Sample { value, time }) in values {
        let (name, value) = (serde_json::to_string(name).unwrap_or_default(), quantity(*value));
        let time = times.entry(time / 1000).or_insert_with(|| timestamp(*time));
        let described = [r#"{"describedObject":{"name":"#, &name, ",", &object[1..]];
        list.push(described.into_iter().chain([
            r#","timestamp":""#,
            time,
            r#"","value":""#,
            &value,
            "\",",
            &about[1..],
        ]));
    }
    list
}

fn group_kind(resource: &str) -> Result<GroupKind, Failure> {
    let named = |kind: &GroupKind| {
        kind.names().2 == resource || kind.names().2.split('.').next() == Some(resource)
    };
    GroupKind::ALL.into_iter().find(named).ok_or_else(|| {
        let offered = "pods, Deployments, StatefulSets, ReplicaSets, Jobs, Services and namespaces";
        Failure::not_found(format!(
            "there are no metrics for {}, only for {offered}; use a Pods metric",
            excerpt(resource)
        ))
    })
}

fn label_selector(selector: &Selector) -> Value {
    let (mut labels, mut expressions) = (serde_json::Map::new(), Vec::new());
    for requirement in &selector.0 {
        let key = &requirement.key;
        match &requirement.test {
            Test::In(values) if values.len() == 1 => {
                drop(labels.insert(key.clone(), json!(values[0])))
            }
            Test::In(values) => {
                expressions.push(json!({"key": key, "operator": "In", "values": values}))
            }
            Test::NotIn(values) => {
                expressions.push(json!({"key": key, "operator": "NotIn", "values": values}))
            }
            Test::Absent => expressions.push(json!({"key": key, "operator": "DoesNotExist"})),
            Test::Exists | Test::Above(_) | Test::Below(_) => {
                expressions.push(json!({"key": key, "operator": "Exists"}))
            }
        }
    }
    if selector.0.is_empty() {
        Value::Null
    } else {
        json!({"matchLabels": labels, "matchExpressions": expressions})
    }
}

pub fn timestamp(millis: i64) -> String {
    jiff::Timestamp::from_second(millis / 1000).unwrap_or_default().to_string()
}

/// Thousandths, rounded down, because the HPA rounds up: 800 over 7 Ready pods at a target of 80
/// must give 10 replicas, and 114.286 would give 11. The small allowance keeps 0.29 × 1000 =
/// 289.99999999999994 at 290.
pub fn quantity(value: f64) -> String {
    let thousandths = (value.min(LARGEST) * 1000.0 + 1e-6).floor() as i64;
    if thousandths % 1000 == 0 {
        (thousandths / 1000).to_string()
    } else {
        format!("{thousandths}m")
    }
}

#[cfg(test)]
mod tests {
    use super::quantity;

    #[test]
    fn quantities_round_down_to_thousandths_and_fit_the_hpa() {
        let quantities = [0.0, 45.0, 0.29, 800.0 / 7.0, -1.5, 1e30].map(quantity);
        assert_eq!(quantities, ["0", "45", "290m", "114285m", "-1500m", "9200000000000000"]);
    }
}
