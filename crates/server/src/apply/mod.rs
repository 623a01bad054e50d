//! Carries out what the controller decides. Every replica watches the GpuAutoscalers, and the
//! elected one runs a driver for each. It also keeps the deletion costs under HPAs.

mod costs;
mod driver;
mod election;
mod scale;
mod update;

use std::collections::HashMap;
use std::sync::Arc;

use gpuscale_control::Options;
use kube::Client;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use self::driver::{Context, Driver, SharedExchange};
use self::election::Election;
use crate::collect::Demand;
use crate::readiness::Readiness;
use crate::service::Service;
use crate::state::State;
use crate::watch::gpu_autoscalers::{self, GpuAutoscalers};
use crate::watch::node;

pub struct ControllerSettings {
    /// The Lease is named as this is, in its namespace.
    pub service: Service,
    /// Whether to act on GpuAutoscalers.
    pub scales: bool,
    /// Whether to choose the pods that a Deployment loses, under those and under HPAs.
    pub deletion_cost: bool,
}

pub fn start(
    client: &Client,
    state: &Arc<State>,
    demand: &Demand,
    settings: ControllerSettings,
    tasks: &mut JoinSet<()>,
) {
    let election = Election::new(client.clone(), settings.service);
    let mut prerequisites = vec![state.readiness.clone()];
    tasks.spawn(node::watch(client.clone(), state.clone()));
    if settings.scales {
        let GpuAutoscalers { objects, listed } = gpu_autoscalers::start(client, state, tasks);
        prerequisites.push(listed);
        tasks.spawn(lead_when_elected(Context {
            client: client.clone(),
            state: state.clone(),
            demand: demand.clone(),
            options: Options { deletion_cost: settings.deletion_cost },
            objects,
            term: election.term(),
        }));
    }
    if settings.deletion_cost {
        tasks.spawn(costs::keep_for_hpas(client.clone(), state.clone(), election.term()));
    }
    tasks.spawn(stand(election, prerequisites));
}

async fn stand(election: Election, prerequisites: Vec<Readiness>) {
    for readiness in prerequisites {
        readiness.wait_until_ready().await;
    }
    election.run().await;
}

async fn lead_when_elected(mut context: Context) {
    loop {
        context.term.begun().await;
        tracing::info!(leader = true, "election");
        tokio::select! {
            () = context.term.ended() => tracing::info!(leader = false, "election"),
            () = keep_drivers(&context) => return,
        }
    }
}

/// Dropping this ends them all.
async fn keep_drivers(context: &Context) {
    let mut objects = context.objects.clone();
    let mut drivers = HashMap::new();
    let mut exchanges: HashMap<String, Arc<SharedExchange>> = HashMap::new();
    loop {
        exchanges.retain(|_, exchange| Arc::strong_count(exchange) > 1);
        let mut old: HashMap<_, AbortOnDropHandle<()>> = std::mem::take(&mut drivers);
        for (key, object) in objects.borrow_and_update().iter() {
            let running = old.remove(key).filter(|task| !task.is_finished());
            let start = || {
                let exchange = exchanges.entry(key.0.clone()).or_default().clone();
                let driver = Driver::new(context.clone(), exchange, key.clone(), object);
                AbortOnDropHandle::new(tokio::spawn(driver.run()))
            };
            drivers.insert(key.clone(), running.unwrap_or_else(start));
        }
        drop(old);
        if objects.changed().await.is_err() {
            return;
        }
    }
}
