//! Collects GPU readings and serves them as Kubernetes metrics APIs.
//!
//! ```text
//! API server ─► watch ─► objects ─┬──────────────► cluster ─┐
//!                                 └─► collect ───► store ───┴─► api ◄─ auth ◄─ listen ◄─ HPA
//! API server ◄─ registration ◄─ certificate ───────────────────────────────────────┘
//! ```
#![forbid(unsafe_code)]

mod api;
mod auth;
mod certificate;
mod collect;
mod controller;
mod listen;
mod objects;
mod registration;
mod self_test;
mod state;
mod tls;
mod watch;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use gpuscale_core::metric::Names;
use tokio::task::JoinSet;

pub use api::ApiGroup;
pub use certificate::CertificateSource;
pub use collect::fetch::{Fetcher, address};
pub use collect::prometheus::PrometheusSettings;
pub use controller::ControllerSettings;
pub use registration::Service;
pub use reqwest::Url;
pub use self_test::self_test;
pub use tls::crypto;

use crate::state::State;

pub struct Settings {
    /// `None` is every address, IPv6 and IPv4.
    pub bind_address: Option<IpAddr>,
    pub port: u16,
    pub certificate: CertificateSource,
    /// With this, the server keeps its APIServices.
    pub service: Option<Service>,
    /// The groups to register. All are served to direct callers.
    pub apis: Vec<ApiGroup>,
    /// With this, the server acts on GpuAutoscalers.
    pub controller: Option<ControllerSettings>,
    pub exporters: Vec<Url>,
    pub prometheus: Option<PrometheusSettings>,
    /// Whether pods in the cluster may be contacted.
    pub direct_reads: bool,
    /// The kubelet's folder on the nodes, where it is not a usual one.
    pub kubelet_root: Option<PathBuf>,
    pub names: Names,
    pub window: Duration,
    pub max_age: Duration,
    pub read_interval: Duration,
    /// How long to go on answering after being told to stop, while the Service's endpoints catch
    /// up.
    pub shutdown_delay: Duration,
}

/// Serves until `stop` completes and the requests in flight are answered.
pub async fn run(
    client: kube::Client,
    settings: Settings,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    // Each source takes a connection, and a container often starts with a limit of 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(1 << 20) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let mut stop = std::pin::pin!(stop);
    let keeper = tokio::select! {
        keeper = certificate::Keeper::start(client.clone(), settings.certificate.clone()) => keeper?,
        () = &mut stop => return Ok(()),
    };
    let tls = tls::server_config(keeper.current.clone())?;
    let listener = listen::bind(settings.bind_address, settings.port).await?;
    let state = Arc::new(State::new(&settings));

    let mut tasks = JoinSet::new();
    let gate = auth::Gate::start(&client, &state, &mut tasks);
    let candidates = collect::start(&client, &state, &settings, &mut tasks)?;
    objects::start(&client, &state, candidates, &mut tasks);
    let servers = collect::servers::Servers::new(
        state.clone(),
        settings.direct_reads,
        settings.read_interval,
    );
    tasks.spawn(servers.clone().run());
    tasks.spawn(state.clone().rehearse());
    if let Some(controller) = &settings.controller {
        controller::start(&client, &state, &servers, controller, &mut tasks);
    }
    if let Some(service) = settings.service.clone() {
        registration::start(
            &client,
            &state,
            service,
            &settings.apis,
            keeper.authority.subscribe(),
            &mut tasks,
        );
    }
    tasks.spawn(keeper.run());

    tracing::info!(address = %listener.local_addr()?, version = env!("CARGO_PKG_VERSION"), "listening");
    let stop = async {
        stop.await;
        tracing::info!("stopping");
        state.readiness.hold("the server is stopping");
        tokio::time::sleep(settings.shutdown_delay).await;
    };
    tokio::select! {
        () = listen::serve(listener, tls, api::router(state.clone(), gate, servers), stop) => Ok(()),
        // Without one of these the answers would go wrong quietly, so let Kubernetes restart the
        // server.
        Some(ended) = tasks.join_next() => {
            ended.context("a background task failed")?;
            bail!("a background task ended")
        }
    }
}
