//! The errors that the gateway gives in a pod's place.

use std::sync::Arc;
use std::time::Duration;

use http::header::{CONNECTION, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use serde_json::json;

use crate::wire::Reply;
use crate::wire::http1::BadHead;

const GRPC_INTERNAL: u16 = 13;
const GRPC_UNAVAILABLE: u16 = 14;

/// A variant's name is the `code` in the answer, and the label `cause` on the page.
#[derive(Clone, Debug, thiserror::Error, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Refusal {
    #[error("the gateway already holds {0} requests, which is its limit")]
    TooManyHeld(usize),
    #[error("the requests that the gateway holds take {0} MiB, which is its limit")]
    TooManyBytes(usize),
    #[error("no pod took the request within {0:?}, which is the gateway's limit")]
    HeldTooLong(Duration),
    #[error("the workload is paused: someone has set its replicas to 0")]
    Paused,
    #[error("no pod serves, and {0}")]
    CannotStart(Arc<str>),
    #[error("only a pod can answer this, and none could be asked; it does not wake the workload")]
    NoPods,
    #[error("the pods show this only to a caller with a key")]
    NeedsKey,
    #[error("the model {0:?} does not exist; /v1/models lists those that do")]
    ModelNotFound(Box<str>),
    #[error(
        "this gateway serves several models, so name one as `model` in a JSON body that is not \
         compressed, in a multipart form or in the query"
    )]
    ModelRequired,
    #[error("a body of over {0} KiB must name its model in its first 32 KiB")]
    BodyTooLarge(usize),
    #[error("{0}")]
    BadRequest(&'static str),
    #[error("{}", BadHead::TooLarge)]
    HeadTooLarge,
    #[error("the request's body came too slowly")]
    SlowBody,
    #[error("the pod did not answer: {0}")]
    PodFailed(String),
}

impl From<BadHead> for Refusal {
    fn from(fault: BadHead) -> Self {
        match fault {
            BadHead::TooLarge => Self::HeadTooLarge,
            BadHead::Malformed(why) => Self::BadRequest(why),
        }
    }
}

impl Refusal {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::BadRequest(_) | Self::ModelRequired => StatusCode::BAD_REQUEST,
            Self::ModelNotFound(_) => StatusCode::NOT_FOUND,
            Self::BodyTooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::NeedsKey => StatusCode::UNAUTHORIZED,
            Self::HeadTooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            Self::SlowBody => StatusCode::REQUEST_TIMEOUT,
            Self::PodFailed(_) => StatusCode::BAD_GATEWAY,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    /// As OpenAI's clients expect an error, or as gRPC's do.
    pub fn reply(&self, is_grpc: bool) -> Reply {
        let status = self.status();
        let message = format!("gpuscale: {self}");
        let reply = if is_grpc {
            let code = if status.is_server_error() { GRPC_UNAVAILABLE } else { GRPC_INTERNAL };
            Reply::grpc_error(code, &message)
        } else {
            let code: &str = self.into();
            let error =
                json!({"error": {"message": message, "type": "gateway_error", "code": code}});
            Reply::new(status, "application/json", format!("{error}\n"))
        };
        let (name, value) = match status {
            StatusCode::BAD_GATEWAY | StatusCode::NOT_FOUND => return reply,
            StatusCode::SERVICE_UNAVAILABLE => (RETRY_AFTER, "5"),
            StatusCode::UNAUTHORIZED => (WWW_AUTHENTICATE, "Bearer"),
            // What follows a bad request on its connection may be a part of it.
            _ => (CONNECTION, "close"),
        };
        reply.with(name, HeaderValue::from_static(value))
    }
}
