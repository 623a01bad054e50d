//! `custom.metrics.k8s.io`: from a URL to a query, and from its answer to a `MetricValueList`.

use std::collections::BTreeMap;

use axum::Extension;
use axum::extract::{Path, Query as UrlQuery, State as Shared};
use axum::response::Response;
use gpuscale_api::group::ApiGroup;
use gpuscale_core::catalog::is_recommendation;
use gpuscale_core::cluster::{GroupKind, Reference};
use gpuscale_core::query::{Query, Subject, Which};
use gpuscale_core::selector::{Requirement, Selector, Test};
use gpuscale_core::text::excerpt;
use serde::Serialize;
use serde_json::{Value, json};

use super::forward;
use super::reply::{list, quantity, timestamp};
use super::request::{Selectors, api_version, selector};
use crate::serve::app::App;
use crate::serve::auth::{Access, User};
use crate::serve::failure::Failure;

/// Each item repeats the metric's selector, unless it is longer than this. A URL could otherwise
/// ask for 200 KB a pod.
const ECHO_LIMIT: usize = 2048;

/// `namespaces/NS/RESOURCE/NAME/METRIC`. With no subresource, the name is a metric of the
/// namespace.
struct MetricPath<'a> {
    namespace: &'a str,
    resource: &'a str,
    name: &'a str,
    subresource: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MetricValue<'a> {
    described_object: DescribedObject<'a>,
    timestamp: &'a str,
    value: String,
    #[serde(flatten)]
    about: &'a About<'a>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
struct DescribedObject<'a> {
    name: &'a str,
    api_version: &'a str,
    kind: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<&'a str>,
}

/// Which metric a value is of.
#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum About<'a> {
    V1beta1 { metric_name: &'a str, selector: Option<Value>, window: u64 },
    V1beta2 { metric: MetricIdentifier<'a>, window_seconds: u64 },
}

#[derive(Serialize)]
struct MetricIdentifier<'a> {
    name: &'a str,
    selector: Option<Value>,
}

pub async fn values(
    Shared(app): Shared<App>,
    Extension(user): Extension<User>,
    Path((version, path)): Path<(String, String)>,
    UrlQuery(selectors): UrlQuery<Selectors>,
) -> Result<Response, Failure> {
    let api_version = api_version(ApiGroup::Custom, &version)?;
    let parts = Vec::from_iter(path.trim_end_matches('/').split('/'));
    if let Some((adapter, access)) = app.adapter.as_ref().zip(if_forwarded(&app, &version, &parts))
    {
        app.gate.authorize(&user, access).await?;
        return forward::ask(adapter, &api_version, &parts, &selectors).await;
    }
    let path = MetricPath::parse(&parts)?;
    let MetricPath { namespace, resource, name, subresource } = path;
    app.admit(&user, Access::get(&version, Some(namespace), resource, name, subresource)).await?;

    let guessed = path.guessed_object();
    let (subject, described) = path.subject(&selectors.label_selector, &guessed)?;
    let metric = subresource.unwrap_or(name);
    let metric_selector = selector(&selectors.metric_label_selector)?;
    let echo = echo(&metric_selector);
    let query = Query { namespace, subject, metric, options: app.options(metric_selector)? };
    let about = About::new(&version, metric, echo, query.options.window.as_secs());
    app.answer(&query, |values| {
        // Most samples are of the same few seconds.
        let mut times = BTreeMap::new();
        for (_, sample) in &values {
            times.entry(sample.time / 1000).or_insert_with(|| timestamp(sample.time));
        }
        let items = values.iter().map(|(name, sample)| MetricValue {
            described_object: DescribedObject { name, ..described },
            timestamp: &times[&(sample.time / 1000)],
            value: quantity(sample.value),
            about: &about,
        });
        list("MetricValue", &api_version, items.collect())
    })
    .await
}

/// The right that the request takes, unless both its name and its kind of object are gpuscale's.
fn if_forwarded(app: &App, version: &str, parts: &[&str]) -> Option<Access> {
    if let [resource, name, metric] = *parts
        && resource != "namespaces"
    {
        return Some(Access::get(version, None, resource, name, Some(metric)));
    }
    let path = MetricPath::parse(parts).ok()?;
    let MetricPath { namespace, resource, name, subresource } = path;
    let metric = subresource.unwrap_or(name);
    let is_own_kind = subresource.is_none() || resource == "pods" || path.group_kind().is_some();
    let is_own =
        is_recommendation(metric) || (is_own_kind && !app.state.names.is_forwarded(metric));
    (!is_own).then(|| Access::get(version, Some(namespace), resource, name, subresource))
}

