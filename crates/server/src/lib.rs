//! Collects GPU readings, serves them as Kubernetes metrics APIs, and carries out the controller's
//! writes.
//!
//! ```text
//! API server ─► watch ─┬───────────┬─► state ─┬─► serve ─► HPA, top, doctor, Prometheus
//!                      └─► collect ┘          └─► apply ─► /scale, status, Events
//! adapter: another adapter, to which `serve` passes the names that it does not know
//! register: the certificate and the APIServices, by which the API server reaches `serve`
//! ```
#![forbid(unsafe_code)]

mod adapter;
mod apply;
mod autoscalers;
mod collect;
mod register;
mod serve;
mod watch;

mod crypto;
mod liveness;
mod meter;
mod readiness;
mod service;
mod state;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use gpuscale_api::group::ApiGroup;
use gpuscale_core::catalog::Names;
pub use reqwest::Url;
use tokio::task::JoinSet;

use crate::adapter::Adapter;
pub use crate::adapter::AdapterSettings;
pub use crate::apply::ControllerSettings;
pub use crate::collect::{Fetcher, PrometheusSettings, SourceSettings, address};
pub use crate::crypto::crypto;
use crate::readiness::Obstacle;
pub use crate::register::{CertificateSource, self_test};
pub use crate::service::Service;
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
    /// With this, the server stands for election, to act on GpuAutoscalers or on pods' costs.
    pub controller: Option<ControllerSettings>,
    /// With this, HPAs get the names that are not known here from another adapter.
    pub adapter: Option<AdapterSettings>,
    pub sources: SourceSettings,
    pub names: Names,
    pub window: Duration,
    pub max_age: Duration,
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
        keeper = register::Keeper::start(client.clone(), settings.certificate) => keeper?,
        () = &mut stop => return Ok(()),
    };
    let tls = serve::tls_config(keeper.current.clone())?;
    let listener = serve::bind(settings.bind_address, settings.port).await?;
    let names = settings.names.forwarding(settings.adapter.is_some());
    let state = Arc::new(State::new(names, settings.window, settings.max_age));

    let mut tasks = JoinSet::new();
    let adapter = settings.adapter.map(|it| Adapter::start(&client, it, &mut tasks)).transpose()?;
    let gate = serve::Gate::start(&client, &state, &mut tasks);
    let candidates = collect::start(&client, &state, &settings.sources, &mut tasks)?;
    watch::start(&client, &state, &mut tasks, move |namespace, name, pod| {
        candidates.set_pod(namespace, name, pod);
    });
    let demand = collect::Demand::start(&state, &settings.sources, &mut tasks);
    if let Some(controller) = settings.controller {
        apply::start(&client, &state, &demand, controller, &mut tasks);
    }
    if let Some(service) = settings.service {
        let authority = keeper.authority.subscribe();
        register::start(
            &client,
            &state,
            service,
            &settings.apis,
            authority,
            adapter.clone(),
            &mut tasks,
        );
    }
    tasks.spawn(collect::metering::run(state.clone()));
    tasks.spawn(keeper.run());

    let address = listener.local_addr()?;
    tracing::info!(%address, version = env!("CARGO_PKG_VERSION"), "listening");
    let stop = async {
        stop.await;
        tracing::info!("stopping");
        state.readiness.add(Obstacle::Stopping);
        tokio::time::sleep(settings.shutdown_delay).await;
    };
    let router = serve::router(state.clone(), gate, demand, adapter);
    tokio::select! {
        () = serve::serve(listener, tls, router, stop) => Ok(()),
        // Without one of these the answers would go wrong quietly, so let Kubernetes restart it.
        Some(ended) = tasks.join_next() => {
            ended.context("a background task failed")?;
            bail!("a background task ended")
        }
    }
}
