//! HorizontalPodAutoscalers.

use gpuscale_api::quantity::quantity;
use gpuscale_core::cluster::{Autoscaler, Question, Reference, Sizing};
use k8s_openapi::api::autoscaling::v2::{
    CrossVersionObjectReference, HorizontalPodAutoscaler, MetricSpec, MetricTarget,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::metadata::selector;

const METRIC_LIMIT: usize = 32;

pub fn reduce(hpa: HorizontalPodAutoscaler) -> Option<Autoscaler> {
    let spec = hpa.spec?;
    let target = reference(spec.scale_target_ref);
    let metrics = spec.metrics.into_iter().flatten().take(METRIC_LIMIT);
    let metrics = metrics.filter_map(|metric| question(metric, &target)).collect();
    let min_replicas = spec.min_replicas.unwrap_or(1).unsigned_abs();
    let conditions = hpa.status.and_then(|status| status.conditions).unwrap_or_default();
    let lacks_values =
        conditions.iter().any(|it| it.type_ == "ScalingActive" && it.status == "False");
    Some(Autoscaler { lacks_values, min_replicas, ..Autoscaler::hpa(target, metrics) })
}

/// `None` for CPU and memory.
fn question(spec: MetricSpec, target: &Reference) -> Option<Question> {
    let (metric, about, sizing) = if let Some(pods) = spec.pods {
        (
            pods.metric,
            Some(target.clone()),
            positive(pods.target.average_value).map(Sizing::EachPod),
        )
    } else if let Some(object) = spec.object {
        let described = reference(object.described_object);
        (object.metric, Some(described).filter(|it| it.kind != "Namespace"), sizing(object.target))
    } else {
        let external = spec.external?;
        (external.metric, None, sizing(external.target))
    };
    let selector = selector(metric.selector.unwrap_or_default())?;
    Some(Question { metric: metric.name, selector, about, sizing })
}

fn sizing(target: MetricTarget) -> Option<Sizing> {
    if target.type_ == "Value" {
        positive(target.value).map(Sizing::Value)
    } else {
        positive(target.average_value).map(Sizing::AverageValue)
    }
}

fn positive(text: Option<Quantity>) -> Option<f64> {
    quantity(&text?.0).filter(|each| *each > 0.0)
}

fn reference(object: CrossVersionObjectReference) -> Reference {
    Reference { kind: object.kind, name: object.name }
}
