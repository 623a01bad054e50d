//! Finds the page that has one pod's engine, or one metric of it, and reads it again and again, into the store.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use gpuscale_api::reason::FailureKind;
use gpuscale_core::catalog::{PodKey, ReadFailure, SourceId};
use gpuscale_core::cluster::{PortToTry, ScrapeTarget, ScrapeTargetError};
use gpuscale_core::parse::{Page, PageError, Pattern, Topic, Wanted};
use gpuscale_core::schedule::since_tick;
use reqwest::StatusCode;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::further_engines::Ports;
use super::http::budget::Budget;
use super::http::endpoint::Endpoint;
use super::http::pool::Pool;
use super::http::response::FetchError;
use super::sleep_check::{PAGE_WHILE_ASLEEP, SleepCheck};
use crate::state::{self, State};

/// Between two searches for a pod's page.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How long the other ports have to show an engine, once one has.
const GRACE: Duration = Duration::from_millis(500);

pub struct EngineReader {
    pub state: Arc<State>,
    pub pool: Arc<Pool>,
    /// The namespace's part of the pool.
    pub share: Arc<Budget>,
    pub pod: PodKey,
    pub serial: u64,
    pub target: ScrapeTarget,
    /// `None` is the engine.
    pub series: Option<Wanted>,
    pub interval: Duration,
}

#[derive(Clone)]
enum Sought {
    /// With the series that the pod's annotations name.
    Engine(Arc<[Pattern]>),
    Series(Arc<Wanted>),
}

/// A source that is in the store until this is dropped. Both ends take the store's lock, which
/// whoever starts a reader holds, so it is made only inside the reader's task.
struct Registered<'a> {
    state: &'a State,
    id: SourceId,
}

impl<'a> Registered<'a> {
    fn new(state: &'a State, id: SourceId, series: Option<Wanted>) -> Self {
        match series {
            Some(wanted) => state.store.write().add_for(id.clone(), wanted),
            None => state.store.write().add(id.clone()),
        }
        Self { state, id }
    }
}

impl Drop for Registered<'_> {
    fn drop(&mut self) {
        self.state.store.write().remove(&self.id);
    }
}

impl Sought {
    fn find(&self, body: &[u8], limit: usize, pod: &PodKey) -> Result<Page, FetchError> {
        let (namespace, name) = pod;
        Ok(match self {
            Self::Engine(all) => Page::read_own(body, limit, (namespace, name), all)?,
            Self::Series(wanted) => Page::read_for(body, limit, wanted)?,
        })
    }
}

/// Where a page is read.
struct Place {
    endpoint: Endpoint,
    /// Kept while it may be llama.cpp's.
    sleep_check: Option<SleepCheck>,
    is_llama_cpp: bool,
}

/// What a search has found.
struct Settled {
    places: Places,
    /// An app may yet get a page of its own beside its sidecar's, and a port that did not answer may.
    search_again: Option<Instant>,
}

enum Places {
    One(Place),
    Several(Ports<Place>),
}

/// The outcome of a search.
struct Finds {
    /// At least one. If there are more, all have an engine.
    pages: Vec<Found>,
    /// Whether no other port can have more.
    is_final: bool,
}

/// A page of metrics, though perhaps not the right one.
struct Found {
    place: Place,
    page: Page,
}

impl Found {
    fn is_best(&self) -> bool {
        self.page.has_what_was_sought() && !self.page.is_of_sidecar()
    }
}

