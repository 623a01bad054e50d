//! Copies what one step needs out of the watched objects and the store.

use std::sync::Arc;
use std::time::Duration;

use gpuscale_api::autoscaler::{GpuAutoscaler, Spec};
use gpuscale_core::catalog::{Absence, Metric, Names, Origin, UnknownMetric, field};
use gpuscale_core::cluster::{Namespace, Pod};
use gpuscale_core::query::View;
use gpuscale_core::sample::Sample;
use gpuscale_core::store::Scope;

use crate::autoscaler::{key, target};
use crate::input::{Measurement, PodSnapshot, Scale, Snapshot};

/// What is measured of each pod.
enum Signal {
    Metric(Metric),
    Queue,
}

impl Signal {
    fn of(spec: &Spec, names: &Names) -> Result<Self, UnknownMetric> {
        let Some(target) = &spec.target else { return Ok(Self::Queue) };
        let asked = names.resolve(&target.metric).ok_or_else(|| names.unknown(&target.metric))?;
        Ok(Self::Metric(asked.metric))
    }
}

/// Whether the pods' own pages must be read for this spec.
pub fn needs_engines(spec: &Spec, names: &Names) -> bool {
    match Signal::of(spec, names) {
        Ok(Signal::Metric(metric)) => metric.origin() == Origin::Engine,
        Ok(Signal::Queue) => true,
        Err(_) => false,
    }
}

impl Snapshot {
    pub fn take(view: View<'_>, autoscaler: &GpuAutoscaler, scale: &Scale) -> Self {
        let namespace = autoscaler.metadata.namespace.as_deref().unwrap_or_default();
        let objects = view.cluster.namespace(namespace);
        let pods = Signal::of(&autoscaler.spec, view.names).map(|signal| {
            let snapshot = |pod: &Arc<Pod>| PodSnapshot {
                pod: pod.clone(),
                measurement: measure(view, pod, &signal),
            };
            objects.matching_shared(&scale.selector).into_iter().map(snapshot).collect()
        });
        Self { replicas: scale.replicas, pods, rival: rival(objects, autoscaler) }
    }
}

fn rival(objects: &Namespace, autoscaler: &GpuAutoscaler) -> Option<String> {
    let own_key = key(autoscaler.metadata.name.as_deref().unwrap_or_default());
    let own_target = target(&autoscaler.spec);
    (objects.autoscalers.iter())
        .find(|(key, other)| **key != own_key && other.acts && other.target.is(&own_target))
        .map(|(key, _)| key.clone())
}

fn measure(view: View<'_>, pod: &Pod, signal: &Signal) -> Result<Measurement, Absence> {
    match signal {
        Signal::Metric(metric) => {
            let Sample { value, time } = newest(view, pod, metric.clone())?;
            Ok(Measurement::of_metric(time, value))
        }
        Signal::Queue => {
            let waiting = newest(view, pod, field::WAITING.into())?;
            let counters = view.store.counters(pod, view.now)?.clone();
            Ok(Measurement::of_queue(waiting.time, running(view, pod)?, waiting.value, counters))
        }
    }
}

/// Triton does not say what is running. Its GPU then stands for one slot.
fn running(view: View<'_>, pod: &Pod) -> Result<f64, Absence> {
    match newest(view, pod, field::RUNNING.into()) {
        Ok(running) => Ok(running.value),
        Err(Absence::EngineLacks { .. }) => {
            Ok(newest(view, pod, Metric::utilization())?.value / 100.0)
        }
        Err(other) => Err(other),
    }
}

fn newest(view: View<'_>, pod: &Pod, metric: Metric) -> Result<Sample, Absence> {
    view.store.pod_value(view.cluster, pod, &Scope::new(metric, Duration::ZERO, view.now))
}
