//! HorizontalPodAutoscalers.

use gpuscale_core::cluster::{Autoscaler, Question, Reference};
use k8s_openapi::api::autoscaling::v2::{
    CrossVersionObjectReference, HorizontalPodAutoscaler, MetricSpec,
};

use super::metadata::selector;

pub fn reduce(hpa: HorizontalPodAutoscaler) -> Option<Autoscaler> {
    let spec = hpa.spec?;
    let target = reference(spec.scale_target_ref);
    let metrics = spec.metrics.into_iter().flatten();
    let metrics = metrics.filter_map(|metric| question(metric, &target)).collect();
    Some(Autoscaler { target, metrics, acts: true, recommendation: None })
}

/// `None` for CPU and memory.
fn question(spec: MetricSpec, target: &Reference) -> Option<Question> {
    let (metric, about) = if let Some(pods) = spec.pods {
        (pods.metric, Some(target.clone()))
    } else if let Some(object) = spec.object {
        let described = reference(object.described_object);
        (object.metric, Some(described).filter(|it| it.kind != "Namespace"))
    } else {
        (spec.external?.metric, None)
    };
    let selector = selector(metric.selector.unwrap_or_default())?;
    Some(Question { metric: metric.name, selector, about })
}

fn reference(object: CrossVersionObjectReference) -> Reference {
    Reference { kind: object.kind, name: object.name }
}