impl EngineReader {
    /// `trying` is dropped once the first read has ended.
    pub async fn run(self, trying: watch::Sender<()>) {
        let id = SourceId::Engine { pod: self.pod.clone(), serial: self.serial };
        let pulse = self.state.liveness.pulse();
        let source = Registered::new(&self.state, id, self.series.clone());
        let sought = match &self.series {
            Some(wanted) => Ok(Sought::Series(wanted.clone().into())),
            None => self.target.patterns().map(|it| Sought::Engine(it.into())).map_err(no_page),
        };
        let mut trying = Some(trying);
        let mut place = None;
        let mut patience = LONGEST_PAUSE;
        let mut logged = Vec::new();
        let mut search_pause = self.interval;
        loop {
            let began = state::now();
            let outcome = match &sought {
                Ok(sought) => self.read_or_search(&mut place, &mut patience, sought).await,
                Err(failure) => Err(failure.clone()),
            };
            outcome.iter().for_each(|page| self.log_warnings(page, &mut logged));
            self.state.store.write().record(&source.id, outcome, began);
            pulse.read_ended(Instant::now());
            drop(trying.take());
            if place.is_some() {
                sleep(self.until_next_tick()).await;
            } else {
                // A search that fails says so for --max-age, so the next must come before that.
                search_pause = (search_pause * 2).min(LONGEST_PAUSE).min(self.state.max_age / 2);
                let took = Duration::from_millis(state::now().abs_diff(began));
                sleep(search_pause.max(self.interval).saturating_sub(took)).await;
            }
        }
    }

    fn log_warnings(&self, page: &Page, logged: &mut Vec<Topic>) {
        for (topic, warning, _) in page.warnings.topics().filter(|_| page.has_engine()) {
            if !logged.contains(&topic) {
                logged.push(topic);
                let (namespace, pod) = &self.pod;
                tracing::warn!(namespace, pod, warning, "doubtful page of a pod");
            }
        }
    }

    /// Each pod has its own, or the pods of one query would all be read in one burst.
    fn until_next_tick(&self) -> Duration {
        let (_, name) = &self.pod;
        self.interval.saturating_sub(since_tick(name, self.interval, state::now()))
    }

    /// Sets `settled` once the right page is found. `patience` is how long that stands if it is not final.
    async fn read_or_search(
        &self,
        settled: &mut Option<Settled>,
        patience: &mut Duration,
        sought: &Sought,
    ) -> Result<Page, ReadFailure> {
        let stands = |it: &&mut Settled| it.search_again.is_none_or(|at| Instant::now() < at);
        if let Some(settled) = settled.as_mut().filter(stands) {
            return Ok(self.read_all(&mut settled.places, sought).await?);
        }
        let Finds { mut pages, is_final } = self.search(sought).await?;
        let search_again = (!is_final).then(|| Instant::now() + *patience);
        if pages.iter().any(Found::is_best) {
            *patience = patience.saturating_mul(2).min(100 * LONGEST_PAUSE);
        }
        // An engine that is slow or down just now is still the pod's.
        let had_more = |it: &&mut Settled| matches!(&it.places, Places::Several(ports) if ports.0.len() > pages.len());
        if let Some(settled) = settled.as_mut().filter(|_| !is_final).filter(had_more) {
            settled.search_again = search_again;
            return Ok(self.read_all(&mut settled.places, sought).await?);
        }
        if let Some(Found { place, page }) = (pages.len() == 1).then(|| pages.remove(0)) {
            let places = Places::One(place);
            *settled = page.has_what_was_sought().then_some(Settled { places, search_again });
            return Ok(page);
        }
        // The search has read them at once, and telling a copy takes two rounds in order.
        for found in &mut pages {
            found.page = self.read(&mut found.place, sought).await?;
        }
        let places = Places::Several(Ports::new(pages.into_iter().map(|it| (it.place, it.page))));
        let settled = settled.insert(Settled { places, search_again });
        Ok(self.read_all(&mut settled.places, sought).await?)
    }

    /// Without one of its engines, a pod's figures would be too low.
    async fn read_all(&self, places: &mut Places, sought: &Sought) -> Result<Page, FetchError> {
        let ports = match places {
            Places::One(place) => return self.read(place, sought).await,
            Places::Several(ports) => ports,
        };
        let mut pages = Vec::new();
        for port in &mut ports.0 {
            pages.push(self.read(&mut port.place, sought).await?);
        }
        let page = pages.iter().all(Page::has_engine).then(|| ports.combine(pages)).flatten();
        page.ok_or_else(|| FetchError::Other("one of its engines is no longer on its page".into()))
    }

