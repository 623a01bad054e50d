//! Asks llama.cpp whether it sleeps, since a read of its page would load the model again.

use std::net::SocketAddr;

use reqwest::StatusCode;
use serde::Deserialize;

use super::http::budget::Budget;
use super::http::endpoint::Endpoint;
use super::http::pool::Pool;
use super::http::response::FetchError;

/// It falls asleep only with no request, and the next one wakes it.
pub const PAGE_WHILE_ASLEEP: &[u8] =
    b"llamacpp:requests_processing 0\nllamacpp:requests_deferred 0\n";
const NOT_LOADED: &str = "llama.cpp's router has no such model loaded, and a read would load it";

pub struct SleepCheck {
    endpoint: Endpoint,
    is_through_router: bool,
}

#[derive(Deserialize)]
struct Properties {
    is_sleeping: bool,
}

impl SleepCheck {
    /// `None` for a path that is not llama.cpp's.
    pub fn before(address: SocketAddr, page_path: &str) -> Option<Self> {
        let (path, query) = page_path.split_once('?').unwrap_or((page_path, ""));
        let is_of_others = |prefix: &&str| ["/v1", "/prometheus"].contains(prefix);
        let prefix = path.strip_suffix("/metrics").filter(|prefix| !is_of_others(prefix))?;
        let model = query.split('&').find(|pair| pair.starts_with("model="));
        let query = model.map(|model| format!("?{model}&autoload=false")).unwrap_or_default();
        let endpoint = Endpoint::new(address, &format!("{prefix}/props{query}"));
        Some(Self { endpoint, is_through_router: model.is_some() })
    }

    /// Whether it sleeps. `None` if the answer is not llama.cpp's.
    pub async fn ask(&mut self, pool: &Pool, share: &Budget) -> Result<Option<bool>, FetchError> {
        let parse = |body: &[u8], _| Ok(serde_json::from_slice::<Properties>(body).ok());
        match pool.read(&mut self.endpoint, Some(share), parse).await {
            Ok(properties) => Ok(properties.map(|it| it.is_sleeping)),
            Err(FetchError::Status(StatusCode::BAD_REQUEST)) if self.is_through_router => {
                Err(FetchError::Other(NOT_LOADED.into()))
            }
            Err(error @ (FetchError::Timeout | FetchError::Refused)) => Err(error),
            Err(_) => Ok(None),
        }
    }
}
