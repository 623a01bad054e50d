//! `gpuscale gateway`: holds a workload's requests until a pod has room, and wakes the workload.
//!
//! ```text
//! client ─► proxy ─► directory ─► workload ─► switchboard ─► pool     cluster: pods, orders, peers, waking
//!             └────► upstream ─► a pod                                admin: the page, health, and the peers' links
//! ```
//!
//! Each module imports only those before it. These have no I/O and no clock: `time`, `prompt`,
//! `request`, `outcome`, `tokens`, `tally`, `pool`, `shares`, `models`, `kind`. Around them are `beat`, `wire`,
//! `upstream`, `refusal`, `listings`, `access_log`, `switchboard`, `workload`, `directory`, `fixed`,
//! `proxy`, `caches`, `cluster` and `admin`.
#![forbid(unsafe_code)]

pub mod outcome;
pub mod pool;
pub mod prompt;
pub mod request;
pub mod shares;
pub mod time;
pub mod tokens;

mod access_log;
mod admin;
mod beat;
mod caches;
mod cluster;
mod directory;
mod fixed;
mod kind;
mod listings;
mod models;
mod proxy;
mod refusal;
mod switchboard;
mod tally;
mod upstream;
mod wire;
mod workload;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use ring::rand::SystemRandom;
use tokio::task::JoinSet;

use crate::access_log::AccessLog;
use crate::admin::Admin;
pub use crate::cluster::{InCluster, TargetPort};
use crate::directory::Directory;
pub use crate::fixed::FixedBackend;
pub use crate::kind::{is_passive_by_default, usual_passive_paths};
use crate::prompt::Key;
use crate::proxy::Proxy;
pub use crate::proxy::{Limits, Routing};
use crate::wire::socket;

pub struct Settings {
    /// One for each of the pods' ports, in their order.
    pub listen: Vec<SocketAddr>,
    pub admin_listen: Option<SocketAddr>,
    pub limits: Limits,
    pub routing: Routing,
    /// The paths whose requests neither wake the workload nor keep it awake.
    pub passive_paths: Vec<String>,
    pub access_log: bool,
    /// How long to go on accepting after being told to stop, while the Service's endpoints catch up.
    pub shutdown_delay: Duration,
}

pub enum Backends {
    Fixed { backends: Vec<FixedBackend>, concurrency: Option<u32> },
    InCluster(InCluster),
}

impl Backends {
    fn is_shared(&self) -> bool {
        match self {
            Self::Fixed { backends, .. } => backends.iter().any(|it| it.model.is_some()),
            Self::InCluster(place) => place.ports.is_empty(),
        }
    }
}

/// Serves until `stop` completes and every request has been answered, the held ones too.
pub async fn run(
    backends: Backends,
    settings: Settings,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    keep_freed_memory_at_hand();
    // Each request takes two connections, and a container often starts with a limit of 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(1 << 20) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let listeners: Vec<_> =
        settings.listen.into_iter().map(socket::bind).collect::<Result<_, _>>()?;
    let admin_listener = settings.admin_listen.map(socket::bind).transpose()?;
    let key = ring::rand::generate(&SystemRandom::new()).ok().context("there is no randomness")?;
    let key = Key(u64::from_le_bytes(key.expose()));
    let access_log = settings.access_log.then(AccessLog::start);
    let directory = Arc::new(Directory::new(backends.is_shared(), key, access_log));
    let Settings { limits, routing, passive_paths, .. } = settings;
    let proxy = Arc::new(Proxy::new(directory.clone(), limits, routing, passive_paths));

    let mut tasks = JoinSet::new();
    let membership = match backends {
        Backends::InCluster(place) => Some(cluster::start(place, &proxy, &mut tasks)),
        Backends::Fixed { backends, concurrency } => {
            fixed::add_all(&directory, &backends, concurrency)?;
            None
        }
    };
    tasks.spawn(directory.clone().keep_time());
    tasks.spawn(caches::keep_reading(directory.clone(), listeners.len()));
    if let Some(listener) = admin_listener {
        tasks.spawn(Admin { proxy: proxy.clone(), membership }.serve(listener));
    }

    let mut accepting = JoinSet::new();
    for (port, listener) in listeners.into_iter().enumerate() {
        let address = listener.local_addr()?;
        tracing::info!(%address, version = env!("CARGO_PKG_VERSION"), "listening");
        accepting.spawn(proxy.clone().serve(listener, port));
    }
    let stopped = pin!(async {
        stop.await;
        tracing::info!("stopping");
        proxy.begin_to_stop();
        tokio::time::sleep(settings.shutdown_delay).await;
        accepting.shutdown().await;
        proxy.finish().await;
        directory.access_log.iter().for_each(|log| log.finish());
    });
    tokio::select! {
        () = stopped => Ok(()),
        Some(ended) = tasks.join_next() => {
            ended.context("a background task failed")?;
            bail!("a background task ended")
        }
    }
}

/// glibc gives freed memory back so eagerly that each large body would pay for new pages, which is
/// half of its cost. Once a block has been freed, it keeps twice that size: see `M_MMAP_THRESHOLD` in
/// mallopt(3).
fn keep_freed_memory_at_hand() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(4 << 20)));
}
