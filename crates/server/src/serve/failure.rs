//! A request that gets no answer.

use std::fmt::Display;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::json;

/// An error as a Kubernetes `Status`. The HPA copies its message into conditions and events.
#[derive(Debug)]
pub struct Failure {
    code: StatusCode,
    message: String,
}

impl Failure {
    pub fn new(code: StatusCode, message: impl Display) -> Self {
        Self { code, message: message.to_string() }
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn no_route() -> Self {
        Self::not_found("the server could not find the requested resource")
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = json!({
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            "code": self.code.as_u16(),
            "reason": self.code.canonical_reason().unwrap_or_default().replace(' ', ""),
            "message": self.message,
        });
        (self.code, Json(status)).into_response()
    }
}
