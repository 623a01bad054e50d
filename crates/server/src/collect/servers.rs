//! Reads the inference servers of the pods that someone asks about, for as long as someone does.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use gpuscale_core::beat;
use gpuscale_core::engine::Pattern;
use gpuscale_core::locator::{Locator, LocatorError};
use gpuscale_core::page::Page;
use gpuscale_core::pod::Pod;
use gpuscale_core::query::View;
use gpuscale_core::source::SourceId;
use gpuscale_core::text::PageError;
use parking_lot::Mutex;
use reqwest::StatusCode;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::budget::Budget;
use super::direct::Endpoint;
use super::fetch::{FetchError, Pool};
use crate::state::{self, State};

/// How long a pod is read after the last query about it. Longer than any autoscaler's usual period.
const MEMORY: Duration = Duration::from_secs(120);
/// How long a query waits for the first read of a pod.
const FIRST_READ: Duration = Duration::from_secs(2);
/// The longest pause between two searches for a pod's page.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Servers {
    state: Arc<State>,
    /// `None` where no pod may be contacted. It is not the GPU sources', so that tenants cannot
    /// hold those up.
    pool: Option<Arc<Pool>>,
    /// Each namespace's part of the pool, so that one tenant cannot hold up another.
    shares: Mutex<HashMap<String, Arc<Budget>>>,
    interval: Duration,
    readers: Mutex<HashMap<(String, String), Reading>>,
    serial: AtomicU64,
}

struct Reading {
    until: Instant,
    /// With either changed, the page is looked for anew.
    locator: Locator,
    started: i64,
    /// Closed once the first read has ended.
    untried: watch::Receiver<()>,
    _task: AbortOnDropHandle<()>,
}

impl Servers {
    pub fn new(state: Arc<State>, enabled: bool, interval: Duration) -> Arc<Self> {
        let (pool, serial) = (enabled.then(Pool::for_discovered).map(Arc::new), AtomicU64::new(0));
        Arc::new(Self {
            state,
            pool,
            shares: Mutex::default(),
            interval,
            readers: Mutex::default(),
            serial,
        })
    }

    /// Has the chosen pods read from now on, and waits a moment for those that are new.
    pub async fn ask(&self, choose: impl for<'a> FnOnce(View<'a>) -> Vec<&'a Pod>) {
        let untried = self.state.view(|view| self.want(choose(view), MEMORY));
        let tried = async {
            for mut reader in untried {
                while reader.changed().await.is_ok() {}
            }
        };
        // A pod that is slow to answer is only missing from this reply.
        let _ = timeout(FIRST_READ, tried).await;
    }

    /// Follows the autoscalers' pods, and lets go of those that are gone or forgotten.
    pub async fn run(self: Arc<Self>) {
        loop {
            let began = Instant::now();
            let each = self.state.view_each(None, |view, namespace| {
                let asked =
                    view.standing_queries(namespace).flat_map(|query| view.servers_asked(&query));
                self.want(asked.collect(), Duration::from_secs(5));
            });
            each.await;
            self.state.view(|view| {
                self.readers.lock().retain(|(namespace, name), reading| {
                    let pod = view.cluster.namespace(namespace).pod(name);
                    reading.until > began && pod.is_some_and(|pod| pod.serving().is_ok())
                });
            });
            self.shares.lock().retain(|_, share| Arc::strong_count(share) > 1);
            sleep(Duration::from_secs(1)).await;
        }
    }

    fn want(&self, pods: Vec<&Pod>, duration: Duration) -> Vec<watch::Receiver<()>> {
        let (Some(pool), false) = (&self.pool, pods.is_empty()) else { return Vec::new() };
        let (mut readers, until, mut untried) =
            (self.readers.lock(), Instant::now() + duration, Vec::new());
        for pod in pods.into_iter().filter(|pod| pod.serving().is_ok()) {
            let reading = readers.entry(pod.key()).or_insert_with(|| self.start(pod, pool));
            if (&reading.locator, reading.started) != (&pod.locator, pod.started) {
                *reading = self.start(pod, pool);
            }
            reading.until = reading.until.max(until);
            untried.extend(reading.untried.has_changed().is_ok().then(|| reading.untried.clone()));
        }
        untried
    }

    fn start(&self, pod: &Pod, pool: &Arc<Pool>) -> Reading {
        let (trying, untried) = watch::channel(());
        let (state, pool, locator) = (self.state.clone(), pool.clone(), pod.locator.clone());
        let share = self
            .shares
            .lock()
            .entry(pod.namespace.clone())
            .or_insert_with(|| Budget::new(16, 1).into())
            .clone();
        let (key, serial, interval) =
            (pod.key(), self.serial.fetch_add(1, Ordering::Relaxed), self.interval);
        // Made inside the task, since dropping it takes the store's lock, which the caller holds.
        let task = async move {
            Reader { state, pool, share, pod: key, serial }.run(locator, interval, trying).await
        };
        let _task = AbortOnDropHandle::new(tokio::spawn(task));
        Reading {
            until: Instant::now(),
            locator: pod.locator.clone(),
            started: pod.started,
            untried,
            _task,
        }
    }
}

