//! Reduces Kubernetes objects to the little that the value rules need.

use std::fmt::Debug;
use std::sync::Arc;

use gpuscale_core::cluster::{Autoscaler, Group, GroupKind, Question};
use gpuscale_core::locator::Locator;
use gpuscale_core::pod::{Phase, Pod, Reference, blames_gpus};
use gpuscale_core::selector::{Requirement, Selector, Test};
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::autoscaling::v2::{
    CrossVersionObjectReference, HorizontalPodAutoscaler, MetricSpec,
};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{self as core, Container, ContainerStatus, PodSpec, Service};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{
    LabelSelector, ObjectMeta, OwnerReference, Time,
};
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use crate::collect::discovery::Candidates;
use crate::state::State;
use crate::watch::mirror;

pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

pub fn start(client: &Client, state: &Arc<State>, candidates: Candidates, tasks: &mut JoinSet<()>) {
    let shared = state.clone();
    tasks.spawn(mirror(
        Api::all(client.clone()),
        Config::default(),
        &state.readiness,
        move |namespace, name, object| {
            candidates.set_pod(namespace, name, object.as_ref());
            shared.cluster.write().set_pod(namespace, name, object.map(pod));
        },
    ));
    let shared = state.clone();
    tasks.spawn(mirror(
        Api::all(client.clone()),
        Config::default(),
        &state.readiness,
        move |namespace, name, object| {
            shared.cluster.write().set_autoscaler(
                namespace,
                &format!("HorizontalPodAutoscaler/{name}"),
                object.and_then(autoscaler),
            );
        },
    ));
    tasks.spawn(groups(client, state, GroupKind::Deployment, |it: Deployment| {
        selector(it.spec?.selector)
    }));
    tasks.spawn(groups(client, state, GroupKind::StatefulSet, |it: StatefulSet| {
        selector(it.spec?.selector)
    }));
    tasks.spawn(groups(client, state, GroupKind::ReplicaSet, |it: ReplicaSet| {
        selector(it.spec?.selector)
    }));
    tasks.spawn(groups(client, state, GroupKind::Job, |it: Job| selector(it.spec?.selector?)));
    tasks.spawn(groups(client, state, GroupKind::Service, |it: Service| {
        it.spec?.selector.filter(|labels| !labels.is_empty()).map(Selector::from)
    }));
}

fn groups<K>(
    client: &Client,
    state: &Arc<State>,
    kind: GroupKind,
    selector: fn(K) -> Option<Selector>,
) -> impl Future<Output = ()> + use<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let shared = state.clone();
    mirror(
        Api::all(client.clone()),
        Config::default(),
        &state.readiness,
        move |namespace, name, object: Option<K>| {
            let group = object.map(|mut object| Group {
                labels: object.meta_mut().labels.take().unwrap_or_default(),
                controller: controller(object.meta()).map(reference),
                selector: selector(object),
            });
            shared.cluster.write().set_group(kind, namespace, name, group);
        },
    )
}

fn selector(selector: LabelSelector) -> Option<Selector> {
    let mut all = Selector::from(selector.match_labels.unwrap_or_default());
    for expression in selector.match_expressions.into_iter().flatten() {
        let values = expression.values.unwrap_or_default();
        let test = match expression.operator.as_str() {
            "In" => Test::In(values),
            "NotIn" => Test::NotIn(values),
            "Exists" => Test::Exists,
            "DoesNotExist" => Test::Absent,
            _ => return None,
        };
        all.0.push(Requirement { key: expression.key, test });
    }
    Some(all)
}

pub fn controller(metadata: &ObjectMeta) -> Option<&OwnerReference> {
    metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}

fn reference(owner: &OwnerReference) -> Reference {
    Reference { kind: owner.kind.clone(), name: owner.name.clone() }
}

fn autoscaler(hpa: HorizontalPodAutoscaler) -> Option<Autoscaler> {
    let spec = hpa.spec?;
    let named = |it: CrossVersionObjectReference| Reference { kind: it.kind, name: it.name };
    let target = named(spec.scale_target_ref);
    let question = |it: MetricSpec| {
        let (metric, about) = match (it.pods, it.object, it.external) {
            (Some(pods), ..) => (pods.metric, Some(target.clone())),
            (_, Some(object), _) => (
                object.metric,
                Some(named(object.described_object)).filter(|it| it.kind != "Namespace"),
            ),
            (.., external) => (external?.metric, None),
        };
        Some(Question {
            metric: metric.name,
            selector: selector(metric.selector.unwrap_or_default())?,
            about,
        })
    };
    Some(Autoscaler {
        metrics: spec.metrics.into_iter().flatten().filter_map(question).collect(),
        target,
        acts: true,
        recommendation: None,
    })
}

/// The containers that run for the pod's whole life: its own and its sidecars.
pub fn lasting_containers(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    let sidecars = spec
        .init_containers
        .iter()
        .flatten()
        .filter(|it| it.restart_policy.as_deref() == Some("Always"));
    spec.containers.iter().chain(sidecars)
}

/// Whole GPUs, MIG slices, shares of either, and AMD's partitions such as `amd.com/cpx_nps4`.
fn is_gpu(resource: &str) -> bool {
    let memory_or_cores = ["gpumem", "gpucores"].iter().any(|part| resource.contains(part));
    let amd = ["gpu", "spx_", "dpx_", "qpx_", "cpx_"];
    match resource.split_once('/') {
        Some(("nvidia.com", name)) => {
            (name.starts_with("gpu") || name.starts_with("mig-")) && !memory_or_cores
        }
        Some(("amd.com", name)) => amd.iter().any(|start| name.starts_with(start)),
        _ => false,
    }
}

