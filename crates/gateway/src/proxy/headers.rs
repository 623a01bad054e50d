//! The headers that are checked, dropped and added on the way.

use http::header::{
    CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, HOST, PROXY_AUTHENTICATE,
    PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Version};

use super::head::Head;
use super::refusal::Refusal;
use crate::backend::Needs;

static FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// Refuses what two servers could read in two ways. hyper has refused the rest.
pub fn check<B>(request: &Request<B>, head: &Head) -> Result<(), Refusal> {
    let headers = request.headers();
    let codings = || headers.get_all(TRANSFER_ENCODING).iter();
    let hosts = headers.get_all(HOST).iter().count();
    let fault = if request.method() == Method::CONNECT {
        "CONNECT is not passed on"
    } else if hosts > 1 || (hosts == 0 && request.version() == Version::HTTP_11) {
        "a request needs exactly one Host header"
    } else if codings().next().is_none() {
        return Ok(());
    } else if head.has_length() {
        "the request has both Content-Length and Transfer-Encoding"
    } else if codings().count() > 1
        || !codings().all(|it| it.as_bytes().eq_ignore_ascii_case(b"chunked"))
    {
        "the only Transfer-Encoding that is passed on is chunked"
    } else {
        return Ok(());
    };
    Err(Refusal::BadRequest(fault))
}

pub fn is_grpc<B>(request: &Request<B>) -> bool {
    let kind = || request.headers().get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    request.version() == Version::HTTP_2 && kind().starts_with(b"application/grpc")
}

pub fn needs<B>(request: &Request<B>) -> Needs {
    match request.version() {
        Version::HTTP_2 if is_grpc(request) => Needs::Http2,
        Version::HTTP_2 => Needs::Either,
        _ => Needs::Http1,
    }
}

/// No other upgrade is passed on. One to HTTP/2 would take any number of requests past the queue.
pub fn is_websocket(headers: &HeaderMap) -> bool {
    has_word(headers, &UPGRADE, "websocket")
}

pub fn prepare_request<B>(request: &mut Request<B>, client: &HeaderValue) {
    let authority = request.uri().authority().and_then(|it| it.as_str().try_into().ok());
    let headers = request.headers_mut();
    let host = authority.or_else(|| headers.get(HOST).cloned());
    if headers.keys().any(is_hop_by_hop) {
        let takes_trailers = has_word(headers, &TE, "trailers");
        let is_upgrade = is_websocket(headers);
        drop_hop_by_hop(headers, is_upgrade);
        if takes_trailers {
            headers.insert(TE, HeaderValue::from_static("trailers"));
        }
    }
    let earlier = headers.get_all(&FORWARDED_FOR);
    let all = match earlier.iter().next() {
        None => Ok(client.clone()),
        Some(_) => {
            let addresses =
                Vec::from_iter(earlier.iter().chain([client]).map(HeaderValue::as_bytes));
            HeaderValue::from_bytes(&addresses.join(b", ".as_slice()))
        }
    };
    if let Ok(all) = all {
        headers.insert(&FORWARDED_FOR, all);
    }
    headers.entry(&FORWARDED_PROTO).or_insert(HeaderValue::from_static("http"));
    if let Some(host) = host {
        headers.entry(&FORWARDED_HOST).or_insert(host);
    }
}

pub fn prepare_answer<B>(answer: &mut Response<B>) {
    *answer.version_mut() = Version::HTTP_11;
    let is_upgrade = answer.status() == StatusCode::SWITCHING_PROTOCOLS;
    let headers = answer.headers_mut();
    if headers.keys().any(is_hop_by_hop) {
        if headers.contains_key(TRANSFER_ENCODING) {
            headers.remove(CONTENT_LENGTH);
        }
        drop_hop_by_hop(headers, is_upgrade);
    }
}

/// `Expect` too, since the gateway has answered it.
fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        *name,
        CONNECTION
            | TE
            | TRANSFER_ENCODING
            | UPGRADE
            | EXPECT
            | PROXY_AUTHENTICATE
            | PROXY_AUTHORIZATION
    ) || matches!(name.as_str(), "keep-alive" | "proxy-connection")
}

fn drop_hop_by_hop(headers: &mut HeaderMap, is_upgrade: bool) {
    let is_named =
        |name: &HeaderName| *name != HOST && has_word(headers, &CONNECTION, name.as_str());
    let dropped = headers.keys().filter(|name| is_hop_by_hop(name) || is_named(name));
    for name in Vec::from_iter(dropped.cloned()) {
        headers.remove(name);
    }
    if is_upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}

fn has_word(headers: &HeaderMap, name: &HeaderName, wanted: &str) -> bool {
    let values = headers.get_all(name).into_iter();
    let mut words = values.flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
    words.any(|word| word.trim_ascii().eq_ignore_ascii_case(wanted.as_bytes()))
}
