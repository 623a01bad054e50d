//! The GpuAutoscaler controller. Every replica watches the objects, and the elected one runs a loop
//! for each.

mod deletion_cost;
mod observe;
mod resource;
mod scaler;
mod status;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use kube::runtime::watcher::Config;
use kube::{Api, Client};
use kube_lease_manager::LeaseManagerBuilder;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use self::resource::GpuAutoscaler;
use crate::collect::servers::Servers;
use crate::state::{Readiness, State};
use crate::watch::mirror;

const LEASE_SECONDS: u64 = 10;

#[derive(Clone)]
pub struct ControllerSettings {
    /// The Lease's namespace and name.
    pub lease: (String, String),
    /// Whether to mark the least busy pods before a Deployment shrinks.
    pub deletion_cost: bool,
}

#[derive(Clone)]
struct Context {
    client: Client,
    state: Arc<State>,
    servers: Arc<Servers>,
    deletion_cost: bool,
}

/// By namespace and name.
type Objects = HashMap<(String, String), GpuAutoscaler>;

fn key(name: &str) -> String {
    format!("GpuAutoscaler/{name}")
}

pub fn start(
    client: &Client,
    state: &Arc<State>,
    servers: &Arc<Servers>,
    settings: &ControllerSettings,
    tasks: &mut JoinSet<()>,
) {
    let ((changes, objects), shared) = (watch::channel(Objects::new()), state.clone());
    // Not the server's own readiness: without the CRD, HPAs must still get their metrics.
    let listed = Readiness::default();
    tasks.spawn(mirror(
        Api::all(client.clone()),
        Config::default(),
        &listed,
        move |namespace, name, object: Option<GpuAutoscaler>| {
            shared.cluster.write().set_autoscaler(
                namespace,
                &key(name),
                object.as_ref().map(Into::into),
            );
            let key = (namespace.to_owned(), name.to_owned());
            changes.send_modify(|objects| match object {
                Some(object) => drop(objects.insert(key, object)),
                None => drop(objects.remove(&key)),
            });
        },
    ));
    let (client, state, servers) = (client.clone(), state.clone(), servers.clone());
    let context = Context { client, state, servers, deletion_cost: settings.deletion_cost };
    tasks.spawn(run(context, settings.lease.clone(), listed, objects));
}

async fn run(
    context: Context,
    lease: (String, String),
    listed: Readiness,
    mut objects: watch::Receiver<Objects>,
) {
    for readiness in [&context.state.readiness, &listed] {
        readiness.wait_until(|reasons| reasons.is_empty()).await;
    }
    let (mut leading, _elector) = elect(&context.client, lease).await;
    // By UID and generation, so that a new spec gets a new loop.
    let mut loops: HashMap<(Option<String>, Option<i64>), AbortOnDropHandle<()>> = HashMap::new();
    loop {
        let (is_leader, mut old) = (*leading.borrow_and_update(), std::mem::take(&mut loops));
        for object in objects.borrow_and_update().values().filter(|_| is_leader) {
            let id = (object.metadata.uid.clone(), object.metadata.generation);
            let start = || {
                AbortOnDropHandle::new(tokio::spawn(scaler::run(context.clone(), object.clone())))
            };
            let running = old.remove(&id).filter(|task| !task.is_finished());
            loops.insert(id, running.unwrap_or_else(start));
        }
        drop(old);
        tokio::select! {
            Ok(()) = objects.changed() => {}
            changed = leading.changed() => match changed {
                Ok(()) => tracing::info!(leader = *leading.borrow(), "election"),
                Err(_) => return,
            },
        }
    }
}

async fn elect(
    client: &Client,
    (namespace, name): (String, String),
) -> (watch::Receiver<bool>, impl Send + use<>) {
    // Two servers outside a cluster can have one host name.
    let identity = format!(
        "{}_{:x}",
        std::env::var("HOSTNAME").unwrap_or_default(),
        RandomState::new().hash_one(0)
    );
    loop {
        let builder = LeaseManagerBuilder::new(client.clone(), &name)
            .with_namespace(&namespace)
            .with_identity(&identity);
        match builder.with_grace(LEASE_SECONDS / 2).with_duration(LEASE_SECONDS).build().await {
            Ok(manager) => return manager.watch().await,
            Err(error) => {
                tracing::warn!(%error, "cannot create the controller's Lease; trying again")
            }
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}
