//! Reads one source of GPU readings again and again, into the store.

use std::sync::Arc;
use std::time::Duration;

use gpuscale_core::beat::{self, READ_LAG};
use gpuscale_core::page::Page;
use gpuscale_core::skim::Skim;
use gpuscale_core::source::SourceId;
use gpuscale_core::warning::Topic;
use reqwest::Url;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use tokio_util::task::AbortOnDropHandle;

use super::direct::Endpoint;
use super::fetch::{FetchError, Fetcher, Pool};
use super::prometheus::Prometheus;
use crate::state::{self, State};

/// Held by a reader until its first read has ended.
pub type Untried = mpsc::Sender<()>;

pub enum Origin {
    Discovered(Arc<Pool>, Endpoint),
    Named(Arc<Fetcher>, Box<Url>),
    Prometheus(Box<Prometheus>),
}

enum Outcome {
    /// With its shape, if the next may be skimmed.
    Page(Page, Option<u64>),
    Skimmed(Skim),
}

pub struct Reader {
    state: Arc<State>,
    id: SourceId,
    origin: Origin,
    /// Of the last page in the store.
    shape: Option<u64>,
    /// What the log has said already: that reads fail, or the topics warned of since they last did.
    logged: Result<Vec<Topic>, ()>,
}

impl Reader {
    pub fn start(
        state: &Arc<State>,
        id: SourceId,
        origin: Origin,
        period: Duration,
        untried: Option<Untried>,
    ) -> AbortOnDropHandle<()> {
        state.store.write().add(id.clone());
        let reader = Self { state: state.clone(), id, origin, shape: None, logged: Ok(Vec::new()) };
        AbortOnDropHandle::new(tokio::spawn(reader.run(period, untried)))
    }

    async fn run(mut self, period: Duration, mut untried: Option<Untried>) {
        // The first tick is in the past, so the first read is at once.
        let late = beat::since(self.id.place(), period, state::now() - READ_LAG.as_millis() as i64);
        let mut ticks =
            interval_at(Instant::now().checked_sub(late).unwrap_or_else(Instant::now), period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            ticks.tick().await;
            let began = state::now();
            let outcome = self.fetch().await;
            self.log(&outcome);
            let mut store = self.state.store.write();
            match outcome {
                Ok(Outcome::Skimmed(skim)) => store.update(&self.id, &skim, began),
                Ok(Outcome::Page(page, shape)) => {
                    self.shape = shape;
                    store.record(&self.id, Ok(page), began);
                }
                Err(error) => store.record(&self.id, Err(error.to_string()), began),
            }
            drop(untried.take());
        }
    }

    async fn fetch(&mut self) -> Result<Outcome, FetchError> {
        let known = self.shape;
        let parse = move |body: &[u8], limit: usize| match Skim::of(body) {
            Some(skim) if Some(skim.shape) == known => Ok(Outcome::Skimmed(skim)),
            skim => {
                let page = Page::read(body, limit)?;
                let shape = skim.filter(|_| page.can_be_skimmed).map(|skim| skim.shape);
                Ok(Outcome::Page(page, shape))
            }
        };
        // The rare kinds are boxed, so that their size is not that of every reader's task.
        match &mut self.origin {
            Origin::Discovered(pool, endpoint) => pool.read(endpoint, None, parse).await,
            Origin::Named(fetcher, url) => Box::pin(fetcher.read(fetcher.get(url), parse)).await,
            Origin::Prometheus(prometheus) => {
                Ok(Outcome::Page(Box::pin(prometheus.page()).await?, None))
            }
        }
    }

    fn log(&mut self, outcome: &Result<Outcome, FetchError>) {
        let source = &self.id;
        match (outcome, &mut self.logged) {
            (Ok(Outcome::Page(page, _)), Ok(logged)) => {
                for (topic, warning, count) in page.warnings.topics() {
                    if !logged.contains(&topic) {
                        logged.push(topic);
                        tracing::warn!(%source, warning, count, "doubtful page; `gpuscale inspect` shows more");
                    }
                }
            }
            (Ok(_), Err(())) => {
                self.logged = Ok(Vec::new());
                tracing::info!(%source, "source is back");
            }
            (Err(cause), Ok(_)) => {
                self.logged = Err(());
                tracing::warn!(%source, %cause, "cannot read source");
            }
            _ => {}
        }
    }
}
