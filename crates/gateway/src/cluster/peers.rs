//! Finds the granter: the oldest gateway pod that answers. That one stays it while it terminates, so
//! the queue changes hands only when it has no requests of its own left.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use gpuscale_api::gateway::PORT_NAME;
use gpuscale_mirror::pod::{address, holds, is_finished, named_port};
use http::header::{CONNECTION, UPGRADE};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::link::{self, Role};
use crate::directory::Directory;
use crate::switchboard::Switchboard;
use crate::wire::http1::Connection;
use crate::wire::{Client, Head, Side};

pub const LINK_PATH: &str = "/queue";
/// Pods of releases that differ in it share no queue, and split the slots.
const PROTOCOL: &str = "gpuscale-queue/4";
const SEARCH_PERIOD: Duration = Duration::from_millis(100);
const HANDSHAKE_LIMIT: Duration = Duration::from_millis(500);

pub struct Peers {
    directory: Arc<Directory>,
    is_following: watch::Sender<bool>,
    links: AtomicUsize,
    own_name: Option<String>,
    /// The gateway's pods, this one too, by name.
    pods: Mutex<BTreeMap<String, Peer>>,
}

#[derive(Clone, Copy)]
struct Peer {
    created: i64,
    address: SocketAddr,
    /// Whether the Service sends to it.
    is_ready: bool,
}

impl Peer {
    fn of(pod: &Pod) -> Option<Self> {
        let address = SocketAddr::new(address(pod)?, named_port(pod.spec.as_ref()?, PORT_NAME)?);
        let created = pod.metadata.creation_timestamp.as_ref()?.0.as_second();
        let is_ready = pod.metadata.deletion_timestamp.is_none()
            && pod.status.as_ref().is_some_and(|status| holds(status, "Ready"));
        // A finished pod's address may be another's by now.
        (!is_finished(pod)).then_some(Self { created, address, is_ready })
    }
}

impl Peers {
    pub fn new(directory: Arc<Directory>, own_name: Option<String>) -> Self {
        let is_following = watch::Sender::new(false);
        Self {
            directory,
            is_following,
            links: AtomicUsize::new(0),
            own_name,
            pods: Mutex::default(),
        }
    }

    pub fn set(&self, name: &str, pod: Option<Pod>) {
        let mut pods = self.pods.lock();
        match pod.as_ref().and_then(Peer::of) {
            Some(peer) => pods.insert(name.to_owned(), peer),
            None => pods.remove(name),
        };
        drop(pods);
        self.directory.all().iter().for_each(|workload| self.introduce(&workload.board));
    }

    /// Tells a workload's pool how many they are.
    pub fn introduce(&self, board: &Switchboard) {
        let ready = self.pods.lock().values().filter(|peer| peer.is_ready).count();
        board.edit(|pool, now| pool.set_gateway_pods(now, ready));
    }

    pub fn links(&self) -> usize {
        self.links.load(Relaxed)
    }

    /// A granter that comes to follow another lets its own followers go.
    async fn keep_link(&self, connection: Connection, role: Role) -> anyhow::Result<()> {
        let mut is_following = self.is_following.subscribe();
        self.links.fetch_add(1, Relaxed);
        let outcome = tokio::select! {
            outcome = link::run(&self.directory, connection, role) => outcome,
            _ = is_following.wait_for(|it| *it), if role == Role::Granter => Ok(()),
        };
        self.links.fetch_sub(1, Relaxed);
        outcome
    }

    pub async fn follow_the_oldest(self: Arc<Self>) {
        loop {
            for (name, from, to) in self.older_pods() {
                let Ok(Some(connection)) = timeout(HANDSHAKE_LIMIT, dial(from, to)).await else {
                    continue;
                };
                tracing::info!(granter = name, "sharing one queue");
                self.is_following.send_replace(true);
                let ended = self.keep_link(connection, Role::Follower).await;
                self.is_following.send_replace(false);
                let cause = ended.err().map(|error| format!("{error:#}"));
                tracing::info!(granter = name, cause, "no longer sharing its queue");
                break;
            }
            sleep(SEARCH_PERIOD).await;
        }
    }

    /// The oldest first. Each has its name, this pod's address, and its own.
    fn older_pods(&self) -> Vec<(String, IpAddr, SocketAddr)> {
        let pods = self.pods.lock();
        let Some((own_name, own)) =
            self.own_name.as_ref().and_then(|name| pods.get_key_value(name))
        else {
            return Vec::new();
        };
        let mut older = Vec::from_iter(
            pods.iter().filter(|(name, peer)| (peer.created, *name) < (own.created, own_name)),
        );
        older.sort_by_key(|(name, peer)| (peer.created, *name));
        older
            .into_iter()
            .map(|(name, peer)| (name.clone(), own.address.ip(), peer.address))
            .collect()
    }

    /// Whether a follower may join. It must come from one of the gateway's own pods.
    pub fn admit(
        &self,
        request: &Request<()>,
        from: IpAddr,
    ) -> Result<(), (StatusCode, &'static str)> {
        let is_other = |name: &String| Some(name) != self.own_name.as_ref();
        if !self.pods.lock().iter().any(|(name, peer)| peer.address.ip() == from && is_other(name))
        {
            return Err((StatusCode::FORBIDDEN, "only this gateway's own pods share its queue"));
        }
        if request.headers().get(UPGRADE).is_none_or(|protocol| protocol != PROTOCOL) {
            return Err((StatusCode::UPGRADE_REQUIRED, PROTOCOL));
        }
        if *self.is_following.borrow() {
            return Err((StatusCode::CONFLICT, "another pod keeps the queue"));
        }
        Ok(())
    }

    pub fn take_follower(self: &Arc<Self>, mut connection: Connection) {
        let peers = self.clone();
        tokio::spawn(async move {
            let mut switch = Response::new(());
            *switch.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
            ask_for_upgrade(switch.headers_mut());
            connection.answer(Head { message: switch, length: None })?;
            poll_fn(|cx| connection.poll_flush(cx)).await?;
            peers.keep_link(connection, Role::Granter).await
        });
    }
}

async fn dial(from: IpAddr, to: SocketAddr) -> Option<Connection> {
    let mut request = Request::get(LINK_PATH).body(()).ok()?;
    ask_for_upgrade(request.headers_mut());
    let mut connection = Connection::open(to, Some(from)).await.ok()?;
    let answer = connection.call(&Head { message: request, length: Some(0) }, to).await.ok()?;
    (answer.message.status() == StatusCode::SWITCHING_PROTOCOLS).then_some(connection)
}

fn ask_for_upgrade(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static(PROTOCOL));
}
