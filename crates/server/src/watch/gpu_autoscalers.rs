//! GpuAutoscalers, which are kept for the controller.

use std::collections::HashMap;
use std::sync::Arc;

use gpuscale_api::autoscaler::GpuAutoscaler;
use gpuscale_control::reduce;
use gpuscale_core::cluster::Autoscaler;
use gpuscale_mirror::Writers;
use kube::api::ObjectMeta;
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::mirror;
use crate::readiness::Readiness;
use crate::state::State;

/// By namespace and name.
pub type Objects = HashMap<(String, String), Arc<GpuAutoscaler>>;

pub struct GpuAutoscalers {
    /// It always has the newest objects, and tells of a change when one comes or goes.
    pub objects: watch::Receiver<Objects>,
    /// Not the server's own readiness: without the CRD, HPAs must still get their metrics.
    pub listed: Readiness,
}

pub fn start(client: &Client, state: &Arc<State>, tasks: &mut JoinSet<()>) -> GpuAutoscalers {
    let (changes, objects) = watch::channel(Objects::new());
    let listed = Readiness::default();
    let state = state.clone();
    let mirror = mirror::awaited(Api::all(client.clone()), Writers::Tenants, &listed);
    tasks.spawn(mirror.run(move |namespace: &str, name: &str, object: Option<GpuAutoscaler>| {
        state.cluster.write().set_autoscaler(
            namespace,
            &Autoscaler::own_key(name),
            object.as_ref().map(reduce),
        );
        let key = (namespace.to_owned(), name.to_owned());
        let object = object.map(without_notes).map(Arc::new);
        state.autoscalers.set(&key, object.clone());
        changes.send_if_modified(|objects| match object {
            Some(object) => objects.insert(key, object).is_none(),
            None => objects.remove(&key).is_some(),
        });
    }));
    GpuAutoscalers { objects, listed }
}

fn without_notes(object: GpuAutoscaler) -> GpuAutoscaler {
    let ObjectMeta { namespace, name, uid, generation, .. } = object.metadata;
    let metadata = ObjectMeta { namespace, name, uid, generation, ..ObjectMeta::default() };
    GpuAutoscaler { metadata, ..object }
}
