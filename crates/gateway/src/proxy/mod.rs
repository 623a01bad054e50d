//! The clients' side: their connections, and each request's way through the gateway.
//!
//! ```text
//! client ─┬─► stream ─► activity ─► head
//!         └─► headers ─┬─► passive ──────────────────┬─► reply, refusal
//!                      └─► forward ─► hold, parking ─┘
//! ```

mod activity;
mod client;
mod forward;
mod head;
mod headers;
mod hold;
mod parking;
mod passive;
mod refusal;
mod reply;
mod stream;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use hyper_util::rt::TokioExecutor;
use hyper_util::server::conn::auto::Builder;
use parking_lot::Mutex;
use strum::VariantNames;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use self::activity::Activity;
use self::client::Client;
use self::hold::Hold;
pub use self::hold::Limits;
use self::parking::Parking;
pub use self::passive::PASSIVE_PATHS;
use self::passive::Passive;
use self::refusal::Refusal;
pub use self::reply::Reply;
use self::stream::ClientStream;
use crate::backend::{CONNECTION_WINDOW, STREAM_WINDOW};
use crate::net;
use crate::switchboard::Switchboard;

const HEAD_LIMIT: usize = 64 << 10;
/// Beside those of the held requests.
const FURTHER_CONNECTIONS: usize = 10_000;
/// hyper's 200 would hide a longer queue in the client.
const STREAM_LIMIT: u32 = 10_000;

pub struct Proxy {
    pub board: Arc<Switchboard>,
    hold: Hold,
    passive: Passive,
    protocols: Builder<TokioExecutor>,
    connections: Mutex<Vec<Weak<Activity>>>,
    connection_limit: usize,
    /// By cause.
    refusals: Mutex<BTreeMap<&'static str, u64>>,
    is_stopping: AtomicBool,
}

impl Proxy {
    pub fn new(board: Arc<Switchboard>, limits: Limits, passive_paths: Vec<String>) -> Self {
        let mut protocols = Builder::new(TokioExecutor::new());
        protocols.http1().max_buf_size(HEAD_LIMIT);
        (protocols.http2())
            .max_concurrent_streams(STREAM_LIMIT)
            .max_header_list_size(HEAD_LIMIT as u32)
            .max_send_buf_size(STREAM_WINDOW as usize)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        Self {
            board,
            hold: Hold::new(limits),
            passive: Passive::new(passive_paths),
            protocols,
            connections: Mutex::default(),
            connection_limit: limits.requests + FURTHER_CONNECTIONS,
            refusals: Mutex::new(Refusal::VARIANTS.iter().map(|cause| (*cause, 0)).collect()),
            is_stopping: AtomicBool::new(false),
        }
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener, port: usize) {
        loop {
            let (socket, address) = net::accept(&listener).await;
            if self.has_room_for_a_connection() {
                self.admit(socket, address, port);
            }
        }
    }

    fn has_room_for_a_connection(&self) -> bool {
        let mut connections = self.connections.lock();
        if connections.len() >= self.connection_limit {
            connections.retain(|activity| activity.strong_count() > 0);
        }
        connections.len() < self.connection_limit
    }

    fn admit(self: &Arc<Self>, socket: TcpStream, address: IpAddr, port: usize) {
        let Ok(address) = address.to_string().try_into() else { return };
        let activity = Arc::new(Activity::default());
        self.connections.lock().push(Arc::downgrade(&activity));
        let stream = ClientStream::new(socket, activity.clone(), self.hold.budget.clone());
        let client = Client {
            proxy: self.clone(),
            activity: activity.clone(),
            stream,
            parking: Parking::default(),
            address,
            port,
        };
        activity.set_task(tokio::spawn(Arc::new(client).converse()).abort_handle());
    }

    pub async fn watch_connections(self: Arc<Self>) {
        loop {
            sleep(Duration::from_secs(1)).await;
            let open = self.open_connections();
            let is_crowded = open.len() + FURTHER_CONNECTIONS / 10 > self.connection_limit;
            open.iter().for_each(|activity| activity.count_second(is_crowded));
        }
    }

    fn open_connections(&self) -> Vec<Arc<Activity>> {
        let mut connections = self.connections.lock();
        connections.retain(|activity| activity.strong_count() > 0);
        connections.iter().filter_map(Weak::upgrade).collect()
    }

    /// From now on each answer tells its client to connect anew.
    pub fn begin_to_stop(&self) {
        self.is_stopping.store(true, Relaxed);
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }

    pub async fn finish(&self) {
        self.open_connections().iter().for_each(|activity| activity.close_gracefully());
        while !self.open_connections().is_empty() {
            sleep(Duration::from_millis(50)).await;
        }
    }

    pub fn refusals(&self) -> BTreeMap<&'static str, u64> {
        self.refusals.lock().clone()
    }

    pub async fn learn_models(self: Arc<Self>) {
        self.passive.learn_models(&self.board).await;
    }
}