fn gpus(container: &Container) -> Option<(String, u32)> {
    let resources = container.resources.as_ref()?;
    let limits = resources.limits.iter().flatten().filter(|(resource, _)| is_gpu(resource));
    let count = limits.filter_map(|(_, count)| count.0.parse().ok()).fold(0, u32::saturating_add);
    (count > 0 || resources.claims.iter().flatten().next().is_some())
        .then(|| (container.name.clone(), count))
}

/// A list with no spare room, since one is kept for every pod.
fn tight<T>(items: impl Iterator<Item = T>) -> Vec<T> {
    Box::from_iter(items).into_vec()
}

fn pod(object: core::Pod) -> Pod {
    let (metadata, spec, status) =
        (object.metadata, object.spec.unwrap_or_default(), object.status.unwrap_or_default());
    let millis = |time: &Time| time.0.as_millisecond();
    let condition =
        |kind: &str| status.conditions.iter().flatten().find(|condition| condition.type_ == kind);
    let (ready, scheduled) = (condition("Ready"), condition("PodScheduled"));
    let created = metadata.creation_timestamp.as_ref().map(millis).unwrap_or_default();
    let statuses =
        || status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
    let cannot_start = |it: &ContainerStatus| {
        let reason = it
            .state
            .as_ref()
            .and_then(|state| state.waiting.as_ref()?.reason.as_deref())
            .unwrap_or_default();
        ["BackOff", "Err", "Invalid"].iter().any(|sign| reason.contains(sign))
    };
    let start = |container: &Container| {
        let state = statuses().find(|status| status.name == container.name)?.state.as_ref()?;
        state.running.as_ref()?.started_at.as_ref().map(millis)
    };
    let starts: Vec<Option<i64>> = lasting_containers(&spec).map(start).collect();
    let ports = lasting_containers(&spec).flat_map(|it| it.ports.iter().flatten());
    let tcp =
        ports.filter(|port| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP"));
    let annotations =
        metadata.annotations.iter().flatten().filter(|(key, _)| Locator::is_annotation(key));
    Pod {
        locator: Locator {
            ip: status.pod_ip.as_ref().and_then(|ip| ip.parse().ok()),
            host_network: spec.host_network == Some(true),
            ports: tight(tcp.filter_map(|it| {
                Some((it.name.clone().unwrap_or_default(), it.container_port.try_into().ok()?))
            })),
            annotations: tight(annotations.map(|(key, value)| (key.clone(), value.clone()))),
        },
        controller: controller(&metadata).map(reference),
        gpus: tight(lasting_containers(&spec).filter_map(gpus)),
        phase: match status.phase.as_deref() {
            Some("Running") => Phase::Running,
            Some("Succeeded" | "Failed") => Phase::Finished,
            _ => Phase::Pending,
        },
        terminating: metadata.deletion_timestamp.is_some(),
        ready: ready.is_some_and(|condition| condition.status == "True"),
        ready_changed: ready
            .and_then(|condition| condition.last_transition_time.as_ref())
            .map(millis),
        started: starts.iter().flatten().copied().max().unwrap_or(created),
        created,
        restarts: statuses().map(|it| it.restart_count.unsigned_abs()).fold(0, u32::saturating_add),
        cannot_start: statuses().any(cannot_start),
        lacks_gpus: scheduled.and_then(|it| it.message.as_deref()).is_some_and(blames_gpus),
        deletion_cost: metadata
            .annotations
            .as_ref()
            .and_then(|all| all.get(DELETION_COST)?.parse().ok()),
        all_containers_running: starts.iter().all(Option::is_some),
        node: spec.node_name.unwrap_or_default(),
        namespace: metadata.namespace.unwrap_or_default(),
        name: metadata.name.unwrap_or_default(),
        labels: metadata.labels.unwrap_or_default().into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_starts_with_its_last_lasting_container_and_holds_their_gpus() {
        let running = |name, at| json!({"name": name, "state": {"running": {"startedAt": at}}});
        let object = json!({
            "spec": {
                "containers": [
                    {"name": "a", "resources": {"limits": {"nvidia.com/mig-1g.5gb": "2", "nvidia.com/gpumem": "3000"}}},
                    {"name": "b", "resources": {"claims": [{"name": "gpu"}]}},
                ],
                "initContainers": [
                    {"name": "download", "resources": {"limits": {"nvidia.com/gpu": "1"}}},
                    {"name": "sidecar", "restartPolicy": "Always", "resources": {"limits": {"nvidia.com/hostdev": "1"}}},
                ],
            },
            "status": {
                "containerStatuses": [running("a", "1970-01-01T00:00:05Z"), running("b", "1970-01-01T00:00:06Z")],
                "initContainerStatuses": [running("sidecar", "1970-01-01T00:00:09Z")],
            },
        });
        let pod = pod(serde_json::from_value(object).unwrap());
        assert_eq!(pod.gpus, [("a".to_owned(), 2), ("b".to_owned(), 0)]);
        assert_eq!((pod.started, pod.all_containers_running), (9000, true));
    }
}
