//! The clients' side: their connections, and each request's way through the gateway.
//!
//! ```text
//! connection ─► headers ─► call ─┬─► route ─► forward ─► hold, ask ─┬─► relay ─► room, upload
//!                                └─► passive ─► lists ──────────────┘
//! ```

mod ask;
mod call;
mod connection;
mod forward;
mod grpc;
mod headers;
mod hold;
mod limits;
mod lists;
mod passive;
mod relay;
mod room;
mod route;
mod upload;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::{HeaderValue, Method};
use parking_lot::Mutex;
use strum::VariantNames;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use self::call::Call;
pub use self::forward::Routing;
use self::limits::Hold;
pub use self::limits::Limits;
use self::room::Room;
use self::upload::Upload;
use crate::directory::Directory;
use crate::kind::{self, Kind};
use crate::refusal::Refusal;
use crate::request::Request;
use crate::time::Moment;
use crate::wire::{Client, HEAD_LIMIT, RequestHead, socket};

/// Beside those of the held requests.
const FURTHER_CONNECTIONS: usize = 10_000;

pub struct Proxy {
    pub directory: Arc<Directory>,
    pub hold: Hold,
    passive_paths: Vec<String>,
    limits: Limits,
    routing: Routing,
    /// For the bodies that are kept, and for those that must be read for their models.
    room: Room,
    reception: Room,
    /// One for each further connection that it may have.
    connections: Arc<Semaphore>,
    /// One for each further large head that may be on its way.
    large_heads: Semaphore,
    /// By cause.
    refusals: Mutex<BTreeMap<&'static str, u64>>,
    is_stopping: AtomicBool,
    is_finishing: AtomicBool,
}

/// Where a client's connection has come from, and to.
#[derive(Clone)]
struct Origin {
    address: HeaderValue,
    /// A position among the gateway's.
    port: usize,
}

/// Why a request gets no answer of a pod's.
enum Stop {
    ClientLeft,
    Refused(Refusal),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl Proxy {
    pub fn new(
        directory: Arc<Directory>,
        limits: Limits,
        routing: Routing,
        passive_paths: Vec<String>,
    ) -> Self {
        Self {
            // However much is held, the largest body must find room to be read for its model.
            reception: Room::new(2 * limits.bytes),
            room: Room::new(limits.bytes),
            directory,
            hold: Hold::new(limits),
            passive_paths,
            limits,
            routing,
            connections: Arc::new(Semaphore::new(limits.requests + FURTHER_CONNECTIONS)),
            large_heads: Semaphore::new(limits.bytes / HEAD_LIMIT),
            refusals: Mutex::new(Refusal::VARIANTS.iter().map(|cause| (*cause, 0)).collect()),
            is_stopping: AtomicBool::new(false),
            is_finishing: AtomicBool::new(false),
        }
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener, port: usize) {
        loop {
            let (socket, address) = socket::accept(&listener).await;
            let Ok(place) = self.connections.clone().try_acquire_owned() else { continue };
            let Ok(address) = address.to_string().try_into() else { continue };
            let proxy = self.clone();
            tokio::spawn(async move {
                proxy.converse(socket, Origin { address, port }).await;
                drop(place);
            });
        }
    }

    async fn answer(&self, client: &mut dyn Client, mut head: RequestHead, origin: &Origin) {
        let is_grpc = kind::is_grpc(&head.message);
        if head.message.method() == Method::CONNECT {
            let refusal = Refusal::BadRequest("CONNECT is not passed on");
            return self.refuse(client, &refusal, is_grpc).await;
        }
        headers::prepare_request(&mut head.message, &origin.address);
        let caller = headers::caller(head.message.headers(), self.directory.key());
        let call = Call {
            upload: Upload::new(head.length, is_grpc),
            client,
            head,
            port: origin.port,
            request: Request { caller, ..Request::default() },
            awaits_prompt: false,
            is_body_known: false,
        };
        let outcome = match Kind::of(&call.head.message, &self.passive_paths) {
            Kind::Work if !self.asks_for_models(&call) => self.answer_work(call).await,
            kind => Box::pin(self.answer_passive(call, kind)).await,
        };
        if let Err(Stop::Refused(refusal)) = outcome {
            Box::pin(self.refuse(client, &refusal, is_grpc)).await;
        }
    }

    async fn answer_work(&self, mut call: Call<'_>) -> Result<(), Stop> {
        call.awaits_prompt = self.routing == Routing::Prefix && call.may_have_prompt();
        let workload = self.route(&mut call).await?;
        self.forward(call, &workload.board).await
    }

    /// Whether it neither wakes a workload nor takes a slot to ask for this.
    pub fn is_poll(&self, path: &str) -> bool {
        let request = http::Request::get(path).body(());
        request.is_ok_and(|request| Kind::of(&request, &self.passive_paths) == Kind::Poll)
    }

    async fn refuse(&self, client: &mut dyn Client, refusal: &Refusal, is_grpc: bool) {
        *self.refusals.lock().entry(refusal.into()).or_default() += 1;
        tracing::debug!(%refusal, "refused");
        let _ = refusal.reply(is_grpc).send(client).await;
    }

    pub fn refusals(&self) -> BTreeMap<&'static str, u64> {
        self.refusals.lock().clone()
    }

    fn is_room_missed(&self) -> bool {
        self.room.is_missed() || self.reception.is_missed()
    }

    fn is_crowded(&self) -> bool {
        self.connections.available_permits() < FURTHER_CONNECTIONS / 10
    }
}

/// Stopping.
impl Proxy {
    /// From now on each answer tells its client to connect anew.
    pub fn begin_to_stop(&self) {
        self.is_stopping.store(true, Relaxed);
        let time_left = self.limits.time.as_nanos() as Moment;
        for workload in self.directory.all() {
            workload.board.edit(|pool, _| pool.shorten_batch_wait(time_left));
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }

    fn is_finishing(&self) -> bool {
        self.is_finishing.load(Relaxed)
    }

    /// Closes the idle connections, and waits for the others.
    pub async fn finish(&self) {
        self.is_finishing.store(true, Relaxed);
        while self.connections.available_permits() < self.limits.requests + FURTHER_CONNECTIONS {
            sleep(Duration::from_millis(50)).await;
        }
    }
}
