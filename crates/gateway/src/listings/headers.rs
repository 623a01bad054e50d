//! What the headers say of who has asked, and of who may have an answer.

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, VARY};
use http::{HeaderName, Request, Response, StatusCode};
use ring::digest::{Context, SHA256};

use crate::wire::http1::has_word;

/// These differ from one request to the next, and name no caller.
const TRACING_HEADERS: [&str; 9] = [
    "x-request-id",
    "traceparent",
    "x-b3-traceid",
    "x-b3-spanid",
    "x-b3-parentspanid",
    "x-amzn-trace-id",
    "x-cloud-trace-context",
    "cf-ray",
    "sentry-trace",
];

/// A digest of all that may name it.
pub fn caller(request: &Request<()>) -> Vec<u8> {
    let mut headers = Vec::from_iter(request.headers().iter());
    headers.retain(|(name, _)| !TRACING_HEADERS.contains(&name.as_str()));
    headers.sort_by_key(|(name, _)| name.as_str());
    let mut digest = Context::new(&SHA256);
    digest.update(request.uri().to_string().as_bytes());
    for (name, value) in headers {
        digest.update(&[b"\n".as_slice(), name.as_ref(), b":", value.as_bytes()].concat());
    }
    digest.finish().as_ref().to_vec()
}

pub fn is_json(answer: &Response<Bytes>) -> bool {
    let is_marked = answer
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|it| it.as_bytes().starts_with(b"application/json"));
    answer.status() == StatusCode::OK && (is_marked || answer.body().starts_with(b"{"))
}

pub fn is_conclusive(answer: &Response<Bytes>) -> bool {
    !matches!(answer.status().as_u16(), 304 | 429 | 500..)
}

pub fn is_denied(answer: &Response<Bytes>) -> bool {
    matches!(answer.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

/// By the pod's own word. Web frameworks name these two in every answer.
pub fn is_personal(answer: &Response<Bytes>) -> bool {
    let varies = answer
        .headers()
        .get_all(VARY)
        .iter()
        .flat_map(|it| it.as_bytes().split(|byte| *byte == b','));
    let mut names = varies.map(|name| HeaderName::from_bytes(name.trim_ascii()));
    names.any(|name| !name.is_ok_and(|name| name == "accept-encoding" || name == "origin"))
        || has_word(answer.headers(), &CACHE_CONTROL, "private")
}

/// Even to the same caller.
pub fn may_be_given_again(answer: &Response<Bytes>) -> bool {
    let varies_by = |name: &&str| has_word(answer.headers(), &VARY, name);
    !has_word(answer.headers(), &CACHE_CONTROL, "no-store")
        && !TRACING_HEADERS.iter().chain(&["*"]).any(varies_by)
}
