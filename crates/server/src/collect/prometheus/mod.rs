//! Prometheus, or a store with its API, as a source: the series that gpuscale can use, as a page.

mod reply;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use gpuscale_core::catalog::engine::Quirk;
use gpuscale_core::catalog::exporter::{Dialect, PUBLISHED, Published};
use gpuscale_core::catalog::{Field, field};
use gpuscale_core::parse::exposition::escape;
use gpuscale_core::parse::{NAMED_LIMIT, Page, Pattern};
use gpuscale_core::store::TIMESTAMP_LIMIT;
pub use gpuscale_promapi::Settings as PrometheusSettings;
use gpuscale_promapi::refusal_of_credentials;
use reqwest::{StatusCode, Url};

use self::reply::Line;
use super::http::fetcher::Fetcher;
use super::http::pool::Parse;
use super::http::response::FetchError;

const GPU_NAMES: &str = "DCGM_FI_.+|dcgm_.+|[^:]*gpu_gfx_activity|[^:]*gpu_used_vram";
/// For a store that is asked for each name by itself.
const NAMES_LAST: Duration = Duration::from_secs(60);
const NAME_LIMIT: usize = 500;
const QUERIES_AT_ONCE: usize = 8;
const NAMESAKES: &str = "it has pods of one name in several clusters, and those are left out; pick \
    this cluster with --prometheus-matchers";
const SEVERAL_CLUSTERS: &str = "it has several clusters, so a pod that it lacks may get the value \
    of a namesake; pick this cluster with --prometheus-matchers";

pub struct Prometheus {
    fetcher: Fetcher,
    settings: PrometheusSettings,
    /// Of a store that refuses a regular expression for the name, as Google's does.
    names: Option<(BTreeSet<String>, Instant)>,
    /// The last one, so that it is not repeated.
    warning: Option<&'static str>,
}

/// A mesh has too many series to ask for.
fn engine_names<'a>() -> impl Iterator<Item = &'a str> {
    Pattern::known()
        .iter()
        .filter(|it| it.quirk() != Some(Quirk::Sidecar))
        .map(|pattern| pattern.name.as_str())
}

fn is_of_gpus(name: &str) -> bool {
    Field::published_as(name).is_some() || Published::named(name).is_some()
}

impl Prometheus {
    pub fn new(settings: &PrometheusSettings) -> anyhow::Result<Self> {
        let fetcher = match settings.authorities()? {
            None => Fetcher::for_named(std::slice::from_ref(&settings.url))?,
            authorities => Fetcher::trusting(authorities)?,
        };
        let fetcher = fetcher.quoting_errors();
        Ok(Self { fetcher, settings: settings.clone(), names: None, warning: None })
    }

    pub async fn page(&mut self) -> Result<Page, FetchError> {
        let lines = self.lines().await?;
        let (text, has_namesakes) = reply::page(&lines);
        let warning = (has_namesakes.then_some(NAMESAKES))
            .or(reply::has_several_clusters(&lines).then_some(SEVERAL_CLUSTERS));
        drop(lines);
        if let Some(new) = warning.filter(|_| warning != self.warning) {
            tracing::warn!(source = "Prometheus", "{new}");
        }
        self.warning = warning;
        if text.is_empty() {
            let none = "it has no series of a GPU or an inference server from the last 150 s";
            return Err(FetchError::Other(if has_namesakes { NAMESAKES } else { none }.into()));
        }
        let page =
            tokio::task::spawn_blocking(move || Page::read(text.as_bytes(), NAMED_LIMIT)).await;
        Ok(page.map_err(|error| FetchError::Other(error.to_string()))??)
    }

    async fn lines(&mut self) -> Result<Vec<Line>, FetchError> {
        let names = match self.names.take().filter(|(_, listed)| listed.elapsed() < NAMES_LAST) {
            Some(names) => names,
            None => match self.query_all(self.by_patterns()).await {
                Err(FetchError::Rejected(StatusCode::BAD_REQUEST, _)) => {
                    (self.list_names().await, Instant::now())
                }
                outcome => return outcome,
            },
        };
        let by_name =
            |name: &String| self.selector(&format!("=\"{}\"", escape(name)), is_of_gpus(name));
        let lines = self.query_all(names.0.iter().map(by_name).collect()).await;
        self.names = Some(names);
        lines
    }

    fn by_patterns(&self) -> Vec<String> {
        let engines = Vec::from_iter(BTreeSet::from_iter(engine_names())).join("|");
        let others = PUBLISHED.iter().map(|row| match row.dialect {
            Dialect::AmdPartition => format!("|[^:]*{}", row.name),
            _ => format!("|{}", row.name),
        });
        let gpus = GPU_NAMES.to_owned() + &String::from_iter(others);
        let selector =
            |names: &str, is_of_gpus| self.selector(&format!("=~\"{names}\""), is_of_gpus);
        match self.settings.gpu_matchers.trim() {
            "" => vec![selector(&format!("{gpus}|{engines}"), false)],
            _ => vec![selector(&gpus, true), selector(&engines, false)],
        }
    }

    /// Only a range has the samples' own times. An instant query would stamp an old sample with the
    /// present.
    fn selector(&self, name_test: &str, is_of_gpus: bool) -> String {
        let selector = self.settings.selector(&format!("__name__{name_test}"), is_of_gpus);
        format!("{selector}[{}s]", TIMESTAMP_LIMIT.as_secs())
    }

    /// Those of use that the store has. Where it does not say, all of the catalogue.
    async fn list_names(&self) -> BTreeSet<String> {
        let is_of_use =
            |name: &String| is_of_gpus(name) || engine_names().any(|known| known == name);
        match self
            .ask(self.settings.endpoint("label/__name__/values"), reply::data::<Vec<String>>)
            .await
        {
            Ok(names) => names.into_iter().filter(is_of_use).take(NAME_LIMIT).collect(),
            Err(_) => {
                let of_gpus = field::of_dcgm().map(|(field, _)| field.name());
                of_gpus.chain(engine_names()).map(String::from).collect()
            }
        }
    }

    async fn query_all(&self, selectors: Vec<String>) -> Result<Vec<Line>, FetchError> {
        let query = |selector: String| {
            let mut url = self.settings.endpoint("query");
            url.query_pairs_mut().append_pair("query", &selector);
            self.ask(url, reply::lines)
        };
        stream::iter(selectors).map(query).buffered(QUERIES_AT_ONCE).try_concat().await
    }

    async fn ask<T: Send + 'static>(
        &self,
        url: Url,
        parse: impl Parse<T>,
    ) -> Result<T, FetchError> {
        let request = self.settings.authorize(self.fetcher.get(&url)).map_err(FetchError::Other)?;
        self.fetcher.read(request, parse).await.map_err(|error| match error {
            FetchError::Status(status) | FetchError::Rejected(status, _) => {
                refusal_of_credentials(status, &error.to_string()).map_or(error, FetchError::Other)
            }
            other => other,
        })
    }
}
