//! What the gateway learns from the API server, and its one write. While that cannot be reached, it
//! goes on with what it knows.
//!
//! ```text
//! the GpuAutoscaler ─► target ─┬─► pods ─► checks, starts    the gateway's own pods ─► peers ─► link
//!                              └─► waker, models
//! ```

mod checks;
mod link;
mod models;
mod peers;
mod pods;
mod starts;
mod target;
mod waker;

use std::sync::Arc;
use std::time::Duration;

use gpuscale_api::autoscaler::{GpuAutoscaler, TargetRef};
use gpuscale_api::gateway::LABEL;
use gpuscale_mirror::{Mirror, Writers};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

pub use self::peers::LINK_PATH;
use self::peers::Peers;
use self::pods::Pods;
pub use self::pods::TargetPort;
use self::starts::Starts;
use self::target::Target;
use self::waker::Waker;
use crate::pool::Orders;
use crate::proxy::Proxy;

const RETRY: Duration = Duration::from_secs(1);

pub struct Workload {
    pub client: Client,
    pub namespace: String,
    /// Of the GpuAutoscaler.
    pub name: String,
    /// The gateway's own pod. Without it, it shares no queue.
    pub pod_name: Option<String>,
    /// One for each address that it listens on.
    pub ports: Vec<TargetPort>,
}

pub struct Membership {
    pub peers: Arc<Peers>,
    /// Why it is not ready. Once it has listed its pods, it stays so.
    obstacle: Mutex<Option<String>>,
    /// Why it still serves the pods of an earlier target.
    astray: Mutex<Option<String>>,
}

impl Membership {
    pub fn obstacle(&self) -> Option<String> {
        self.obstacle.lock().clone()
    }

    pub fn why_astray(&self) -> Option<String> {
        self.astray.lock().clone()
    }

    fn explain(&self, why: String) {
        if let Some(obstacle) = &mut *self.obstacle.lock() {
            *obstacle = why;
        }
    }
}

pub fn start(workload: Workload, proxy: &Arc<Proxy>, tasks: &mut JoinSet<()>) -> Arc<Membership> {
    let Workload { client, namespace, name, .. } = &workload;
    let peers = Arc::new(Peers::new(proxy.board.clone(), workload.pod_name.clone()));
    let own_pods =
        Mirror::new(workload.pods(), Writers::Tenants, || ()).labelled(&format!("{LABEL}={name}"));
    let noted = peers.clone();
    tasks.spawn(own_pods.run(move |_: &str, name: &str, pod: Option<Pod>| noted.set(name, pod)));
    tasks.spawn(peers.clone().follow_the_oldest());

    let (targets, newest_target) = watch::channel(None);
    let autoscalers = Api::<GpuAutoscaler>::namespaced(client.clone(), namespace);
    let mirror = Mirror::new(autoscalers, Writers::Tenants, || ()).only(name);
    tasks.spawn(mirror.run(take_orders(proxy.clone(), targets)));

    let obstacle = format!("it has not seen the GpuAutoscaler {name} in namespace {namespace}");
    let membership = Arc::new(Membership {
        peers,
        obstacle: Mutex::new(Some(obstacle)),
        astray: Mutex::default(),
    });
    tasks.spawn(follow_target(workload, proxy.clone(), membership.clone(), newest_target));
    membership
}

impl Workload {
    fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }
}

fn take_orders(
    proxy: Arc<Proxy>,
    targets: watch::Sender<Option<TargetRef>>,
) -> impl FnMut(&str, &str, Option<GpuAutoscaler>) {
    let mut orders = Orders::default();
    move |_, _, autoscaler| {
        match &autoscaler {
            Some(autoscaler) => orders = Orders::of(autoscaler),
            // Nobody else would wake a workload whose GpuAutoscaler was deleted in its sleep.
            None => {
                orders.author = None;
                orders.draining.clear();
            }
        }
        proxy.board.edit(|pool, now| pool.set_orders(now, &orders));
        if let Some(status) = autoscaler.as_ref().and_then(|it| it.status.as_ref()) {
            proxy.passive.listings.lock().set_stored(proxy.board.now(), models::stored_in(status));
        }
        if let Some(target) = autoscaler.map(|it| it.spec.scale_target_ref) {
            targets.send_if_modified(|known| known.replace(target.clone()) != Some(target));
        }
    }
}

/// It keeps one target's pods until it can read the next one's scale.
async fn follow_target(
    workload: Workload,
    proxy: Arc<Proxy>,
    membership: Arc<Membership>,
    mut targets: watch::Receiver<Option<TargetRef>>,
) {
    let board = &proxy.board;
    let starts = Arc::new(Starts::new(board.clone()));
    let mut watching: Option<AbortOnDropHandle<()>> = None;
    let mut served: Option<TargetRef> = None;
    while let Ok(Some(reference)) = targets.wait_for(Option::is_some).await.map(|it| it.clone()) {
        let target = match Target::find(&workload.client, &workload.namespace, &reference).await {
            Ok(target) => target,
            Err(error) => {
                let why = format!(
                    "cannot read the scale of {} {}: {error}",
                    reference.kind, reference.name
                );
                tracing::warn!("{why}");
                let is_astray = served.as_ref().is_some_and(|served| *served != reference);
                *membership.astray.lock() = is_astray.then(|| why.clone());
                membership.explain(why);
                sleep(RETRY).await;
                continue;
            }
        };
        if served.replace(reference.clone()).is_some_and(|earlier| earlier != reference) {
            proxy.passive.listings.lock().forget(board.now());
        }
        *membership.astray.lock() = None;
        if let Some(earlier) = watching.take() {
            earlier.abort();
            let _ = earlier.await;
        }
        membership.explain("it has not listed the workload's pods".into());
        let listed = membership.clone();
        let mirror =
            Mirror::new(workload.pods(), Writers::Tenants, move || *listed.obstacle.lock() = None);
        let mut pods = Pods::new(board.clone(), workload.ports.clone(), starts.clone());
        let run = mirror
            .labelled(&target.selector)
            .run(move |_: &str, name: &str, pod| pods.set(name, pod));
        watching = Some(AbortOnDropHandle::new(tokio::spawn(run)));

        let autoscalers = Api::namespaced(workload.client.clone(), &workload.namespace);
        let waker = Waker { board, target: &target, autoscalers, name: &workload.name };
        tokio::select! {
            () = waker.run() => {}
            () = models::keep_learning(&proxy, workload.ports.len()) => {}
            () = starts.look_for_missing_volumes(&workload.client, &workload.namespace) => {}
            _ = targets.changed() => {}
        }
    }
}
