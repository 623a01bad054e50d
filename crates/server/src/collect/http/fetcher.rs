//! Reads pages from URLs that the administrator gave.

use std::error::Error;
use std::io::ErrorKind;

use anyhow::Context;
use gpuscale_core::parse::{Page, PageError};
use gpuscale_core::text::excerpt;
use http::header::{self, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use reqwest::{Certificate, Client, RequestBuilder, Url, redirect};
use tokio::time::timeout;

use super::budget::Claim;
use super::pool::{Parse, Pool};
use super::response::{ACCEPT, Body, FetchError, READ_LIMIT, USER_AGENT, check_status};

/// A URL's host and port, without the password or token that the rest may hold.
pub fn address(url: &Url) -> String {
    format!(
        "{}:{}",
        url.host_str().unwrap_or_default(),
        url.port_or_known_default().unwrap_or_default()
    )
}

/// Such a URL may have a name, a password or TLS.
pub struct Fetcher {
    client: Client,
    pool: Pool,
    quotes_errors: bool,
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
        Ok(Self {
            client: builder.build().context("cannot set up the HTTP client")?,
            pool: Pool::for_named(),
            quotes_errors: false,
        })
    }

    /// For an API that says in the body why it refuses.
    pub(crate) fn quoting_errors(self) -> Self {
        Self { quotes_errors: true, ..self }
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
        let mut response = request.send().await.map_err(connection_error)?;
        let limit = self.pool.limit;
        let check_size = |size: u64| {
            if size > limit as u64 { Err(PageError::TooLarge { limit }) } else { Ok(()) }
        };
        let status = response.status();
        if let Err(error) = check_status(status) {
            return Err(
                match response.chunk().await.ok().flatten().filter(|_| self.quotes_errors) {
                    Some(text) if !status.is_redirection() => {
                        FetchError::Rejected(status, text.into())
                    }
                    _ => error,
                },
            );
        }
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
