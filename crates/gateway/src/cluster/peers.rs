//! Finds the granter: the oldest gateway pod that answers. That one stays it while it terminates, so
//! the queue changes hands only when it has no requests of its own left.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use gpuscale_api::gateway::PORT_NAME;
use gpuscale_mirror::pod::{address, is_finished, named_port};
use http::header::{CONNECTION, HOST, UPGRADE};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::upgrade::Upgraded;
use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::link;
use crate::backend::{Connection, Upload};
use crate::switchboard::Switchboard;

pub const LINK_PATH: &str = "/queue";
const PROTOCOL: &str = "gpuscale-queue/1";
const SEARCH_PERIOD: Duration = Duration::from_millis(100);
const HANDSHAKE_LIMIT: Duration = Duration::from_millis(500);

pub struct Peers {
    board: Arc<Switchboard>,
    own_name: Option<String>,
    /// The gateway's pods, this one too, by name.
    pods: Mutex<BTreeMap<String, Peer>>,
}

#[derive(Clone, Copy)]
struct Peer {
    created: i64,
    address: SocketAddr,
}

impl Peer {
    fn of(pod: &Pod) -> Option<Self> {
        let address = SocketAddr::new(address(pod)?, named_port(pod.spec.as_ref()?, PORT_NAME)?);
        let created = pod.metadata.creation_timestamp.as_ref()?.0.as_second();
        // A finished pod's address may be another's by now.
        (!is_finished(pod)).then_some(Self { created, address })
    }
}

impl Peers {
    pub fn new(board: Arc<Switchboard>, own_name: Option<String>) -> Self {
        Self { board, own_name, pods: Mutex::default() }
    }

    pub fn set(&self, name: &str, pod: Option<Pod>) {
        let mut pods = self.pods.lock();
        match pod.as_ref().and_then(Peer::of) {
            Some(peer) => pods.insert(name.to_owned(), peer),
            None => pods.remove(name),
        };
    }

    pub async fn follow_the_oldest(self: Arc<Self>) {
        loop {
            for (name, from, to) in self.older_pods() {
                let Ok(Some(connection)) = timeout(HANDSHAKE_LIMIT, dial(from, to)).await else {
                    continue;
                };
                tracing::info!(granter = name, "sharing one queue");
                let ended =
                    link::run(&self.board, connection, |queue, now, link| queue.follow(now, link));
                let cause = ended.await.err().map(|error| format!("{error:#}"));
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

    /// Takes a follower, if it comes from one of the gateway's own pods.
    pub fn accept(
        &self,
        request: Request<Incoming>,
        from: IpAddr,
    ) -> Result<Response<()>, (StatusCode, &'static str)> {
        let is_other = |name: &String| Some(name) != self.own_name.as_ref();
        if !self.pods.lock().iter().any(|(name, peer)| peer.address.ip() == from && is_other(name))
        {
            return Err((StatusCode::FORBIDDEN, "only this gateway's own pods share its queue"));
        }
        if request.headers().get(UPGRADE).is_none_or(|protocol| protocol != PROTOCOL) {
            return Err((StatusCode::UPGRADE_REQUIRED, PROTOCOL));
        }
        if !self.board.view(|queue, _| queue.is_granter()) {
            return Err((StatusCode::CONFLICT, "another pod keeps the queue"));
        }
        let board = self.board.clone();
        tokio::spawn(async move {
            let connection = hyper::upgrade::on(request).await?;
            link::run(&board, connection, |queue, _, link| queue.add_follower(link)).await
        });
        let mut switch = Response::new(());
        *switch.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        ask_for_upgrade(switch.headers_mut());
        Ok(switch)
    }
}

async fn dial(from: IpAddr, to: SocketAddr) -> Option<Upgraded> {
    let mut request =
        Request::get(LINK_PATH).header(HOST, to.to_string()).body(Upload::default()).ok()?;
    ask_for_upgrade(request.headers_mut());
    let mut connection = Connection::open(to, Some(from)).await.ok()?;
    let answer = connection.send(request).await.ok()?;
    connection.drive_until(hyper::upgrade::on(answer)).await.ok()
}

fn ask_for_upgrade(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static(PROTOCOL));
}
