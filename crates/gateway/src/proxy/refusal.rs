//! The answers that the gateway gives in a pod's place when it cannot pass a request on.

use std::error::Error;
use std::time::Duration;

use http::header::{CONNECTION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use super::reply::Reply;
use crate::backend::UploadError;

const GRPC_INTERNAL: u16 = 13;
const GRPC_UNAVAILABLE: u16 = 14;

/// A variant's name is the `code` in the answer, and the label `cause` on the page.
#[derive(Debug, thiserror::Error, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Refusal {
    #[error("the gateway already holds {0} requests, which is its limit")]
    TooManyHeld(usize),
    #[error("the requests that the gateway holds take {0} MiB, which is its limit")]
    TooManyBytes(usize),
    #[error("no pod had room for the request within {0:?}, which is the gateway's limit")]
    HeldTooLong(Duration),
    #[error("the workload is paused: someone has set its replicas to 0")]
    Paused,
    #[error("the workload has no pods")]
    NoPods,
    #[error("{0}")]
    BadRequest(&'static str),
    #[error("{}", UploadError::Slow)]
    SlowBody,
    #[error("the pod did not answer: {0}")]
    PodFailed(String),
}

impl From<&UploadError> for Refusal {
    fn from(error: &UploadError) -> Self {
        match error {
            UploadError::Slow => Self::SlowBody,
            UploadError::Broken(_) => Self::BadRequest("the request's body is broken"),
        }
    }
}

impl From<hyper::Error> for Refusal {
    fn from(error: hyper::Error) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
        let of_upload = causes.clone().find_map(|cause| cause.downcast_ref::<UploadError>());
        let innermost = || causes.last().map(ToString::to_string).unwrap_or_default();
        of_upload.map_or_else(|| Self::PodFailed(innermost()), Self::from)
    }
}

impl Refusal {
    fn status(&self) -> StatusCode {
        match self {
            Self::BadRequest(_) => StatusCode::BAD_REQUEST,
            Self::SlowBody => StatusCode::REQUEST_TIMEOUT,
            Self::PodFailed(_) => StatusCode::BAD_GATEWAY,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    /// As OpenAI's clients expect an error, or as gRPC's do.
    pub fn answer(&self, is_grpc: bool) -> Response<Reply> {
        let status = self.status();
        let message = format!("gpuscale: {self}");
        let mut answer = if is_grpc {
            grpc_error(
                if status.is_server_error() { GRPC_UNAVAILABLE } else { GRPC_INTERNAL },
                &message,
            )
        } else {
            let code: &str = self.into();
            let error =
                json!({"error": {"message": message, "type": "gateway_error", "code": code}});
            let mut answer = Reply::whole("application/json", format!("{error}\n"));
            *answer.status_mut() = status;
            answer
        };
        if status == StatusCode::SERVICE_UNAVAILABLE {
            answer.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("5"));
        }
        // What follows a bad request on its connection may be a part of it.
        if status.is_client_error() {
            answer.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        answer
    }
}

fn grpc_error(status: u16, message: &str) -> Response<Reply> {
    let mut answer = Response::new(Reply::empty());
    let headers = answer.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert("grpc-status", status.into());
    if let Ok(message) = utf8_percent_encode(message, NON_ALPHANUMERIC).to_string().try_into() {
        headers.insert("grpc-message", message);
    }
    answer
}
