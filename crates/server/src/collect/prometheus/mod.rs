//! Prometheus, or a store with its API, as a source: the series that gpuscale can use, as a page.

mod trust;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use gpuscale_core::catalog::engine::{Quirk, spellings};
use gpuscale_core::catalog::exporter::{Dialect, PUBLISHED, Published};
use gpuscale_core::catalog::{Field, field};
use gpuscale_core::parse::exposition::escape;
use gpuscale_core::parse::{NAMED_LIMIT, Page, Pattern};
use gpuscale_core::store::TIMESTAMP_LIMIT;
pub use gpuscale_promapi::Settings as PrometheusSettings;
use gpuscale_promapi::{Answer, Matrix, Refusal, Remedy, Stored};
use reqwest::Url;
use serde::de::DeserializeOwned;

use self::trust::Trust;
use super::discovery::Candidates;
use super::http::fetcher::Fetcher;
use super::http::response::FetchError;
use crate::state::State;

const GPU_NAMES: &str = "DCGM_FI_.+|dcgm_.+|[^:]*gpu_gfx_activity|[^:]*gpu_used_vram";
/// For a store that is asked for each name by itself.
const NAMES_LAST: Duration = Duration::from_secs(60);
const NAME_LIMIT: usize = 500;
const QUERIES_AT_ONCE: usize = 8;
/// The cluster's lock is let go between so many series.
const CHECKED_AT_ONCE: usize = 2000;

pub struct Prometheus {
    state: Arc<State>,
    candidates: Candidates,
    fetcher: Fetcher,
    settings: PrometheusSettings,
    /// Of a store that refuses a regular expression for the name, as Google's and Azure's do.
    names: Option<(BTreeSet<String>, Instant)>,
    /// The last one, so that it is not repeated.
    warning: Option<String>,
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
    pub fn new(
        settings: &PrometheusSettings,
        state: Arc<State>,
        candidates: Candidates,
    ) -> anyhow::Result<Self> {
        let fetcher = match settings.authorities()? {
            None => Fetcher::for_named(std::slice::from_ref(&settings.url))?,
            authorities => Fetcher::trusting(authorities)?,
        };
        let fetcher = fetcher.quoting_errors();
        Ok(Self {
            state,
            candidates,
            fetcher,
            settings: settings.clone(),
            names: None,
            warning: None,
        })
    }

    pub async fn page(&mut self) -> Result<Page, FetchError> {
        let Answer { data, warnings } = self.series().await.map_err(|it| it.error)?;
        let (text, left_out) = self.believed(&data);
        drop(data);
        let partial = warnings.first().map(|why| format!("its answer is partial: {why}"));
        self.log(left_out.map(String::from).or(partial));
        if text.is_empty() {
            let none = "it has no series of a GPU or an inference server from the last 150 s";
            return Err(FetchError::Other(left_out.unwrap_or(none).into()));
        }
        let page =
            tokio::task::spawn_blocking(move || Page::read(text.as_bytes(), NAMED_LIMIT)).await;
        let mut page = page.map_err(|error| FetchError::Other(error.to_string()))??;
        page.left_out = left_out;
        Ok(page)
    }

    /// As a page, with a reason if some series are not on it.
    fn believed(&self, all: &[Stored]) -> (String, Option<&'static str>) {
        let exporters = self.candidates.judge().exporters;
        let trust = Trust::new(&self.settings, &exporters, all);
        let mut text = String::new();
        let mut left_out = None;
        for some in all.chunks(CHECKED_AT_ONCE) {
            let cluster = self.state.cluster.read();
            for series in some {
                let checked = match series.label("__name__").is_some_and(is_of_gpus) {
                    true => trust.check_gpus(series, &cluster),
                    false => trust.check_engine(series, &cluster),
                };
                match checked {
                    Ok(()) => write_line(&mut text, series),
                    Err(why) => left_out = left_out.or(Some(why)),
                }
            }
        }
        (text, left_out)
    }

