//! Reads one page, whole or not at all, within limits of time and memory.

use gpuscale_core::parse::decode::is_gzip;
use gpuscale_core::parse::{DISCOVERED_LIMIT, NAMED_LIMIT};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::budget::{Budget, Claim, LARGE};
use super::endpoint::Endpoint;
use super::response::{Body, FetchError, READ_LIMIT};

/// Gets the body, and the most that it may unpack that to.
pub trait Parse<T>: FnOnce(&[u8], usize) -> Result<T, FetchError> + Send + 'static {}
impl<T, F: FnOnce(&[u8], usize) -> Result<T, FetchError> + Send + 'static> Parse<T> for F {}

/// The limits that one class of sources shares.
pub struct Pool {
    /// On one page.
    pub limit: usize,
    pub budget: Budget,
    /// Unpacking or parsing a large page takes a thread for a while.
    parser: Semaphore,
}

impl Pool {
    pub fn for_discovered() -> Self {
        Self { limit: DISCOVERED_LIMIT, budget: Budget::new(64, 4), parser: Semaphore::new(1) }
    }

    pub fn for_gateways() -> Self {
        Self { limit: 4 << 20, ..Self::for_discovered() }
    }

    pub fn for_named() -> Self {
        Self { limit: NAMED_LIMIT, budget: Budget::new(64, 2), parser: Semaphore::new(1) }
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

    pub async fn parse<T: Send + 'static>(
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
