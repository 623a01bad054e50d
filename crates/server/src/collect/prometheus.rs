//! Prometheus as a source: one query for the series that gpuscale can use, turned into a page.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use gpuscale_core::parse::decode::unpack;
use gpuscale_core::parse::exposition::escape;
use gpuscale_core::parse::{NAMED_LIMIT, Page, PageError, Pattern};
use gpuscale_core::store::TIMESTAMP_LIMIT;
use gpuscale_core::text::excerpt;
use reqwest::{Certificate, StatusCode, Url};
use serde::Deserialize;

use super::http::fetcher::Fetcher;
use super::http::response::FetchError;

const GPU_NAMES: &str = "DCGM_FI_.+|dcgm_.+|[^:]*gpu_gfx_activity|[^:]*gpu_used_vram";

/// A regular expression for the names of the known engines' series.
fn engine_names() -> String {
    Pattern::known().iter().map(|pattern| pattern.name.as_str()).collect::<Vec<_>>().join("|")
}

pub struct PrometheusSettings {
    /// What comes before `/api/v1`.
    pub url: Url,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    /// PromQL label matchers that the GPU series must pass, or "".
    pub gpu_matchers: String,
}

pub struct Prometheus {
    fetcher: Fetcher,
    queries: Vec<Url>,
    token_file: Option<PathBuf>,
}

impl Prometheus {
    pub fn new(settings: &PrometheusSettings) -> anyhow::Result<Self> {
        let fetcher = match &settings.ca_file {
            None => Fetcher::for_named(std::slice::from_ref(&settings.url))?,
            Some(file) => {
                let pem = std::fs::read(file)
                    .with_context(|| format!("cannot read {}", file.display()))?;
                let authorities = Certificate::from_pem_bundle(&pem).unwrap_or_default();
                ensure!(
                    !authorities.is_empty(),
                    "{} has no certificate in PEM form",
                    file.display()
                );
                Fetcher::trusting(Some(authorities))?
            }
        };
        let mut query = settings.url.clone();
        query.set_path(&format!("{}/api/v1/query", settings.url.path().trim_end_matches('/')));
        let with = |names: &str, matchers: &str| {
            // Only a range has the samples' own times. An instant query would stamp an old sample
            // with the present.
            let selector =
                format!("{{__name__=~\"{names}\",{matchers}}}[{}s]", TIMESTAMP_LIMIT.as_secs());
            query.clone().query_pairs_mut().append_pair("query", &selector).finish().clone()
        };
        let queries =
            match settings.gpu_matchers.trim().trim_start_matches('{').trim_end_matches('}') {
                "" => vec![with(&format!("{GPU_NAMES}|{}", engine_names()), "")],
                matchers => vec![with(GPU_NAMES, matchers), with(&engine_names(), "")],
            };
        Ok(Self { fetcher, queries, token_file: settings.token_file.clone() })
    }

    pub async fn page(&self) -> Result<Page, FetchError> {
        let text = try_join_all(self.queries.iter().map(|query| self.lines(query))).await?.concat();
        if text.is_empty() {
            return Err(FetchError::Other(
                "it has no series of a GPU or an inference server from the last 150 s".into(),
            ));
        }
        let page =
            tokio::task::spawn_blocking(move || Page::read(text.as_bytes(), NAMED_LIMIT)).await;
        Ok(page.map_err(|error| FetchError::Other(error.to_string()))??)
    }

    async fn lines(&self, query: &Url) -> Result<String, FetchError> {
        let mut request = self.fetcher.get(query);
        // Read each time, since the kubelet rotates tokens.
        if let Some(file) = &self.token_file {
            let unreadable =
                |error| FetchError::Other(format!("the token file cannot be read: {error}"));
            request =
                request.bearer_auth(std::fs::read_to_string(file).map_err(unreadable)?.trim());
        }
        self.fetcher.read(request, lines).await.map_err(|error| match error {
            FetchError::Status(status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) => {
                FetchError::Other(format!(
                    "it refused the credentials with HTTP {status}; see --prometheus-token-file"
                ))
            }
            other => other,
        })
    }
}

#[derive(Deserialize)]
struct Reply {
    status: String,
    #[serde(default)]
    error: String,
    #[serde(default)]
    data: Data,
}

#[derive(Default, Deserialize)]
struct Data {
    result: Vec<Line>,
}

/// A series' newest sample, as `/federate` would print it.
#[derive(Deserialize)]
#[serde(from = "Series")]
struct Line(String);

#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<String, String>,
    #[serde(default)]
    values: Vec<(f64, String)>,
}

impl From<Series> for Line {
    fn from(Series { mut metric, values }: Series) -> Self {
        let (Some(name), Some((seconds, value))) = (metric.remove("__name__"), values.last())
        else {
            return Self(String::new());
        };
        let mut line = format!("{{\"{}\"", escape(&name));
        for (label, text) in &metric {
            // Writing to a String cannot fail.
            let _ = write!(line, ",\"{}\"=\"{}\"", escape(label), escape(text));
        }
        Self(format!("{line}}} {} {:.0}\n", value.parse().unwrap_or(f64::NAN), seconds * 1000.0))
    }
}

fn lines(body: &[u8], limit: usize) -> Result<String, FetchError> {
    let other = |text: &str| FetchError::Other(text.into());
    let reply: Reply = serde_json::from_slice(&unpack(body, limit).map_err(PageError::from)?)
        .map_err(|_| {
            other(
                "its answer is not one of the query API; the URL must be what comes before /api/v1",
            )
        })?;
    if reply.status != "success" {
        return Err(other(&format!("it answered with an error: {}", excerpt(&reply.error))));
    }
    Ok(reply.data.result.into_iter().map(|line| line.0).collect())
}