    async fn read(&self, place: &mut Place, sought: &Sought) -> Result<Page, FetchError> {
        if let Some(check) = &mut place.sleep_check {
            let is_asleep = check.ask(&self.pool, &self.share).await?;
            place.is_llama_cpp |= is_asleep.is_some();
            if is_asleep == Some(true) {
                return sought.find(PAGE_WHILE_ASLEEP, self.pool.limit, &self.pod);
            }
            place.sleep_check.take_if(|_| !place.is_llama_cpp);
        }
        let pod = self.pod.clone();
        let sought = sought.clone();
        let parse = move |body: &[u8], limit| sought.find(body, limit, &pod);
        self.pool.read(&mut place.endpoint, Some(&self.share), parse).await
    }

    /// Tries all ports at once. Failing the right page, it gives a sidecar's, or else the outcome
    /// on the likeliest port.
    async fn search(&self, sought: &Sought) -> Result<Finds, ReadFailure> {
        let ports = self.target.ports_to_try().map_err(no_page)?;
        let ip = self.target.ip.ok_or_else(|| no_page(ScrapeTargetError::NoAddress))?;
        let mut searches = FuturesUnordered::new();
        for (position, it) in ports.iter().enumerate() {
            searches.push(async move { (position, self.search_port(ip, it, sought).await) });
        }
        let mut best = BTreeMap::new();
        let mut likeliest = Err(no_page(ScrapeTargetError::NoPort));
        let mut of_sidecar = None;
        let mut is_final = true;
        loop {
            let limit = if best.is_empty() { Duration::MAX } else { GRACE };
            let Ok(Some((position, outcome))) = timeout(limit, searches.next()).await else {
                break;
            };
            is_final &= outcome.as_ref().err().is_none_or(FetchError::is_lasting);
            match outcome {
                Ok(found) if found.is_best() && self.series.is_some() => {
                    return Ok(Finds { pages: vec![found], is_final: true });
                }
                Ok(found) if found.is_best() => drop(best.insert(position, found)),
                Ok(found) if found.page.is_of_sidecar() => of_sidecar = Some(found),
                _ if position == 0 => {
                    likeliest = outcome.map_err(|error| {
                        let port = ports[0].port;
                        ReadFailure::new(error.kind(), format_args!("on port {port}, {error}"))
                    });
                }
                _ => {}
            }
        }
        if best.is_empty() {
            return Ok(Finds { pages: vec![of_sidecar.map_or(likeliest, Ok)?], is_final: false });
        }
        Ok(Finds { pages: best.into_values().collect(), is_final: is_final && searches.is_empty() })
    }

    /// Tries the paths in turn. Failing the right page, it gives the most telling outcome.
    async fn search_port(
        &self,
        ip: IpAddr,
        PortToTry { port, paths }: &PortToTry<'_>,
        sought: &Sought,
    ) -> Result<Found, FetchError> {
        let address = SocketAddr::new(ip, *port);
        let mut best = Err(FetchError::Status(StatusCode::NOT_FOUND));
        for path in paths {
            let mut place = Place {
                endpoint: Endpoint::new(address, path),
                sleep_check: SleepCheck::before(address, path),
                is_llama_cpp: false,
            };
            match self.read(&mut place, sought).await {
                Ok(page) if page.has_what_was_sought() => return Ok(Found { place, page }),
                // Another path would fare no better.
                Err(error) if error.kind() != FailureKind::NoPage => return best.or(Err(error)),
                Err(FetchError::Page(PageError::Empty)) => {
                    let why = "the page is empty, as TGI's is before its first request";
                    best = best.or(Err(FetchError::Other(why.into())));
                }
                outcome if matches!(best, Err(FetchError::Status(StatusCode::NOT_FOUND))) => {
                    best = outcome.map(|page| Found { place, page });
                }
                _ => {}
            }
        }
        best
    }
}

fn no_page(error: ScrapeTargetError) -> ReadFailure {
    ReadFailure::new(FailureKind::NoPage, error)
}
