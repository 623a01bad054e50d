//! HorizontalPodAutoscalers.

use gpuscale_api::quantity::quantity;
use gpuscale_core::cluster::{Autoscaler, Question, Reference};
use k8s_openapi::api::autoscaling::v2::{
    CrossVersionObjectReference, HorizontalPodAutoscaler, MetricSpec, MetricTarget,
};

use super::metadata::selector;

const METRIC_LIMIT: usize = 32;

pub fn reduce(hpa: HorizontalPodAutoscaler) -> Option<Autoscaler> {
    let spec = hpa.spec?;
    let target = reference(spec.scale_target_ref);
    let metrics = spec.metrics.into_iter().flatten().take(METRIC_LIMIT);
    let metrics = metrics.filter_map(|metric| question(metric, &target)).collect();
    let conditions = hpa.status.and_then(|status| status.conditions).unwrap_or_default();
    let lacks_values =
        conditions.iter().any(|it| it.type_ == "ScalingActive" && it.status == "False");
    Some(Autoscaler { lacks_values, ..Autoscaler::hpa(target, metrics) })
}

/// `None` for CPU and memory.
fn question(spec: MetricSpec, target: &Reference) -> Option<Question> {
    let (metric, about, goal) = if let Some(pods) = spec.pods {
        (pods.metric, Some(target.clone()), None)
    } else if let Some(object) = spec.object {
        let described = reference(object.described_object);
        (object.metric, Some(described).filter(|it| it.kind != "Namespace"), Some(object.target))
    } else {
        let external = spec.external?;
        (external.metric, None, Some(external.target))
    };
    let selector = selector(metric.selector.unwrap_or_default())?;
    let is_value = goal.as_ref().is_some_and(|goal| goal.type_ == "Value");
    let target = goal.and_then(for_each_replica);
    Some(Question { metric: metric.name, selector, about, target, is_value })
}

/// With `AverageValue` the HPA divides a total by it. With `Value` it multiplies the value for each
/// Ready pod by the Ready pods first, which comes to the same.
fn for_each_replica(target: MetricTarget) -> Option<f64> {
    let text = if target.type_ == "Value" { target.value } else { target.average_value };
    quantity(&text?.0).filter(|each| *each > 0.0)
}

fn reference(object: CrossVersionObjectReference) -> Reference {
    Reference { kind: object.kind, name: object.name }
}
