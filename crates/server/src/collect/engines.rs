//! Keeps a reader running for each thing on a pod's page that someone asks about, for as long as they do.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use gpuscale_core::catalog::PodKey;
use gpuscale_core::cluster::{Pod, ScrapeTarget};
use gpuscale_core::parse::Wanted;
use gpuscale_core::query::View;
use gpuscale_core::store::Need;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::SourceSettings;
use super::engine_reader::EngineReader;
use super::http::budget::Budget;
use super::http::pool::Pool;
use crate::state::State;

/// How long a pod is read after the last query about it. Longer than any autoscaler's usual period.
const AFTER_QUERY: Duration = Duration::from_secs(120);
/// The same after an autoscaler has ceased to be about it.
const AFTER_AUTOSCALER: Duration = Duration::from_secs(5);
/// How long a query waits for the first read of a pod.
const FIRST_READ: Duration = Duration::from_secs(2);
/// The metrics that are read from one pod by their names: so many for autoscalers, and as many for
/// other queries, which therefore cannot crowd those out.
const SERIES_LIMIT: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Asker {
    Query,
    Autoscaler,
}

pub struct Engines {
    state: Arc<State>,
    /// `None` where no pod may be contacted. It is not the GPU sources', so that tenants cannot
    /// hold those up.
    pool: Option<Arc<Pool>>,
    /// Each namespace's part of the pool, so that one tenant cannot hold up another.
    shares: Mutex<HashMap<String, Arc<Budget>>>,
    interval: Duration,
    running: Mutex<HashMap<PodKey, Vec<Running>>>,
    serial: AtomicU64,
}

struct Running {
    /// `None` is the engine.
    series: Option<Wanted>,
    asker: Asker,
    until: Instant,
    /// With either changed, the page is looked for anew.
    target: ScrapeTarget,
    started: i64,
    /// Closed once the first read has ended.
    untried: watch::Receiver<()>,
    _reader: AbortOnDropHandle<()>,
}

impl Engines {
    pub fn new(state: Arc<State>, settings: &SourceSettings) -> Self {
        Self {
            state,
            pool: settings.direct_reads.then(Pool::for_discovered).map(Arc::new),
            shares: Mutex::default(),
            interval: settings.read_interval,
            running: Mutex::default(),
            serial: AtomicU64::new(0),
        }
    }

    pub async fn ask(&self, choose: impl for<'a> FnOnce(View<'a>) -> Vec<Need<'a>>) {
        let untried = self.state.view(|view| self.keep_reading(choose(view), Asker::Query));
        let tried = async {
            for mut reader in untried {
                while reader.changed().await.is_ok() {}
            }
        };
        // A pod that is slow to answer is only missing from this reply.
        let _ = timeout(FIRST_READ, tried).await;
    }

    /// Also lets go of the pods that are gone or forgotten.
    pub async fn follow_autoscalers(self: Arc<Self>) {
        loop {
            let began = Instant::now();
            let follow = |view: View<'_>, namespace: &str| {
                let queries = view.standing_queries(namespace);
                let needs = queries.flat_map(|query| view.pages_asked(&query));
                self.keep_reading(needs.collect(), Asker::Autoscaler);
            };
            self.state.view_each(None, follow).await;
            self.state.view(|view| self.stop_unwanted(view, began));
            sleep(Duration::from_secs(1)).await;
        }
    }

    fn stop_unwanted(&self, view: View<'_>, now: Instant) {
        self.running.lock().retain(|(namespace, name), readers| {
            let pod = view.cluster.namespace(namespace).pod(name);
            readers.retain(|reader| reader.until > now);
            !readers.is_empty() && pod.is_some_and(Pod::is_serving)
        });
        self.shares.lock().retain(|_, share| Arc::strong_count(share) > 1);
    }

    /// Gives a channel for each of the pods whose first read has not ended.
    fn keep_reading(&self, needs: Vec<Need<'_>>, asker: Asker) -> Vec<watch::Receiver<()>> {
        let mut untried = Vec::new();
        let Some(pool) = self.pool.as_ref().filter(|_| !needs.is_empty()) else { return untried };
        let duration = if asker == Asker::Query { AFTER_QUERY } else { AFTER_AUTOSCALER };
        let until = Instant::now() + duration;
        let mut running = self.running.lock();
        for need in needs.into_iter().filter(|need| need.pod.is_serving()) {
            let Need { pod, series } = &need;
            let readers = running.entry(pod.key()).or_default();
            readers.retain(|it| it.target == pod.scrape_target && it.started == pod.started);
            let has_room = series.is_none() || series_of(readers, asker).count() < SERIES_LIMIT;
            if !readers.iter().any(|reader| reader.series == *series) {
                if !has_room && asker == Asker::Autoscaler {
                    continue;
                } else if !has_room {
                    drop_stalest_query(readers);
                }
                readers.reserve_exact(1);
                readers.push(self.start(&need, pool));
            }
            for reader in readers.iter_mut().filter(|reader| reader.series == *series) {
                if has_room && asker == Asker::Autoscaler {
                    reader.asker = asker;
                }
                reader.until = reader.until.max(until);
                if reader.untried.has_changed().is_ok() {
                    untried.push(reader.untried.clone());
                }
            }
        }
        untried
    }

    fn start(&self, Need { pod, series }: &Need<'_>, pool: &Arc<Pool>) -> Running {
        let (trying, untried) = watch::channel(());
        let mut shares = self.shares.lock();
        let share =
            shares.entry(pod.namespace.clone()).or_insert_with(|| Budget::new(16, 1).into());
        let reader = EngineReader {
            state: self.state.clone(),
            pool: pool.clone(),
            share: share.clone(),
            pod: pod.key(),
            serial: self.serial.fetch_add(1, Ordering::Relaxed),
            target: pod.scrape_target.clone(),
            series: series.clone(),
            interval: self.interval,
        };
        Running {
            series: series.clone(),
            asker: Asker::Query,
            until: Instant::now(),
            target: pod.scrape_target.clone(),
            started: pod.started,
            untried,
            _reader: AbortOnDropHandle::new(tokio::spawn(reader.run(trying))),
        }
    }
}

/// The readers of metrics by their names, each with its position.
fn series_of(readers: &[Running], asker: Asker) -> impl Iterator<Item = (usize, &Running)> {
    readers.iter().enumerate().filter(move |(_, it)| it.series.is_some() && it.asker == asker)
}

fn drop_stalest_query(readers: &mut Vec<Running>) {
    let stalest = series_of(readers, Asker::Query).min_by_key(|(_, reader)| reader.until);
    if let Some((position, _)) = stalest {
        readers.swap_remove(position);
    }
}
