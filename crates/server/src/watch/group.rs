//! Workloads and Services.

use std::sync::Arc;

use gpuscale_core::cluster::selector::Selector;
use gpuscale_core::cluster::{Group, GroupKind};
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Service;
use kube::Client;
use tokio::task::JoinSet;

use super::metadata::{controller_reference, selector};
use super::mirror::{Watched, mirror_all};
use crate::state::State;

pub fn start(client: &Client, state: &Arc<State>, tasks: &mut JoinSet<()>) {
    tasks.spawn(watch(client, state, GroupKind::Deployment, |it: Deployment| {
        selector(it.spec?.selector)
    }));
    tasks.spawn(watch(client, state, GroupKind::StatefulSet, |it: StatefulSet| {
        selector(it.spec?.selector)
    }));
    tasks.spawn(watch(client, state, GroupKind::ReplicaSet, |it: ReplicaSet| {
        selector(it.spec?.selector)
    }));
    tasks.spawn(watch(client, state, GroupKind::Job, |it: Job| selector(it.spec?.selector?)));
    tasks.spawn(watch(client, state, GroupKind::Service, |it: Service| {
        it.spec?.selector.filter(|labels| !labels.is_empty()).map(Selector::from)
    }));
}

fn watch<K: Watched + 'static>(
    client: &Client,
    state: &Arc<State>,
    kind: GroupKind,
    selector_of: fn(K) -> Option<Selector>,
) -> impl Future<Output = ()> + use<K> {
    let shared = state.clone();
    mirror_all(client, &state.readiness, move |namespace, name, object: Option<K>| {
        let group = object.map(|mut object| Group {
            labels: object.meta_mut().labels.take().unwrap_or_default(),
            controller: controller_reference(object.meta()),
            selector: selector_of(object),
        });
        shared.cluster.write().set_group(kind, namespace, name, group);
    })
}
