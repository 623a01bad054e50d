//! Reads one source of GPU readings again and again, into the store.

use std::sync::Arc;
use std::time::Duration;

use gpuscale_core::catalog::SourceId;
use gpuscale_core::parse::{Page, PageValues, Topic};
use gpuscale_core::sample::millis;
use gpuscale_core::schedule::{READ_LAG, since_tick};
use reqwest::Url;
use tokio::sync::mpsc;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use tokio_util::task::AbortOnDropHandle;

use super::http::endpoint::Endpoint;
use super::http::fetcher::Fetcher;
use super::http::pool::Pool;
use super::http::response::FetchError;
use super::prometheus::Prometheus;
use crate::state::{self, State};

/// Held by a reader until its first read has ended.
pub type Untried = mpsc::Sender<()>;

/// How a source's page is fetched.
pub enum Route {
    Discovered(Arc<Pool>, Endpoint),
    Named(Arc<Fetcher>, Box<Url>),
    Prometheus(Box<Prometheus>),
}

enum Fetched {
    /// It has a shape if it is plain.
    Page { page: Page, shape: Option<u64> },
    /// Of a page with the shape of the last.
    Values(PageValues),
}

/// What the log has said already.
enum Logged {
    /// Since reads last failed.
    Warnings(Vec<Topic>),
    Failure,
}

pub struct Reader {
    state: Arc<State>,
    id: SourceId,
    route: Route,
    period: Duration,
    /// Of the last page in the store.
    shape: Option<u64>,
    logged: Logged,
}

impl Reader {
    pub fn new(state: &Arc<State>, id: SourceId, route: Route, period: Duration) -> Self {
        let logged = Logged::Warnings(Vec::new());
        Self { state: state.clone(), id, route, period, shape: None, logged }
    }

    pub fn start(self, untried: Option<Untried>) -> AbortOnDropHandle<()> {
        self.state.store.write().add(self.id.clone());
        AbortOnDropHandle::new(tokio::spawn(self.run(untried)))
    }

    async fn run(mut self, mut untried: Option<Untried>) {
        let state = self.state.clone();
        let pulse = state.liveness.pulse();
        let mut ticks = self.ticks();
        loop {
            ticks.tick().await;
            let began = state::now();
            let outcome = self.fetch().await;
            self.log(&outcome);
            self.store(outcome, began);
            pulse.read_ended(std::time::Instant::now());
            drop(untried.take());
        }
    }

    /// The first is in the past, so the first read is at once.
    fn ticks(&self) -> Interval {
        let late = since_tick(self.id.location(), self.period, state::now() - millis(READ_LAG));
        let first = Instant::now().checked_sub(late).unwrap_or_else(Instant::now);
        let mut ticks = interval_at(first, self.period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        ticks
    }

    async fn fetch(&mut self) -> Result<Fetched, FetchError> {
        let last_shape = self.shape;
        let parse = move |body: &[u8], limit: usize| parse(body, limit, last_shape);
        // The rare kinds are boxed, so that their size is not that of every reader's task.
        match &mut self.route {
            Route::Discovered(pool, endpoint) => pool.read(endpoint, None, parse).await,
            Route::Named(fetcher, url) => Box::pin(fetcher.read(fetcher.get(url), parse)).await,
            Route::Prometheus(prometheus) => {
                Ok(Fetched::Page { page: Box::pin(prometheus.page()).await?, shape: None })
            }
        }
    }

    fn store(&mut self, outcome: Result<Fetched, FetchError>, began: i64) {
        let mut store = self.state.store.write();
        match outcome {
            Ok(Fetched::Values(values)) => store.update(&self.id, &values, began),
            Ok(Fetched::Page { page, shape }) => {
                self.shape = shape;
                store.record(&self.id, Ok(page), began);
            }
            Err(error) => store.record(&self.id, Err(error.into()), began),
        }
    }

    fn log(&mut self, outcome: &Result<Fetched, FetchError>) {
        let source = &self.id;
        match (outcome, &mut self.logged) {
            (Ok(Fetched::Page { page, .. }), Logged::Warnings(logged)) => {
                for (topic, warning, count) in page.warnings.topics() {
                    if !logged.contains(&topic) {
                        logged.push(topic);
                        tracing::warn!(
                            %source, warning, count, "doubtful page; `gpuscale inspect` shows more"
                        );
                    }
                }
            }
            (Ok(_), Logged::Failure) => {
                self.logged = Logged::Warnings(Vec::new());
                tracing::info!(%source, "source is back");
            }
            (Err(cause), Logged::Warnings(_)) => {
                self.logged = Logged::Failure;
                tracing::warn!(%source, %cause, "cannot read source");
            }
            _ => {}
        }
    }
}

fn parse(body: &[u8], limit: usize, last_shape: Option<u64>) -> Result<Fetched, FetchError> {
    match PageValues::of(body) {
        Some(values) if Some(values.shape) == last_shape => Ok(Fetched::Values(values)),
        values => {
            let page = Page::read(body, limit)?;
            let shape = values.filter(|_| page.is_plain).map(|values| values.shape);
            Ok(Fetched::Page { page, shape })
        }
    }
}
