//! Carries out what the controller decides. Every replica watches the GpuAutoscalers, and the
//! elected one runs a driver for each.

mod driver;
mod election;
mod pod_costs;
mod report;
mod scale;

use std::collections::HashMap;
use std::sync::Arc;

use gpuscale_control::Options;
use kube::Client;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use self::driver::{Context, Driver};
use crate::collect::Demand;
use crate::state::State;
use crate::watch::gpu_autoscalers::{self, GpuAutoscalers, Objects};

pub struct ControllerSettings {
    pub lease_namespace: String,
    pub lease_name: String,
    /// Whether to mark the least busy pods before a Deployment shrinks.
    pub deletion_cost: bool,
}

/// By UID and generation. An edit ends the old driver, so that no write under the old spec goes
/// out.
type Drivers = HashMap<(Option<String>, Option<i64>), AbortOnDropHandle<()>>;

pub fn start(
    client: &Client,
    state: &Arc<State>,
    demand: &Demand,
    settings: ControllerSettings,
    tasks: &mut JoinSet<()>,
) {
    let autoscalers = gpu_autoscalers::start(client, state, tasks);
    let context = Context {
        client: client.clone(),
        state: state.clone(),
        demand: demand.clone(),
        options: Options { deletion_cost: settings.deletion_cost },
    };
    tasks.spawn(run(context, settings, autoscalers));
}

async fn run(context: Context, settings: ControllerSettings, autoscalers: GpuAutoscalers) {
    let GpuAutoscalers { mut objects, listed } = autoscalers;
    context.state.readiness.wait_until_ready().await;
    listed.wait_until_ready().await;
    let (mut leading, _elector) =
        election::join(&context.client, &settings.lease_namespace, &settings.lease_name).await;
    let mut drivers = Drivers::new();
    loop {
        let is_leader = *leading.borrow_and_update();
        if is_leader {
            drivers = drivers_for(&objects.borrow_and_update(), drivers, &context);
        } else {
            drivers.clear();
        }
        tokio::select! {
            Ok(()) = objects.changed() => {}
            changed = leading.changed() => match changed {
                Ok(()) => tracing::info!(leader = *leading.borrow(), "election"),
                Err(_) => return,
            },
        }
    }
}

/// Keeps those of the old drivers that are still wanted and still run, and ends the others.
fn drivers_for(objects: &Objects, mut old: Drivers, context: &Context) -> Drivers {
    let mut drivers = Drivers::new();
    for object in objects.values() {
        let revision = (object.metadata.uid.clone(), object.metadata.generation);
        let running = old.remove(&revision).filter(|task| !task.is_finished());
        let start = || {
            let driver = Driver::new(context.clone(), object.clone());
            AbortOnDropHandle::new(tokio::spawn(driver.run()))
        };
        drivers.insert(revision, running.unwrap_or_else(start));
    }
    drivers
}
