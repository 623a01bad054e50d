//! Reads one page over HTTP, whole or not at all, within limits of time and memory.

use std::error::Error;
use std::io::ErrorKind;
use std::time::Duration;

use anyhow::Context;
use gpuscale_core::page::Page;
use gpuscale_core::text::{DISCOVERED_LIMIT, NAMED_LIMIT, PageError, excerpt, is_gzip};
use http::header::{self, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use reqwest::{Certificate, Client, RequestBuilder, StatusCode, Url, redirect};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::budget::{Budget, Claim, LARGE};
use super::direct::Endpoint;

pub const READ_LIMIT: Duration = Duration::from_secs(5);
pub const USER_AGENT: &str = concat!("gpuscale/", env!("CARGO_PKG_VERSION"));
pub const ACCEPT: &str = "text/plain;version=0.0.4,*/*;q=0.1";

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("no complete answer within 5 s; it hangs, or a NetworkPolicy drops the traffic")]
    Timeout,
    #[error("the connection was refused")]
    Refused,
    #[error("the connection failed: {0}")]
    Connection(String),
    #[error("it answered with a redirect, and those are not followed")]
    Redirect,
    #[error("it answered HTTP {0}")]
    Status(StatusCode),
    #[error("the page was cut off in transit")]
    CutOff,
    #[error("{0}")]
    Other(String),
    #[error(transparent)]
    Page(#[from] PageError),
}

/// A URL's host and port, without the password or token that the rest may hold.
pub fn address(url: &Url) -> String {
    format!(
        "{}:{}",
        url.host_str().unwrap_or_default(),
        url.port_or_known_default().unwrap_or_default()
    )
}

pub fn check_status(status: StatusCode) -> Result<(), FetchError> {
    match status {
        StatusCode::OK => Ok(()),
        status if status.is_redirection() => Err(FetchError::Redirect),
        status => Err(FetchError::Status(status)),
    }
}

/// A response's body, which has arrived whole.
pub struct Body {
    buffer: Vec<u8>,
    start: usize,
}

impl Body {
    pub fn new(
        buffer: Vec<u8>,
        start: usize,
        is_framed: bool,
        is_openmetrics: bool,
    ) -> Result<Self, FetchError> {
        let body = &buffer[start..];
        let is_whole = if body.is_empty() || is_gzip(body) || body.starts_with(b"{\"status\"") {
            true
        } else if is_openmetrics {
            body.trim_ascii_end().ends_with(b"# EOF")
        } else {
            // With no framing the end of the connection ends the page, and "95" cut short would
            // read as 9.
            is_framed || body.ends_with(b"\n")
        };
        if is_whole { Ok(Self { buffer, start }) } else { Err(FetchError::CutOff) }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }
}

/// Gets the body, and the most that it may unpack that to.
pub trait Parse<T>: FnOnce(&[u8], usize) -> Result<T, FetchError> + Send + 'static {}
impl<T, F: FnOnce(&[u8], usize) -> Result<T, FetchError> + Send + 'static> Parse<T> for F {}

/// The limits that one class of sources shares.
pub struct Pool {
    limit: usize,
    budget: Budget,
    /// Unpacking or parsing a large page takes a thread for a while.
    parser: Semaphore,
}

impl Pool {
    pub fn for_discovered() -> Self {
        Self { limit: DISCOVERED_LIMIT, budget: Budget::new(64, 4), parser: Semaphore::new(1) }
    }

