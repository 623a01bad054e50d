//! Reads one node's GPUs from NVML, attributes them to pods, and serves them under DCGM's names.
//!
//! ```text
//! NVML ─► driver ─► sampler, a thread for each GPU ─┐
//!                                                   ├─► node ─► page ─► serve
//! kubelet ─► kubelet ─► holders ────────────────────┘
//! ```
//!
//! Any NVML call may hang for good, so only the threads of `driver` and `sampler` make one, and
//! never under a lock.

mod device_id;
mod driver;
mod holders;
mod kubelet;
mod node;
mod page;
#[allow(unsafe_code, reason = "NVML calls that nvml-wrapper lacks or gets wrong")]
mod processes;
#[allow(unsafe_code, reason = "NVML calls that nvml-wrapper lacks")]
mod raw;
mod sampler;
mod serve;
mod shares;
mod trouble;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;

use crate::node::Node;

const PORT: u16 = 9400;

pub struct Settings {
    /// `None` is port 9400 on every address.
    pub listen: Option<SocketAddr>,
    /// `None` tries the usual places.
    pub nvml_library: Option<PathBuf>,
    pub pod_resources_socket: PathBuf,
    pub node_name: String,
    /// The host's `/proc`.
    pub proc_dir: PathBuf,
    /// The kubelet's log folder. Its entries are named `NAMESPACE_POD_UID`, and only those names
    /// are read.
    pub pod_logs_dir: PathBuf,
}

/// Serves until `stop` completes, or until NVML's library has been missing for too long.
pub async fn run(settings: Settings, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let everywhere = [(Ipv6Addr::UNSPECIFIED, PORT).into(), (Ipv4Addr::UNSPECIFIED, PORT).into()];
    let addresses = settings.listen.as_ref().map_or(&everywhere[..], std::slice::from_ref);
    let listener = TcpListener::bind(addresses)
        .await
        .with_context(|| format!("cannot listen on {}", addresses[0]))?;
    tracing::info!(address = %listener.local_addr()?, version = env!("CARGO_PKG_VERSION"), "listening");

    let node = Arc::new(Node::new(settings));
    let (gave_up, driver_ended) = tokio::sync::oneshot::channel();
    let shared = node.clone();
    std::thread::Builder::new()
        .name("nvml".into())
        .spawn(move || gave_up.send(driver::supervise(&shared)))?;
    tokio::select! {
        () = stop => Ok(()),
        error = driver_ended => Err(error.context("the NVML thread failed")?),
        never = kubelet::follow(&node) => match never {},
        never = driver::watch(&node) => match never {},
        never = serve::serve(listener, &node) => match never {},
    }
}
