//! The requests to Prometheus, or to a store with its API.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::error::Error;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream};
use gpuscale_core::parse::decode::is_gzip;
use gpuscale_core::text::excerpt_of;
use gpuscale_promapi::{Answer, Matrix, Refusal, Remedy, Settings, Stored, complaint};
use reqwest::header::{ACCEPT_ENCODING, RETRY_AFTER};
use reqwest::{Client, Proxy, StatusCode, Url, redirect};
use serde::de::DeserializeOwned;

use super::link::Link;
use super::period::{HOUR, MINUTE, Period};
use super::series::Series;

const ANSWER_LIMIT: usize = 48 << 20;
const QUERIES_AT_ONCE: usize = 4;
/// Of the names in one URL, which proxies limit to about 8 KiB.
const PATTERN_LENGTH: usize = 2400;
/// In seconds, between the tries of one query.
const PAUSES: [f64; 6] = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0];
const LONGEST_PAUSE: f64 = 60.0;
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// A little over Prometheus' own limit for a query.
const READ_LIMIT: Duration = Duration::from_secs(130);
const WARNING_LIMIT: usize = 3;

pub struct Store {
    client: Client,
    settings: Settings,
    link: Link,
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

/// Regular expressions that together match these names.
pub fn any_of<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut patterns: Vec<String> = Vec::new();
    for name in BTreeSet::from_iter(names).into_iter().map(literal) {
        match patterns.last_mut().filter(|last| last.len() + name.len() < PATTERN_LENGTH) {
            Some(last) => *last += &format!("|{name}"),
            None => patterns.push(name),
        }
    }
    patterns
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
        Ok(Self { client, settings, link: Link::default(), warnings: RefCell::default() })
    }

    /// For one name. `matchers` is empty, or begins with a comma.
    pub fn selector(&self, name: &str, matchers: &str, is_of_gpus: bool) -> String {
        self.settings.selector(&format!("__name__={}{matchers}", quoted(name)), is_of_gpus)
    }

    pub fn warnings(&self) -> Vec<String> {
        self.warnings.borrow().iter().cloned().collect()
    }

    pub async fn names(&self, period: Period) -> Result<Vec<String>, Refusal> {
        let mut url = self.settings.endpoint("label/__name__/values");
        let times = [("start", seconds(period.start)), ("end", seconds(period.end))];
        url.query_pairs_mut().extend_pairs(times);
        // It cannot ask for less, and a 503 may be a store that is restarting.
        match self.ask(url.clone()).await {
            Err(Refusal { remedy: Remedy::AskForLess, .. }) => {
                tokio::time::sleep(Duration::from_secs(1)).await;
                self.ask(url).await
            }
            outcome => outcome,
        }
    }

    pub async fn samples(
        &self,
        selectors: &[String],
        times: &Range<i64>,
    ) -> Result<Vec<Series>, Refusal> {
        let range = seconds(times.end - times.start);
        let answers = selectors.iter().map(|it| self.query(format!("{it}[{range}s]"), times.end));
        let all: Vec<Stored> = stream::iter(answers).buffered(QUERIES_AT_ONCE).try_concat().await?;
        Ok(all.into_iter().map(Series::from).collect())
    }

    /// An expression's values at even steps.
    pub async fn steps(
        &self,
        expression: &str,
        times: &Range<i64>,
        step: i64,
    ) -> Result<Vec<Stored>, Refusal> {
        let range = seconds(times.end - times.start + step);
        self.query(format!("({expression})[{range}s:{}s]", seconds(step)), times.end + step).await
    }

    /// The series that are there within these times, with no name, and with a least value for each day.
    ///
    /// The API has a call for that too, but Azure's takes no pattern, and knows only the last 12 hours.
    pub async fn least(&self, selector: &str, times: &Range<i64>) -> Result<Vec<Stored>, Refusal> {
        let mut all = Vec::new();
        let mut rest = times.clone();
        let mut length = 24 * HOUR;
        while !rest.is_empty() {
            let end = rest.end.min(rest.start + length);
            let range = seconds((end - rest.start).max(1000));
            match self.query(format!("min_over_time({selector}[{range}s])"), end).await {
                Ok(some) => {
                    all.extend(some);
                    rest.start = end;
                }
                Err(Refusal { remedy: Remedy::AskForLess, .. })
                    if end - rest.start > 10 * MINUTE =>
                {
                    length = (end - rest.start) / 2;
                }
                Err(refusal) => return Err(refusal),
            }
        }
        Ok(all)
    }

    async fn query(&self, query: String, time: i64) -> Result<Vec<Stored>, Refusal> {
        let mut url = self.settings.endpoint("query");
        url.query_pairs_mut().append_pair("query", &query).append_pair("time", &seconds(time));
        self.ask(url).await.map(Matrix::series)
    }

    async fn ask<T: DeserializeOwned + Default + Send + 'static>(
        &self,
        url: Url,
    ) -> Result<T, Refusal> {
        let mut pauses = PAUSES.into_iter();
        let body = loop {
            let Response { status, retry_after, body } = self.fetch(url.clone()).await?;
            if status == StatusCode::OK {
                break body;
            }
            let answer = format!("it answered HTTP {status}: {}", complaint(&body));
            let refusal = Refusal::of_status(status, &answer);
            let pause =
                pauses.next().filter(|_| refusal.remedy == Remedy::AskAgain).ok_or(refusal)?;
            let pause = pause.max(retry_after.unwrap_or(0).into()).min(LONGEST_PAUSE);
            tokio::time::sleep(Duration::from_secs_f64(pause)).await;
        };
        let answer = tokio::task::spawn_blocking(move || Answer::read(&body, ANSWER_LIMIT)).await;
        let Answer { data, warnings } =
            answer.map_err(|error| Refusal::new(Remedy::None, error))??;
        let mut kept = self.warnings.borrow_mut();
        let room = WARNING_LIMIT - kept.len();
        kept.extend(warnings.into_iter().take(room));
        Ok(data)
    }

    async fn fetch(&self, url: Url) -> Result<Response, Refusal> {
        let request = self.client.get(url).header(ACCEPT_ENCODING, self.link.encoding());
        let request =
            self.settings.authorize(request).map_err(|why| Refusal::new(Remedy::None, why))?;
        let mut response = request.send().await.map_err(unreachable)?;
        let began = Instant::now();
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|_| Refusal::cut_off())? {
            if body.len() + chunk.len() > ANSWER_LIMIT {
                return Err(Refusal::too_large(ANSWER_LIMIT));
            }
            body.extend_from_slice(&chunk);
        }
        if !is_gzip(&body) {
            self.link.note(body.len(), began.elapsed());
        }
        let retry_after =
            response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        Ok(Response { status: response.status(), retry_after, body })
    }
}

struct Response {
    status: StatusCode,
    /// In seconds.
    retry_after: Option<u32>,
    body: Vec<u8>,
}

fn unreachable(error: reqwest::Error) -> Refusal {
    let error = error.without_url();
    let root = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
    let cause = excerpt_of(&root.map(ToString::to_string).unwrap_or_default(), 200);
    Refusal::new(Remedy::None, format!("it cannot be reached: {cause}"))
}