    /// `share` is a further budget, within the pool's.
    pub async fn read<T: Send + 'static>(
        &self,
        endpoint: &mut Endpoint,
        share: Option<&Budget>,
        parse: impl Parse<T>,
    ) -> Result<T, FetchError> {
        let mut claim = Claim::on(share.into_iter().chain([&self.budget]));
        let whole = async {
            let body = endpoint.get(self.limit, &mut claim).await?;
            // It may unpack to a large page. Counted as one, only one of a share's waits for the
            // parser.
            if share.is_some() && is_gzip(body.bytes()) {
                claim.grow(LARGE + 1).await;
            }
            Ok::<_, FetchError>(body)
        };
        let body = timeout(READ_LIMIT, whole).await.map_err(|_| FetchError::Timeout)??;
        self.parse(body, parse).await
    }

    async fn parse<T: Send + 'static>(
        &self,
        body: Body,
        parse: impl Parse<T>,
    ) -> Result<T, FetchError> {
        let limit = self.limit;
        if body.bytes().len() <= LARGE && !is_gzip(body.bytes()) {
            return parse(body.bytes(), limit);
        }
        let _turn = self.parser.acquire().await;
        let parsed = tokio::task::spawn_blocking(move || parse(body.bytes(), limit)).await;
        parsed.map_err(|error| FetchError::Other(error.to_string()))?
    }
}

/// For URLs that the administrator gave, which may have a name, a password or TLS.
pub struct Fetcher {
    client: Client,
    pool: Pool,
}

impl Fetcher {
    pub fn for_named(urls: &[Url]) -> anyhow::Result<Self> {
        Self::trusting(urls.iter().all(|url| url.scheme() == "http").then(Vec::new))
    }

    /// With no `authorities` the system's count. A system that has none could then not even read
    /// plain HTTP.
    pub(crate) fn trusting(authorities: Option<Vec<Certificate>>) -> anyhow::Result<Self> {
        let mut builder =
            Client::builder().no_proxy().redirect(redirect::Policy::none()).user_agent(USER_AGENT);
        if let Some(authorities) = authorities {
            builder = builder.tls_certs_only(authorities);
        }
        let pool =
            Pool { limit: NAMED_LIMIT, budget: Budget::new(64, 2), parser: Semaphore::new(1) };
        Ok(Self { client: builder.build().context("cannot set up the HTTP client")?, pool })
    }

    pub async fn page(&self, url: &Url) -> Result<Page, FetchError> {
        self.read(self.get(url), |body: &[u8], limit| Ok(Page::read(body, limit)?)).await
    }

    pub(crate) fn get(&self, url: &Url) -> RequestBuilder {
        self.client.get(url.clone()).header(header::ACCEPT, ACCEPT)
    }

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        request: RequestBuilder,
        parse: impl Parse<T>,
    ) -> Result<T, FetchError> {
        let mut claim = Claim::on([&self.pool.budget]);
        let body = timeout(READ_LIMIT, self.body(request, &mut claim))
            .await
            .map_err(|_| FetchError::Timeout)??;
        self.pool.parse(body, parse).await
    }

    async fn body(
        &self,
        request: RequestBuilder,
        claim: &mut Claim<'_>,
    ) -> Result<Body, FetchError> {
        let (mut response, limit) =
            (request.send().await.map_err(connection_error)?, self.pool.limit);
        let check_size = |size: u64| {
            if size > limit as u64 { Err(PageError::TooLarge { limit }) } else { Ok(()) }
        };
        check_status(response.status())?;
        check_size(response.content_length().unwrap_or(0))?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|_| FetchError::CutOff)? {
            check_size((body.len() + chunk.len()) as u64)?;
            claim.grow(body.len() + chunk.len()).await;
            body.extend_from_slice(&chunk);
        }
        let headers = response.headers();
        let is_openmetrics = headers
            .get(CONTENT_TYPE)
            .is_some_and(|it| it.as_bytes().starts_with(b"application/openmetrics-text"));
        Body::new(
            body,
            0,
            headers.contains_key(CONTENT_LENGTH) || headers.contains_key(TRANSFER_ENCODING),
            is_openmetrics,
        )
    }
}

fn connection_error(error: reqwest::Error) -> FetchError {
    let error = error.without_url();
    let first: &(dyn Error + 'static) = &error;
    let root = std::iter::successors(Some(first), |&error| error.source()).last().unwrap_or(first);
    match root.downcast_ref::<std::io::Error>().map(std::io::Error::kind) {
        Some(ErrorKind::ConnectionRefused) => FetchError::Refused,
        _ => FetchError::Connection(excerpt(&root.to_string())),
    }
}
