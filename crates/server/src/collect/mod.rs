//! Keeps one reader running for each source of GPU readings.

mod budget;
mod direct;
pub mod discovery;
pub mod fetch;
pub mod prometheus;
mod reader;
pub mod servers;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use gpuscale_core::source::SourceId;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use self::direct::Endpoint;
use self::discovery::{Candidates, Place};
use self::fetch::{Fetcher, Pool, READ_LIMIT, address};
use self::prometheus::Prometheus;
use self::reader::{Origin, Reader, Untried};
use crate::Settings;
use crate::state::State;
use crate::watch::NOT_LISTED;

pub const NOT_TRIED: &str = "the sources have not been tried yet";

/// Starts collecting. The caller feeds the returned candidates with pods.
pub fn start(
    client: &kube::Client,
    state: &Arc<State>,
    settings: &Settings,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<Candidates> {
    let candidates =
        Candidates::start(client, &state.readiness, settings.kubelet_root.clone(), tasks);
    let (for_named, mut named) = (Arc::new(Fetcher::for_named(&settings.exporters)?), Vec::new());
    for (position, url) in settings.exporters.iter().enumerate() {
        let id = SourceId::Named { position, address: address(url) };
        named.push((
            id,
            Origin::Named(for_named.clone(), url.clone().into()),
            settings.read_interval,
        ));
    }
    if let Some(prometheus) = &settings.prometheus {
        let id = SourceId::Prometheus { address: address(&prometheus.url) };
        // Its samples come more slowly, and each query costs it.
        let period = (settings.max_age / 6).min(Duration::from_secs(5)).max(settings.read_interval);
        named.push((id, Origin::Prometheus(Box::new(Prometheus::new(prometheus)?)), period));
    }
    let collector = Collector {
        state: state.clone(),
        candidates: candidates.clone(),
        pool: settings.direct_reads.then(Pool::for_discovered).map(Arc::new),
        interval: settings.read_interval,
        readers: HashMap::new(),
    };
    state.readiness.hold(NOT_TRIED);
    tasks.spawn(collector.run(named));
    Ok(candidates)
}

struct Collector {
    state: Arc<State>,
    candidates: Candidates,
    /// `None` where no pod may be contacted.
    pool: Option<Arc<Pool>>,
    interval: Duration,
    /// Of the discovered sources.
    readers: HashMap<SourceId, (Place, AbortOnDropHandle<()>)>,
}

impl Collector {
    async fn run(mut self, named: Vec<(SourceId, Origin, Duration)>) {
        let readiness = self.state.readiness.clone();
        readiness
            .wait_until(|reasons| !reasons.iter().any(|reason| reason.ends_with(NOT_LISTED)))
            .await;
        let (untried, mut all_tried) = mpsc::channel(1);
        let start = |(id, origin, period)| {
            Reader::start(&self.state, id, origin, period, Some(untried.clone()))
        };
        let named: Vec<_> = named.into_iter().map(start).collect();
        self.reconcile(Some(untried));
        // Readiness never depends on GPU data being there, so this wait is bounded.
        let _ = timeout(READ_LIMIT * 2, all_tried.recv()).await;
        readiness.release(NOT_TRIED);
        tracing::info!(sources = self.readers.len() + named.len(), "ready");
        if self.readers.is_empty() && named.is_empty() {
            tracing::warn!(
                "no agent or exporter runs yet; the chart starts agents only on nodes that a label marks as GPU nodes"
            );
        }
        loop {
            self.candidates.changed().await;
            // A DaemonSet's rollout changes many pods at once.
            sleep(Duration::from_millis(100)).await;
            self.reconcile(None);
        }
    }

    fn reconcile(&mut self, untried: Option<Untried>) {
        let Some(pool) = &self.pool else { return };
        let found = self.candidates.judge();
        self.state.store.write().set_untrusted(found.untrusted);
        for (id, _) in
            self.readers.extract_if(|id, (place, _)| found.trusted.get(id) != Some(place))
        {
            tracing::info!(source = %id, "source gone");
            self.state.store.write().remove(&id);
        }
        for (id, place) in found.trusted {
            self.readers.entry(id.clone()).or_insert_with(|| {
                tracing::info!(source = %id, address = %place.0, "source found");
                let origin = Origin::Discovered(pool.clone(), Endpoint::new(place.0, &place.1));
                (place, Reader::start(&self.state, id, origin, self.interval, untried.clone()))
            });
        }
    }
}
