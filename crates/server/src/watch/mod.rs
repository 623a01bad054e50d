//! Watches Kubernetes objects, and reduces each to the little that the value rules need.

mod claims;
mod devices;
pub mod gpu_autoscalers;
mod group;
mod hpa;
mod metadata;
pub mod mirror;
pub mod node;
mod placement;
mod pod;
mod spreads;

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use tokio::sync::Notify;
use tokio::task::JoinSet;

pub use self::metadata::controller;
pub use self::pod::DELETION_COST;
use crate::state::{self, State};

/// `on_pod` sees each pod whole, and `None` once it is gone.
pub fn start(
    client: &Client,
    state: &Arc<State>,
    tasks: &mut JoinSet<()>,
    on_pod: impl Fn(&str, &str, Option<&Pod>) + Send + 'static,
) {
    let has_claims = Arc::new(Notify::new());
    tasks.spawn(claims::watch(client.clone(), state.clone(), has_claims.clone()));
    let shared = state.clone();
    tasks.spawn(mirror::feeding(client, state).run(
        move |namespace: &str, name: &str, object: Option<Pod>| {
            on_pod(namespace, name, object.as_ref());
            let pod = object.map(|object| pod::reduce(object, state::now()));
            if pod.as_ref().is_some_and(|pod| !pod.claims.is_empty()) {
                has_claims.notify_one();
            }
            shared.cluster.write().set_pod(namespace, name, pod);
        },
    ));
    let shared = state.clone();
    tasks.spawn(mirror::feeding(client, state).run(
        move |namespace: &str, name: &str, object: Option<_>| {
            let key = format!("HorizontalPodAutoscaler/{name}");
            shared.cluster.write().set_autoscaler(namespace, &key, object.and_then(hpa::reduce));
        },
    ));
    group::start(client, state, tasks);
}
