//! Passes a request for values on to the adapter behind gpuscale.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::request::Selectors;
use crate::adapter::Adapter;
use crate::serve::failure::Failure;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'*');

/// For a caller who has been admitted to just these parts of a path. The URL is made anew from
/// them, so that the adapter cannot read it as another.
pub async fn ask(
    adapter: &Adapter,
    api_version: &str,
    parts: &[&str],
    selectors: &Selectors,
) -> Result<Response, Failure> {
    if parts.iter().any(|part| ["", ".", ".."].contains(part) || part.contains('/')) {
        return Err(Failure::no_route());
    }
    let encode = |text: &str| utf8_percent_encode(text, ESCAPED).to_string();
    let path = format!(
        "/apis/{api_version}/{}?labelSelector={}&metricLabelSelector={}",
        Vec::from_iter(parts.iter().map(|part| encode(part))).join("/"),
        encode(&selectors.label_selector),
        encode(&selectors.metric_label_selector),
    );
    let unavailable = |why| Failure::new(StatusCode::SERVICE_UNAVAILABLE, why);
    let namespace = if let ["namespaces", namespace, ..] = parts { *namespace } else { "" };
    let (head, body) = adapter.get(namespace, &path).await.map_err(unavailable)?.into_parts();
    match head.status {
        // It is not the caller who lacks the right.
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Err(unavailable(format!(
            "the adapter behind gpuscale refuses gpuscale's own account with HTTP {status}"
        ))),
        status => Ok((status, [(CONTENT_TYPE, "application/json")], body).into_response()),
    }
}
