//! The requests to Prometheus, or to a store with its API.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::error::Error;
use std::time::Duration;

use anyhow::Context;
use gpuscale_core::parse::decode::{DecodeError, unpack};
use gpuscale_core::parse::stored::Labels;
use gpuscale_core::text::excerpt_of;
use gpuscale_promapi::{NOT_THE_API, Reply, Settings, complaint, refusal_of_credentials};
use reqwest::header::ACCEPT_ENCODING;
use reqwest::{Client, Proxy, StatusCode, Url, redirect};
use serde::de::DeserializeOwned;

use super::period::Period;
use super::reply::Matrix;
use super::series::Series;

const ANSWER_LIMIT: usize = 48 << 20;
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// A little over Prometheus' own limit for a query.
const READ_LIMIT: Duration = Duration::from_secs(130);
const WARNING_LIMIT: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// A query for less may still work.
    #[error("{0}")]
    TooMuch(String),
    #[error("{0}")]
    Failed(String),
}

pub struct Store {
    client: Client,
    settings: Settings,
    /// What it has said with answers that may be partial.
    warnings: RefCell<BTreeSet<String>>,
}

/// A PromQL string with this text.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// A regular expression for this text alone.
pub fn literal(text: &str) -> String {
    let escape = |c: char| r"\.+*?()|[]{}^$".contains(c).then_some('\\').into_iter().chain([c]);
    text.chars().flat_map(escape).collect()
}

fn seconds(time: i64) -> String {
    (time / 1000).to_string()
}

impl Store {
    pub fn new(settings: Settings, proxy: Option<&str>) -> anyhow::Result<Self> {
        let mut builder = (Client::builder().no_proxy().redirect(redirect::Policy::none()))
            .user_agent(concat!("gpuscale/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_LIMIT)
            .timeout(READ_LIMIT);
        if let Some(proxy) = proxy {
            builder = builder.proxy(Proxy::all(proxy).context("cannot use the proxy")?);
        }
        // A system with no authorities could else not even use plain HTTP.
        let is_plain = settings.url.scheme() == "http" && proxy.is_none();
        if let Some(authorities) = settings.authorities()?.or(is_plain.then(Vec::new)) {
            builder = builder.tls_certs_only(authorities);
        }
        let client = builder.build().context("cannot set up the HTTP client")?;
        Ok(Self { client, settings, warnings: RefCell::default() })
    }

    /// For one name. `matchers` is empty, or begins with a comma.
    pub fn selector(&self, name: &str, matchers: &str, is_of_gpus: bool) -> String {
        self.settings.selector(&format!("__name__={}{matchers}", quoted(name)), is_of_gpus)
    }

    pub fn warnings(&self) -> Vec<String> {
        self.warnings.borrow().iter().cloned().collect()
    }

    pub async fn names(&self, period: Period) -> Result<Vec<String>, StoreError> {
        self.ask(self.url_within("label/__name__/values", period)).await
    }

    /// Of the series that match any of these. It takes no samples.
    pub async fn labels(&self, any: &[String], period: Period) -> Result<Vec<Labels>, StoreError> {
        let mut url = self.url_within("series", period);
        url.query_pairs_mut().extend_pairs(any.iter().map(|selector| ("match[]", selector)));
        self.ask(url).await
    }

    pub(super) async fn samples(
        &self,
        selector: &str,
        from: i64,
        to: i64,
    ) -> Result<Vec<Series>, StoreError> {
        let mut url = self.settings.endpoint("query");
        let query = format!("{selector}[{}s]", seconds(to - from));
        url.query_pairs_mut().append_pair("query", &query).append_pair("time", &seconds(to));
        let Matrix { result } = self.ask(url).await?;
        Ok(result.into_iter().flatten().map(Series::from).collect())
    }

    fn url_within(&self, path: &str, Period { start, end }: Period) -> Url {
        let mut url = self.settings.endpoint(path);
        url.query_pairs_mut().extend_pairs([("start", seconds(start)), ("end", seconds(end))]);
        url
    }

    async fn ask<T: DeserializeOwned + Default>(&self, url: Url) -> Result<T, StoreError> {
        let (status, body) = self.fetch(url).await?;
        let body = unpack(&body, ANSWER_LIMIT).map_err(|error| match error {
            DecodeError::TooLarge { .. } => too_large(),
            _ => cut_off(),
        })?;
        if status != StatusCode::OK {
            return Err(rejection(status, &body));
        }
        let reply: Reply<T> = serde_json::from_slice(&body).map_err(|error| {
            if error.is_eof() { cut_off() } else { StoreError::Failed(NOT_THE_API.into()) }
        })?;
        let mut warnings = self.warnings.borrow_mut();
        let room = WARNING_LIMIT - warnings.len();
        warnings.extend(reply.warnings().take(room));
        reply.data().map_err(StoreError::Failed)
    }

    async fn fetch(&self, url: Url) -> Result<(StatusCode, Vec<u8>), StoreError> {
        let request = self.client.get(url).header(ACCEPT_ENCODING, "gzip");
        let request = self.settings.authorize(request).map_err(StoreError::Failed)?;
        let mut response = request.send().await.map_err(unreachable)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|_| cut_off())? {
            if body.len() + chunk.len() > ANSWER_LIMIT {
                return Err(too_large());
            }
            body.extend_from_slice(&chunk);
        }
        Ok((response.status(), body))
    }
}

fn too_large() -> StoreError {
    StoreError::TooMuch(format!(
        "an answer is larger than the limit of {} MiB; narrow it with --prometheus-matchers",
        ANSWER_LIMIT >> 20
    ))
}

fn cut_off() -> StoreError {
    StoreError::TooMuch("its answers are partial: they are cut off in transit".into())
}

fn unreachable(error: reqwest::Error) -> StoreError {
    let error = error.without_url();
    let root = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
    let cause = excerpt_of(&root.map(ToString::to_string).unwrap_or_default(), 200);
    StoreError::Failed(format!("it cannot be reached: {cause}"))
}

fn rejection(status: StatusCode, body: &[u8]) -> StoreError {
    let answer = format!("it answered HTTP {status}: {}", complaint(body));
    match status {
        StatusCode::NOT_FOUND => StoreError::Failed(format!("{NOT_THE_API} (HTTP {status})")),
        _ if status.is_redirection() => StoreError::Failed(
            "it answered with a redirect, as to a login page, and those are not followed; give the \
             URL of the API itself, and --prometheus-token-file if it takes a token"
                .into(),
        ),
        // A limit on samples or on time.
        StatusCode::UNPROCESSABLE_ENTITY
        | StatusCode::SERVICE_UNAVAILABLE
        | StatusCode::GATEWAY_TIMEOUT => StoreError::TooMuch(answer),
        _ => StoreError::Failed(refusal_of_credentials(status, &answer).unwrap_or(answer)),
    }
}
