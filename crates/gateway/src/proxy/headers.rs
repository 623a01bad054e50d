//! The headers that say who asks, and those that are dropped and added on the way.

use http::header::{
    CONNECTION, CONTENT_LENGTH, EXPECT, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE,
    TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};

use crate::kind::CREDENTIALS;
use crate::prompt::Key;
use crate::request::{Caller, Class};
use crate::wire::http1::has_word;

static CLASS: HeaderName = HeaderName::from_static("gpuscale-class");
static FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

pub fn caller(headers: &HeaderMap, key: Key) -> Caller {
    let is_batch = has_word(headers, &CLASS, "batch");
    let credentials = CREDENTIALS.iter().find_map(|name| headers.get(name));
    Caller {
        class: if is_batch { Class::Batch } else { Class::Interactive },
        credentials: credentials.map_or(0, |secret| key.hash(secret.as_bytes())),
    }
}

/// No other upgrade is passed on. One to HTTP/2 would take any number of requests past the queue.
pub fn is_websocket(headers: &HeaderMap) -> bool {
    has_word(headers, &UPGRADE, "websocket")
}

pub fn prepare_request(request: &mut Request<()>, client: &HeaderValue) {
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

pub fn prepare_answer(answer: &mut Response<()>) {
    let is_upgrade = answer.status() == StatusCode::SWITCHING_PROTOCOLS;
    let headers = answer.headers_mut();
    if headers.keys().any(is_hop_by_hop) {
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
    let is_named = |name: &HeaderName| {
        !matches!(*name, HOST | CONTENT_LENGTH) && has_word(headers, &CONNECTION, name.as_str())
    };
    let dropped = headers.keys().filter(|name| is_hop_by_hop(name) || is_named(name));
    for name in Vec::from_iter(dropped.cloned()) {
        headers.remove(name);
    }
    if is_upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}