struct Reader {
    state: Arc<State>,
    pool: Arc<Pool>,
    share: Arc<Budget>,
    pod: (String, String),
    serial: u64,
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.state.store.write().remove(&self.id());
    }
}

impl Reader {
    fn id(&self) -> SourceId {
        SourceId::Server { pod: self.pod.clone(), serial: self.serial }
    }

    async fn run(self, locator: Locator, interval: Duration, trying: watch::Sender<()>) {
        let (id, mut trying, mut found, mut pause) = (self.id(), Some(trying), None, interval);
        self.state.store.write().add(id.clone());
        let patterns: Result<Arc<[Pattern]>, _> = locator.patterns().map(Arc::from);
        loop {
            let began = state::now();
            let outcome = match (&patterns, &mut found) {
                (Err(error), _) => Err(error.to_string()),
                (Ok(patterns), Some(endpoint)) => {
                    self.read(endpoint, patterns).await.map_err(|error| error.to_string())
                }
                (Ok(patterns), None) => {
                    self.search(&locator, patterns).await.map(|(endpoint, page)| {
                        found = page.has_server().then_some(endpoint);
                        page
                    })
                }
            };
            self.state.store.write().record(&id, outcome, began);
            drop(trying.take());
            if found.is_some() {
                // The pods of one query would otherwise all be read in one burst.
                sleep(interval.saturating_sub(beat::since(&self.pod.1, interval, state::now())))
                    .await;
                continue;
            }
            // A search that fails says so for --max-age, so the next must come before that has
            // passed.
            pause = (pause * 2).min(LONGEST_PAUSE).min(self.state.max_age / 2);
            sleep(
                pause
                    .max(interval)
                    .saturating_sub(Duration::from_millis(state::now().abs_diff(began))),
            )
            .await;
        }
    }

    async fn read(
        &self,
        endpoint: &mut Endpoint,
        patterns: &Arc<[Pattern]>,
    ) -> Result<Page, FetchError> {
        let ((namespace, name), patterns) = (self.pod.clone(), patterns.clone());
        let parse = move |body: &[u8], limit| {
            Ok(Page::read_own(body, limit, (&namespace, &name), &patterns)?)
        };
        self.pool.read(endpoint, Some(&self.share), parse).await
    }

    /// Tries all ports at once. Failing a server's page, it gives the outcome on the likeliest
    /// port.
    async fn search(
        &self,
        locator: &Locator,
        patterns: &Arc<[Pattern]>,
    ) -> Result<(Endpoint, Page), String> {
        let places = locator.places().map_err(|error| error.to_string())?;
        let ip = locator.ip.ok_or_else(|| LocatorError::NoAddress.to_string())?;
        let mut searches = FuturesUnordered::new();
        for (rank, (port, paths)) in places.iter().enumerate() {
            searches
                .push(async move { (rank, self.search_port(ip, *port, paths, patterns).await) });
        }
        let mut likeliest = Err(LocatorError::NoPort.to_string());
        while let Some((rank, outcome)) = searches.next().await {
            match outcome {
                Ok((endpoint, page)) if page.has_server() => return Ok((endpoint, page)),
                _ if rank == 0 => {
                    likeliest = outcome.map_err(|error| format!("on port {}, {error}", places[0].0))
                }
                _ => {}
            }
        }
        likeliest
    }

    async fn search_port(
        &self,
        ip: IpAddr,
        port: u16,
        paths: &[&str],
        patterns: &Arc<[Pattern]>,
    ) -> Result<(Endpoint, Page), FetchError> {
        let mut best = Err(FetchError::Status(StatusCode::NOT_FOUND));
        for path in paths {
            let mut endpoint = Endpoint::new(SocketAddr::new(ip, port), path);
            match self.read(&mut endpoint, patterns).await {
                Ok(page) if page.has_server() => return Ok((endpoint, page)),
                // Another path would fare no better.
                Err(
                    error @ (FetchError::Timeout | FetchError::Refused | FetchError::Connection(_)),
                ) => {
                    return best.or(Err(error));
                }
                Err(FetchError::Page(PageError::Empty)) => {
                    best = best.or(Err(FetchError::Other(
                        "the page is empty, as TGI's is before its first request".into(),
                    )));
                }
                outcome if matches!(best, Err(FetchError::Status(StatusCode::NOT_FOUND))) => {
                    best = outcome.map(|page| (endpoint, page));
                }
                _ => {}
            }
        }
        best
    }
}
