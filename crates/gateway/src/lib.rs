//! `gpuscale gateway`: holds a workload's requests until a pod has room, and wakes the workload.
//!
//! ```text
//! client ─► proxy ─► switchboard ─► pool         cluster: pods, orders, peers, waking
//!             └────► upstream ─► a pod           admin: the page, health, and the peers' links
//! ```
//!
//! Each module imports only those before it. These have no I/O and no clock: `time`, `prompt`,
//! `request`, `outcome`, `tokens`, `tally`, `pool`, `kind`. Around them are `wire`, `upstream`, `refusal`,
//! `listings`, `access_log`, `switchboard`, `proxy`, `caches`, `cluster` and `admin`.
#![forbid(unsafe_code)]

pub mod outcome;
pub mod pool;
pub mod prompt;
pub mod request;
pub mod time;
pub mod tokens;

mod access_log;
mod admin;
mod caches;
mod cluster;
mod kind;
mod listings;
mod proxy;
mod refusal;
mod switchboard;
mod tally;
mod upstream;
mod wire;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use ring::rand::SystemRandom;
use tokio::task::JoinSet;

use crate::access_log::AccessLog;
use crate::admin::Admin;
pub use crate::cluster::{TargetPort, Workload};
pub use crate::kind::{is_passive_by_default, usual_passive_paths};
use crate::pool::Orders;
use crate::prompt::Key;
use crate::proxy::Proxy;
pub use crate::proxy::{Limits, Routing};
use crate::switchboard::Switchboard;
use crate::upstream::Backend;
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
    Fixed { addresses: Vec<SocketAddr>, concurrency: Option<u32> },
    OfWorkload(Workload),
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
    let board = Arc::new(Switchboard::new(settings.access_log.then(AccessLog::start)));
    let key = ring::rand::generate(&SystemRandom::new()).ok().context("there is no randomness")?;
    board.edit(|pool, _| pool.set_key(Key(u64::from_le_bytes(key.expose()))));
    let Settings { limits, routing, passive_paths, .. } = settings;
    let proxy = Arc::new(Proxy::new(board.clone(), limits, routing, passive_paths));

    let mut tasks = JoinSet::new();
    let membership = match backends {
        Backends::OfWorkload(workload) => Some(cluster::start(workload, &proxy, &mut tasks)),
        Backends::Fixed { addresses, concurrency } => {
            use_fixed(&board, &addresses, concurrency);
            None
        }
    };
    tasks.spawn(board.clone().keep_time());
    tasks.spawn(caches::keep_reading(board.clone(), listeners.len()));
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
        board.access_log.iter().for_each(AccessLog::finish);
    });
    tokio::select! {
        () = stopped => Ok(()),
        Some(ended) = tasks.join_next() => {
            ended.context("a background task failed")?;
            bail!("a background task ended")
        }
    }
}

fn use_fixed(board: &Switchboard, addresses: &[SocketAddr], concurrency: Option<u32>) {
    board.edit(|pool, now| {
        pool.set_orders(now, &Orders { limit: concurrency, ..Orders::default() })
    });
    for address in addresses {
        let backend = Arc::new(Backend::new(address.to_string().into(), [Some(*address)]));
        board.add_backend(&backend);
        board.set_fit(&backend, true);
    }
}

/// glibc gives freed memory back so eagerly that each large body would pay for new pages, which is
/// half of its cost. Once a block has been freed, it keeps twice that size: see `M_MMAP_THRESHOLD` in
/// mallopt(3).
fn keep_freed_memory_at_hand() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(4 << 20)));
}
