//! What a source answers: a whole page, or why not.

use std::time::Duration;

use gpuscale_api::reason::FailureKind;
use gpuscale_core::catalog::ReadFailure;
use gpuscale_core::parse::PageError;
use gpuscale_core::parse::decode::is_gzip;
use gpuscale_promapi::complaint;
use reqwest::StatusCode;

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
    /// With the beginning of the body.
    #[error("it answered HTTP {}: {}", .0, complaint(.1))]
    Rejected(StatusCode, Vec<u8>),
    #[error("the page was cut off in transit")]
    CutOff,
    #[error("{0}")]
    Other(String),
    #[error(transparent)]
    Page(#[from] PageError),
}

impl FetchError {
    /// Whether it shows that the port has something else, and not an engine that is still starting.
    pub fn is_lasting(&self) -> bool {
        match self {
            Self::Status(status) | Self::Rejected(status, _) => !status.is_server_error(),
            Self::Connection(_) | Self::Redirect | Self::Page(_) => true,
            Self::Timeout | Self::Refused | Self::CutOff | Self::Other(_) => false,
        }
    }

    pub fn kind(&self) -> FailureKind {
        match self {
            Self::Timeout => FailureKind::Timeout,
            Self::Refused => FailureKind::Refused,
            Self::Connection(_) => FailureKind::Connection,
            Self::Redirect
            | Self::Status(_)
            | Self::Rejected(..)
            | Self::CutOff
            | Self::Other(_)
            | Self::Page(_) => FailureKind::NoPage,
        }
    }
}

impl From<FetchError> for ReadFailure {
    fn from(error: FetchError) -> Self {
        Self::new(error.kind(), error)
    }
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