    fn log(&mut self, warning: Option<String>) {
        if let Some(new) = warning.as_ref().filter(|_| warning != self.warning) {
            tracing::warn!(source = "Prometheus", "{new}");
        }
        self.warning = warning;
    }

    async fn series(&mut self) -> Result<Answer<Vec<Stored>>, Failure> {
        let names = match self.names.take().filter(|(_, listed)| listed.elapsed() < NAMES_LAST) {
            Some(names) => names,
            None => match self.query_all(self.by_patterns()).await {
                Err(Failure { remedy: Remedy::AskOtherwise, .. }) => {
                    (self.list_names().await, Instant::now())
                }
                outcome => return outcome,
            },
        };
        let by_name =
            |name: &String| self.selector(&format!("=\"{}\"", escape(name)), is_of_gpus(name));
        let series = self.query_all(names.0.iter().map(by_name).collect()).await;
        self.names = Some(names);
        series
    }

    fn by_patterns(&self) -> Vec<String> {
        // One pattern for all spellings of a name, since proxies limit a URL to about 8 KiB.
        let mut names = BTreeSet::from_iter(engine_names().map(String::from));
        for name in engine_names().filter(|name| name.contains(':') && !name.starts_with("ray_")) {
            names.retain(|it| !spellings(name).contains(it));
            names.insert(name.replace(':', "."));
        }
        let engines = format!("(ray_)?({})", Vec::from_iter(names).join("|"));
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
        match self.ask::<Vec<String>>(self.settings.endpoint("label/__name__/values")).await {
            Ok(names) => names.data.into_iter().filter(is_of_use).take(NAME_LIMIT).collect(),
            Err(_) => {
                let of_gpus = field::of_dcgm().map(|(field, _)| field.name());
                of_gpus.chain(engine_names()).map(String::from).collect()
            }
        }
    }

    async fn query_all(&self, selectors: Vec<String>) -> Result<Answer<Vec<Stored>>, Failure> {
        let query = |selector: String| {
            let mut url = self.settings.endpoint("query");
            url.query_pairs_mut().append_pair("query", &selector);
            self.ask::<Matrix>(url)
        };
        let answers: Vec<_> =
            stream::iter(selectors).map(query).buffered(QUERIES_AT_ONCE).try_collect().await?;
        let mut all = Answer { data: Vec::new(), warnings: Vec::new() };
        for Answer { data, warnings } in answers {
            all.data.extend(data.series());
            all.warnings.extend(warnings);
        }
        Ok(all)
    }

    async fn ask<T>(&self, url: Url) -> Result<Answer<T>, Failure>
    where
        T: DeserializeOwned + Default + Send + 'static,
    {
        let request = self.settings.authorize(self.fetcher.get(&url)).map_err(FetchError::Other)?;
        let read = |body: &[u8], limit: usize| {
            Answer::read(body, limit).map_err(|refusal| FetchError::Other(refusal.message))
        };
        Ok(self.fetcher.read(request, read).await?)
    }
}

struct Failure {
    error: FetchError,
    remedy: Remedy,
}

impl From<FetchError> for Failure {
    fn from(error: FetchError) -> Self {
        let (FetchError::Status(status) | FetchError::Rejected(status, _)) = error else {
            return Self { error, remedy: Remedy::None };
        };
        let Refusal { remedy, message } = Refusal::of_status(status, &error.to_string());
        Self { error: FetchError::Other(message), remedy }
    }
}

/// Its newest sample, as `/federate` would print it. Writing to a String cannot fail.
fn write_line(text: &mut String, series: &Stored) {
    let Some((name, (time, value))) = series.label("__name__").zip(series.samples.last()) else {
        return;
    };
    let _ = write!(text, "{{\"{}\"", escape(name));
    for (label, value) in series.labels.iter().filter(|(label, _)| *label != "__name__") {
        let _ = write!(text, ",\"{}\"=\"{}\"", escape(label), escape(value));
    }
    let _ = writeln!(text, "}} {value} {time}");
}
