//! Workloads and Services.

use std::sync::Arc;

use gpuscale_core::cluster::{Group, GroupKind, GroupScale};
use gpuscale_core::selector::Selector;
use gpuscale_mirror::Watched;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::Client;
use tokio::task::JoinSet;

use super::metadata::{controller_reference, selector};
use super::mirror;
use crate::state::State;

pub fn start(client: &Client, state: &Arc<State>, tasks: &mut JoinSet<()>) {
    tasks.spawn(watch(client, state, GroupKind::Deployment, deployment));
    tasks.spawn(watch(client, state, GroupKind::StatefulSet, stateful_set));
    tasks.spawn(watch(client, state, GroupKind::ReplicaSet, replica_set));
    tasks.spawn(watch(client, state, GroupKind::Job, job));
    tasks.spawn(watch(client, state, GroupKind::Service, service));
}

fn watch<K: Watched>(
    client: &Client,
    state: &Arc<State>,
    kind: GroupKind,
    reduce: fn(K) -> Group,
) -> impl Future<Output = ()> + use<K> {
    let shared = state.clone();
    mirror::feeding(client, state).run(move |namespace: &str, name: &str, object: Option<K>| {
        let group = object.map(reduce);
        shared.cluster.write().set_group(kind, namespace, name, group);
    })
}

fn deployment(Deployment { metadata, spec, status }: Deployment) -> Group {
    let spec = spec.unwrap_or_default();
    let status = status.unwrap_or_default();
    let failure = status.conditions.into_iter().flatten().find(|it| it.type_ == "ReplicaFailure");
    let scale = GroupScale {
        failure: failure.and_then(|it| it.message),
        ..counts(spec.replicas, status.replicas)
    };
    scalable(metadata, spec.selector, scale)
}

fn stateful_set(StatefulSet { metadata, spec, status }: StatefulSet) -> Group {
    let spec = spec.unwrap_or_default();
    let scale = GroupScale {
        is_ordered: spec.pod_management_policy.as_deref() != Some("Parallel"),
        first_ordinal: spec.ordinals.and_then(|it| it.start?.try_into().ok()).unwrap_or(0),
        ..counts(spec.replicas, status.map(|it| it.replicas))
    };
    scalable(metadata, spec.selector, scale)
}

fn replica_set(ReplicaSet { metadata, spec, status }: ReplicaSet) -> Group {
    let spec = spec.unwrap_or_default();
    scalable(metadata, spec.selector, counts(spec.replicas, status.map(|it| it.replicas)))
}

fn job(job: Job) -> Group {
    group(job.metadata, job.spec.and_then(|spec| selector(spec.selector?)))
}

fn service(service: Service) -> Group {
    let spec = service.spec.unwrap_or_default();
    let labels = spec.selector.filter(|labels| !labels.is_empty());
    let only_port = match spec.ports.as_deref() {
        Some([port]) => port.target_port.as_ref().map(|port| match port {
            IntOrString::Int(number) => number.to_string().into(),
            IntOrString::String(name) => name.as_str().into(),
        }),
        _ => None,
    };
    Group { only_port, ..group(service.metadata, labels.map(Selector::from)) }
}

fn counts(wanted: Option<i32>, existing: Option<i32>) -> GroupScale {
    let count = |count: Option<i32>| count.unwrap_or(0).max(0).unsigned_abs();
    GroupScale { wanted: count(wanted), existing: count(existing), ..GroupScale::default() }
}

fn scalable(mut metadata: ObjectMeta, pods: LabelSelector, scale: GroupScale) -> Group {
    let resource_version = metadata.resource_version.take().unwrap_or_default();
    let scale = Some(GroupScale { resource_version, ..scale }.into());
    Group { scale, ..group(metadata, selector(pods)) }
}

fn group(metadata: ObjectMeta, selector: Option<Selector>) -> Group {
    let controller = controller_reference(&metadata);
    Group { labels: metadata.labels.unwrap_or_default(), selector, controller, ..Group::default() }
}
