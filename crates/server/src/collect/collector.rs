//! Keeps one reader running for each source of GPU readings.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use gpuscale_core::catalog::SourceId;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::SourceSettings;
use super::candidate::PageAddress;
use super::discovery::Candidates;
use super::http::endpoint::Endpoint;
use super::http::fetcher::{Fetcher, address};
use super::http::pool::Pool;
use super::http::response::READ_LIMIT;
use super::prometheus::Prometheus;
use super::reader::{Reader, Route, Untried};
use crate::readiness::Obstacle;
use crate::state::State;

/// Starts collecting. The caller feeds the returned candidates with pods.
pub fn start(
    client: &kube::Client,
    state: &Arc<State>,
    settings: &SourceSettings,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<Candidates> {
    let kubelet_root = settings.kubelet_root.clone();
    let candidates = Candidates::start(client, &state.readiness, kubelet_root, tasks);
    let named = named_readers(state, &candidates, settings)?;
    let collector = Collector {
        state: state.clone(),
        candidates: candidates.clone(),
        pool: settings.direct_reads.then(Pool::for_discovered).map(Arc::new),
        interval: settings.read_interval,
        discovered: HashMap::new(),
    };
    state.readiness.add(Obstacle::SourcesNotTried);
    tasks.spawn(collector.run(named));
    Ok(candidates)
}

fn named_readers(
    state: &Arc<State>,
    candidates: &Candidates,
    settings: &SourceSettings,
) -> anyhow::Result<Vec<Reader>> {
    let fetcher = Arc::new(Fetcher::for_named(&settings.exporters)?);
    let mut readers = Vec::new();
    for (position, url) in settings.exporters.iter().enumerate() {
        let id = SourceId::Named { position, address: address(url) };
        let route = Route::Named(fetcher.clone(), url.clone().into());
        readers.push(Reader::new(state, id, route, settings.read_interval));
    }
    if let Some(prometheus) = &settings.prometheus {
        let id = SourceId::Prometheus { address: address(&prometheus.url) };
        let route = Route::Prometheus(Box::new(Prometheus::new(
            prometheus,
            state.clone(),
            candidates.clone(),
        )?));
        // Its samples come more slowly, and each query costs it.
        let period = (state.max_age / 6).min(Duration::from_secs(5)).max(settings.read_interval);
        readers.push(Reader::new(state, id, route, period));
    }
    Ok(readers)
}

struct Collector {
    state: Arc<State>,
    candidates: Candidates,
    /// `None` where no pod may be contacted.
    pool: Option<Arc<Pool>>,
    interval: Duration,
    discovered: HashMap<SourceId, Running>,
}

struct Running {
    page: PageAddress,
    _reader: AbortOnDropHandle<()>,
}

impl Collector {
    async fn run(mut self, named: Vec<Reader>) {
        self.state.readiness.wait_until_listed().await;
        let (untried, mut all_tried) = mpsc::channel(1);
        let named: Vec<_> = named.into_iter().map(|it| it.start(Some(untried.clone()))).collect();
        self.reconcile(Some(untried));
        // Readiness never depends on GPU data being there, so this wait is bounded.
        let _ = timeout(READ_LIMIT * 2, all_tried.recv()).await;
        self.state.readiness.remove(&Obstacle::SourcesNotTried);

        let sources = self.discovered.len() + named.len();
        tracing::info!(sources, "ready");
        if sources == 0 {
            tracing::warn!(
                "no agent or exporter runs yet; the chart starts agents only on nodes that a label \
                 marks as GPU nodes"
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
        let is_gone = |id: &SourceId, it: &mut Running| found.trusted.get(id) != Some(&it.page);
        for (id, _) in self.discovered.extract_if(is_gone) {
            tracing::info!(source = %id, "source gone");
            self.state.store.write().remove(&id);
        }
        for (id, page) in found.trusted {
            self.discovered.entry(id.clone()).or_insert_with(|| {
                tracing::info!(source = %id, address = %page.socket, "source found");
                let route = Route::Discovered(pool.clone(), Endpoint::new(page.socket, &page.path));
                let reader = Reader::new(&self.state, id, route, self.interval);
                Running { page, _reader: reader.start(untried.clone()) }
            });
        }
    }
}
