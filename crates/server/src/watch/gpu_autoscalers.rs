//! GpuAutoscalers, which are kept whole for the controller.

use std::collections::HashMap;
use std::sync::Arc;

use gpuscale_api::autoscaler::GpuAutoscaler;
use gpuscale_control::autoscaler::{key, reduce};
use kube::Client;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::mirror::mirror_all;
use crate::readiness::Readiness;
use crate::state::State;

/// By namespace and name.
pub type Objects = HashMap<(String, String), GpuAutoscaler>;

pub struct GpuAutoscalers {
    pub objects: watch::Receiver<Objects>,
    /// Not the server's own readiness: without the CRD, HPAs must still get their metrics.
    pub listed: Readiness,
}

pub fn start(client: &Client, state: &Arc<State>, tasks: &mut JoinSet<()>) -> GpuAutoscalers {
    let (changes, objects) = watch::channel(Objects::new());
    let listed = Readiness::default();
    let state = state.clone();
    tasks.spawn(mirror_all(client, &listed, move |namespace, name, object| {
        state.cluster.write().set_autoscaler(namespace, &key(name), object.as_ref().map(reduce));
        let key = (namespace.to_owned(), name.to_owned());
        changes.send_modify(|objects| {
            match object {
                Some(object) => objects.insert(key, object),
                None => objects.remove(&key),
            };
        });
    }));
    GpuAutoscalers { objects, listed }
}
