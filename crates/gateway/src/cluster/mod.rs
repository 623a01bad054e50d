//! What the gateway learns from the API server, and its one write. While that cannot be reached, it
//! goes on with what it knows.
//!
//! ```text
//! GpuAutoscalers ─► members ─► follower ─► target ─┬─► feed ─► pods ─► checks, starts
//!                                                  └─► waker, models
//! the gateway's own pods ─► peers ─► link
//! ```

mod checks;
mod feed;
mod follower;
mod link;
mod members;
mod models;
mod peers;
mod pods;
mod ports;
mod starts;
mod target;
mod waker;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpuscale_api::autoscaler::GpuAutoscaler;
use gpuscale_api::gateway::{LABEL, SHARED_LABEL};
use gpuscale_mirror::{Mirror, Writers};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use tokio::task::JoinSet;

use self::feed::Feed;
use self::follower::Context;
use self::members::Members;
pub use self::peers::LINK_PATH;
use self::peers::Peers;
pub use self::ports::TargetPort;
use crate::directory::Directory;
use crate::proxy::Proxy;
use crate::workload::Sight;

pub struct InCluster {
    pub client: Client,
    pub namespace: String,
    /// The gateway's own pod. Without it, it shares no queue.
    pub pod_name: Option<String>,
    /// The GpuAutoscaler's, or the one that GpuAutoscalers know a shared gateway by.
    pub name: String,
    /// One for each address that it listens on. With none it is shared.
    pub ports: Vec<TargetPort>,
}

pub struct Membership {
    pub peers: Arc<Peers>,
    directory: Arc<Directory>,
    has_listed: Arc<AtomicBool>,
    has_been_ready: AtomicBool,
}

impl Membership {
    /// Why it is not ready. Once it has been, it stays so. A shared gateway does not wait for a
    /// workload that it fails to find.
    pub fn obstacle(&self) -> Option<String> {
        if self.has_been_ready.load(Relaxed) {
            return None;
        }
        if !self.has_listed.load(Relaxed) {
            return Some("it has not listed the GpuAutoscalers".into());
        }
        let obstacle = self.directory.all().iter().find_map(|workload| {
            let sight = workload.sight.lock();
            let is_awaited = *sight == Sight::Looking || !self.directory.is_shared;
            sight.obstacle().filter(|_| is_awaited && !sight.has_pods()).map(String::from)
        });
        self.has_been_ready.store(obstacle.is_none(), Relaxed);
        obstacle
    }
}

pub fn start(place: InCluster, proxy: &Arc<Proxy>, tasks: &mut JoinSet<()>) -> Arc<Membership> {
    let InCluster { client, namespace, pod_name, name, ports } = place;
    let directory = proxy.directory.clone();
    let pods = Api::<Pod>::namespaced(client.clone(), &namespace);

    let peers = Arc::new(Peers::new(directory.clone(), pod_name));
    let label = if directory.is_shared { SHARED_LABEL } else { LABEL };
    let own_pods =
        Mirror::new(pods.clone(), Writers::Tenants, || ()).labelled(&format!("{label}={name}"));
    let noted = peers.clone();
    tasks.spawn(own_pods.run(move |_: &str, name: &str, pod: Option<Pod>| noted.set(name, pod)));
    tasks.spawn(peers.clone().follow_the_oldest());

    let feed = Arc::new(Feed::new(pods, directory.is_shared));
    tasks.spawn(feed.clone().run());

    let has_listed = Arc::new(AtomicBool::new(false));
    let listed = has_listed.clone();
    let autoscalers = Api::<GpuAutoscaler>::namespaced(client.clone(), &namespace);
    let mirror = Mirror::new(autoscalers, Writers::Tenants, move || listed.store(true, Relaxed));
    let mirror = if directory.is_shared { mirror } else { mirror.only(&name) };
    let context = Context::new(client, namespace, proxy.clone(), feed);
    let members = Arc::new(Members::new(context, peers.clone(), name, ports));
    tasks.spawn(members.clone().keep_tidy());
    tasks.spawn(mirror.run(move |_: &str, name: &str, object| members.set(name, object)));
    Arc::new(Membership { peers, directory, has_listed, has_been_ready: AtomicBool::new(false) })
}
