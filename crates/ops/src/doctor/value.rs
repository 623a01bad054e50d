//! Asks for one metric: of gpuscale's own API, and as the HPA does.

use gpuscale_api::metrics::Answer;
use gpuscale_api::quantity::quantity;
use gpuscale_core::catalog::{self, Names};
use serde::Deserialize;

use super::check::{Check, Link};
use super::findings::Findings;
use super::installation::Answering;
use crate::autoscaler::{Metric, Subject};
use crate::cluster::{Failure, OWN_API, encode, items, text};

/// The one that was answered.
pub fn metric_of(answer: &Answer) -> Option<catalog::Metric> {
    let names = Names::default();
    Some(names.resolve_any(&answer.metric).or(names.evaluate(&answer.metric).ok())?.metric)
}

pub async fn explain(findings: &Findings<'_>, metric: &Metric) -> Result<Answer, Failure> {
    let about = match &metric.subject {
        Subject::Pods => format!("labelSelector={}", encode(&findings.selector)),
        Subject::Object { described, .. } => {
            format!("kind={}&name={}", encode(&described.kind), encode(&described.name))
        }
        Subject::External => "external=true".into(),
    };
    let path = format!(
        "{OWN_API}/namespaces/{}/answers?metric={}&metricLabelSelector={}&{about}",
        findings.autoscaler.namespace,
        encode(&metric.name),
        encode(&metric.selector),
    );
    let reply = findings.cluster.get(&path).await?;
    Answer::deserialize(&reply["status"]).map_err(|error| Failure::Other(error.to_string()))
}

/// The last link: whether a request like the HPA's own gets a value.
pub async fn check(findings: &Findings<'_>, metric: &Metric, api: &Answering) -> Check {
    let why = match values(findings, metric, api).await {
        Ok(values) if values.is_empty() => "the list is empty".into(),
        Ok(values) => {
            let divisor = if metric.subject == Subject::Pods { values.len() as f64 } else { 1.0 };
            let value = (values.iter().sum::<f64>() / divisor * 100.0).round() / 100.0;
            let target = metric.target.unwrap_or_default();
            return Check::ok(Link::Value, format!("{value} arrives, at a target of {target}"));
        }
        Err(why @ Failure::Forbidden(_)) => {
            return Check::unchecked(Link::Value, "read this metric", &why);
        }
        Err(why) => why.to_string(),
    };
    let message = format!("the HPA gets no value: {why}");
    if api.is_ours {
        Check::broken(Link::Value, "NoValue", message, findings.autoscaler.edit_command())
    } else {
        Check::broken(Link::Value, "OtherAdapter", message, &api.check.fix)
    }
}

async fn values(
    findings: &Findings<'_>,
    metric: &Metric,
    api: &Answering,
) -> Result<Vec<f64>, Failure> {
    let name = encode(&metric.name);
    let selector = encode(&metric.selector);
    let rest = match &metric.subject {
        Subject::Pods => {
            let pods = encode(&findings.selector);
            format!("pods/*/{name}?labelSelector={pods}&metricLabelSelector={selector}")
        }
        Subject::External => format!("{}?labelSelector={selector}", name.to_lowercase()),
        Subject::Object { described, .. } if described.kind == "Namespace" => {
            format!("metrics/{name}?metricLabelSelector={selector}")
        }
        Subject::Object { api_version, described } => {
            let (_, mut resource) = findings.cluster.locate(api_version, &described.kind).await?;
            if let Some((group, _)) = api_version.split_once('/') {
                resource += &format!(".{}", encode(group));
            }
            format!("{resource}/{}/{name}?metricLabelSelector={selector}", encode(&described.name))
        }
    };
    let path = format!("{}/namespaces/{}/{rest}", api.root, findings.autoscaler.namespace);
    let list = findings.cluster.get(&path).await?;
    Ok(items(&list["items"]).iter().filter_map(|item| quantity(text(&item["value"]))).collect())
}
