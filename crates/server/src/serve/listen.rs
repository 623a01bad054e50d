//! Accepts HTTPS connections, and lets them finish when the server stops.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Context;
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// For a request's headers to arrive, and so also for an idle connection. Longer than an HPA's
/// period.
const IDLE_LIMIT: Duration = Duration::from_secs(30);
const DRAIN_LIMIT: Duration = Duration::from_secs(10);

/// By `Standing`. Past its limit the oldest connection of a standing is closed, so a flood
/// displaces only its like.
const LIMITS: [usize; 3] = [512, 1024, 1024];
const BUFFER_LIMIT: usize = 64 << 10;

/// The best identity that a connection has shown. At first it has none, which is 0.
#[derive(Clone, Copy)]
pub enum Standing {
    Token = 1,
    FrontProxy = 2,
}

/// The other end of a connection.
#[derive(Clone)]
pub struct Peer {
    /// The certificates that it showed, its own first. It holds the key; nothing else is checked
    /// yet.
    pub chain: Arc<[CertificateDer<'static>]>,
    /// When they were last found to be the front proxy's.
    pub verified: Arc<Mutex<Option<Instant>>>,
    standing: Arc<AtomicUsize>,
}

impl Peer {
    pub fn raise_to(&self, standing: Standing) {
        self.standing.fetch_max(standing as usize, Relaxed);
    }
}

/// The open connections, oldest first, each with its standing.
#[derive(Default)]
struct Open(Vec<(AbortHandle, Arc<AtomicUsize>)>);

impl Open {
    fn make_room(&mut self) {
        self.0.retain(|(task, _)| !task.is_finished());
        for (standing, limit) in LIMITS.into_iter().enumerate() {
            let has_it = |(_, own): &(AbortHandle, Arc<AtomicUsize>)| own.load(Relaxed) == standing;
            let excess = (self.0.iter().filter(|it| has_it(it)).count() + 1).saturating_sub(limit);
            self.0.extract_if(.., |it| has_it(it)).take(excess).for_each(|(task, _)| task.abort());
        }
    }
}

pub async fn bind(address: Option<IpAddr>, port: u16) -> anyhow::Result<TcpListener> {
    let listener = match address {
        Some(address) => TcpListener::bind((address, port)).await,
        None => match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
            Ok(listener) => Ok(listener),
            Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await,
        },
    };
    listener.with_context(|| {
        format!("cannot listen on port {port}; see --bind-address and --secure-port")
    })
}

pub async fn serve(
    listener: TcpListener,
    tls: Arc<ServerConfig>,
    router: Router,
    stop: impl Future<Output = ()>,
) {
    let (connections, mut open, mut stop) = (GracefulShutdown::new(), Open::default(), pin!(stop));
    loop {
        tokio::select! {
            () = &mut stop => break,
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    open.make_room();
                    let standing = Arc::new(AtomicUsize::new(0));
                    let talk = converse(stream, tls.clone().into(), router.clone(), connections.watcher(), standing.clone());
                    open.0.push((tokio::spawn(talk).abort_handle(), standing));
                }
                Err(error) => {
                    // Usually the lack of file descriptors, which retrying at once would not mend.
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(200)).await;
                }
            },
        }
    }
    drop(listener);
    if timeout(DRAIN_LIMIT, connections.shutdown()).await.is_err() {
        tracing::warn!("closing connections that did not finish");
    }
}

async fn converse(
    stream: TcpStream,
    tls: TlsAcceptor,
    router: Router,
    watcher: Watcher,
    standing: Arc<AtomicUsize>,
) {
    let conversation = async {
        stream.set_nodelay(true)?;
        let stream = timeout(HANDSHAKE_LIMIT, tls.accept(stream)).await??;
        let peer = Peer {
            chain: stream.get_ref().1.peer_certificates().unwrap_or_default().into(),
            verified: Arc::default(),
            standing,
        };
        let service = hyper::service::service_fn(move |mut request| {
            request.extensions_mut().insert(peer.clone());
            router.clone().oneshot(request)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT).max_buf_size(BUFFER_LIMIT);
        anyhow::Ok(watcher.watch(http.serve_connection(TokioIo::new(stream), service)).await?)
    };
    if let Err(error) = conversation.await {
        tracing::debug!(%error, "connection ended");
    }
}