impl<'a> MetricPath<'a> {
    fn parse(parts: &[&'a str]) -> Result<Self, Failure> {
        match *parts {
            ["namespaces", namespace, "metrics", metric] => {
                Ok(Self { namespace, resource: "metrics", name: metric, subresource: None })
            }
            ["namespaces", namespace, resource, name, metric] => {
                Ok(Self { namespace, resource, name, subresource: Some(metric) })
            }
            _ => Err(Failure::not_found(
                "the paths are namespaces/NS/RESOURCE/NAME/METRIC and namespaces/NS/metrics/METRIC",
            )),
        }
    }

    /// A GpuAutoscaler's target may be of a kind that the server knows nothing else of.
    fn guessed_object(&self) -> Reference {
        let plural = plural(self.resource);
        Reference::new(plural.strip_suffix('s').unwrap_or(plural), self.name)
    }

    fn group_kind(&self) -> Option<GroupKind> {
        let is_meant = |kind: &GroupKind| {
            self.resource == kind.resource() || self.resource == plural(kind.resource())
        };
        GroupKind::ALL.into_iter().find(is_meant)
    }

    /// With it, what each item describes but for its name.
    fn subject(
        &self,
        label_selector: &str,
        guessed: &'a Reference,
    ) -> Result<(Subject<'a>, DescribedObject<'a>), Failure> {
        let which = match self.name {
            "*" => Which::Matching(selector(label_selector)?),
            name => Which::Named(name),
        };
        let namespace = self.subresource.map(|_| self.namespace);
        let described =
            |api_version, kind| DescribedObject { name: "", api_version, kind, namespace };
        let Some(metric) = self.subresource else {
            return Ok((Subject::Namespace, described("v1", "Namespace")));
        };
        if let Some(kind) = self.group_kind() {
            Ok((Subject::Groups(kind, which), described(kind.api_version(), kind.kind())))
        } else if is_recommendation(metric) {
            Ok((Subject::Target(guessed), described("", &guessed.kind)))
        } else if self.resource == "pods" {
            Ok((Subject::Pods(which), described("v1", "Pod")))
        } else {
            Err(Failure::not_found(format!(
                "there are no metrics for {}, only for pods, Deployments, StatefulSets, \
                 ReplicaSets, Jobs, Services and namespaces; use a Pods metric",
                excerpt(self.resource)
            )))
        }
    }
}

/// A resource without its group.
fn plural(resource: &str) -> &str {
    resource.split('.').next().unwrap_or_default()
}

impl<'a> About<'a> {
    fn new(version: &str, name: &'a str, selector: Option<Value>, window: u64) -> Self {
        match version {
            "v1beta1" => Self::V1beta1 { metric_name: name, selector, window },
            _ => Self::V1beta2 {
                metric: MetricIdentifier { name, selector },
                window_seconds: window,
            },
        }
    }
}

/// The selector as a `LabelSelector`, unless it is empty or too long.
fn echo(selector: &Selector) -> Option<Value> {
    if selector.0.is_empty() {
        return None;
    }
    let mut labels = serde_json::Map::new();
    let mut expressions = Vec::new();
    for Requirement { key, test } in &selector.0 {
        expressions.push(match test {
            Test::In(values) if values.len() == 1 => {
                labels.insert(key.clone(), json!(values[0]));
                continue;
            }
            Test::In(values) => json!({"key": key, "operator": "In", "values": values}),
            Test::NotIn(values) => json!({"key": key, "operator": "NotIn", "values": values}),
            Test::Absent => json!({"key": key, "operator": "DoesNotExist"}),
            Test::Exists | Test::Above(_) | Test::Below(_) => {
                json!({"key": key, "operator": "Exists"})
            }
        });
    }
    let echo = json!({"matchLabels": labels, "matchExpressions": expressions});
    (echo.to_string().len() <= ECHO_LIMIT).then_some(echo)
}
