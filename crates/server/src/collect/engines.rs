//! Keeps a reader running for each pod whose engine someone asks about, for as long as they do.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use gpuscale_core::catalog::PodKey;
use gpuscale_core::cluster::{Pod, ScrapeTarget};
use gpuscale_core::query::View;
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

pub struct Engines {
    state: Arc<State>,
    /// `None` where no pod may be contacted. It is not the GPU sources', so that tenants cannot
    /// hold those up.
    pool: Option<Arc<Pool>>,
    /// Each namespace's part of the pool, so that one tenant cannot hold up another.
    shares: Mutex<HashMap<String, Arc<Budget>>>,
    interval: Duration,
    running: Mutex<HashMap<PodKey, Running>>,
    serial: AtomicU64,
}

struct Running {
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

    pub async fn ask(&self, choose: impl for<'a> FnOnce(View<'a>) -> Vec<&'a Pod>) {
        let untried = self.state.view(|view| self.keep_reading(choose(view), AFTER_QUERY));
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
                let pods = queries.flat_map(|query| view.engines_asked(&query));
                self.keep_reading(pods.collect(), AFTER_AUTOSCALER);
            };
            self.state.view_each(None, follow).await;
            self.state.view(|view| self.stop_unwanted(view, began));
            sleep(Duration::from_secs(1)).await;
        }
    }

    fn stop_unwanted(&self, view: View<'_>, now: Instant) {
        self.running.lock().retain(|(namespace, name), reader| {
            let pod = view.cluster.namespace(namespace).pod(name);
            reader.until > now && pod.is_some_and(Pod::is_serving)
        });
        self.shares.lock().retain(|_, share| Arc::strong_count(share) > 1);
    }

    /// Gives a channel for each of the pods whose first read has not ended.
    fn keep_reading(&self, pods: Vec<&Pod>, duration: Duration) -> Vec<watch::Receiver<()>> {
        let mut untried = Vec::new();
        let Some(pool) = self.pool.as_ref().filter(|_| !pods.is_empty()) else { return untried };
        let until = Instant::now() + duration;
        let mut running = self.running.lock();
        for pod in pods.into_iter().filter(|pod| pod.is_serving()) {
            let reader = running.entry(pod.key()).or_insert_with(|| self.start(pod, pool));
            if reader.target != pod.scrape_target || reader.started != pod.started {
                *reader = self.start(pod, pool);
            }
            reader.until = reader.until.max(until);
            if reader.untried.has_changed().is_ok() {
                untried.push(reader.untried.clone());
            }
        }
        untried
    }

    fn start(&self, pod: &Pod, pool: &Arc<Pool>) -> Running {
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
            interval: self.interval,
        };
        Running {
            until: Instant::now(),
            target: pod.scrape_target.clone(),
            started: pod.started,
            untried,
            _reader: AbortOnDropHandle::new(tokio::spawn(reader.run(trying))),
        }
    }
}
