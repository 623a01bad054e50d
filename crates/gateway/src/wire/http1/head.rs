//! Heads, read and written. What two servers could read in two ways is refused.

use std::io::Write;
use std::mem::MaybeUninit;
use std::net::SocketAddr;

use http::header::{CONNECTION, CONTENT_LENGTH, COOKIE, HOST, TRANSFER_ENCODING};
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, Version,
};
use httparse::{ParserConfig, Status};

use super::body::{Reading, Writing};
use super::fields::{BadHead, HEADER_LIMIT, NOT_HTTP, has_word, header_map, put, write_fields};
use super::inbox::Inbox;
use crate::wire::{AnswerHead, HEAD_LIMIT, Head, RequestHead};

const CHUNKED: &[u8] = b"transfer-encoding: chunked\r\n";

/// `None` until it is whole.
pub fn take_request(inbox: &mut Inbox) -> Result<Option<RequestHead>, BadHead> {
    if inbox.is_empty() {
        return Ok(None);
    }
    let mut room = [const { MaybeUninit::uninit() }; HEADER_LIMIT];
    let mut parsed = httparse::Request::new(&mut []);
    let status = parsed.parse_with_uninit_headers(inbox, &mut room);
    let Some(size) = whole_size(status, inbox)? else { return Ok(None) };
    let (method, target) = parsed.method.zip(parsed.path).ok_or(NOT_HTTP)?;
    let mut request = Request::new(());
    *request.method_mut() = method.parse().or(Err(NOT_HTTP))?;
    *request.uri_mut() =
        Uri::from_maybe_shared(inbox.slice_ref(target.as_bytes())).or(Err(NOT_HTTP))?;
    *request.version_mut() = version(parsed.version);
    *request.headers_mut() = header_map(parsed.headers, inbox)?;
    inbox.take(size);

    let hosts = request.headers().get_all(HOST).iter().count();
    if hosts > 1 || (hosts == 0 && request.version() == Version::HTTP_11) {
        return Err(BadHead::Malformed("a request needs exactly one Host header"));
    }
    let length = match (stated_length(request.headers_mut())?, is_chunked(request.headers())?) {
        (length, false) => length.or(Some(0)),
        (None, true) if request.version() == Version::HTTP_11 => None,
        (None, true) => return Err(BadHead::Malformed("HTTP/1.0 has no chunks")),
        (Some(_), true) => {
            return Err(BadHead::Malformed(
                "the request has both Content-Length and Transfer-Encoding",
            ));
        }
    };
    Ok(Some(Head { message: request, length }))
}

/// With how its body is read, if it has one.
pub fn take_answer(inbox: &mut Inbox) -> Result<Option<(AnswerHead, Reading)>, BadHead> {
    if inbox.is_empty() {
        return Ok(None);
    }
    let mut room = [const { MaybeUninit::uninit() }; HEADER_LIMIT];
    let mut parsed = httparse::Response::new(&mut []);
    let status =
        ParserConfig::default().parse_response_with_uninit_headers(&mut parsed, inbox, &mut room);
    let Some(size) = whole_size(status, inbox)? else { return Ok(None) };
    let mut answer = Response::new(());
    *answer.status_mut() = parsed.code.and_then(|code| code.try_into().ok()).ok_or(NOT_HTTP)?;
    *answer.version_mut() = version(parsed.version);
    *answer.headers_mut() = header_map(parsed.headers, inbox)?;
    inbox.take(size);

    let (length, reading) = if is_chunked(answer.headers())? {
        answer.headers_mut().remove(CONTENT_LENGTH);
        (None, Reading::ChunkSize)
    } else {
        let length = stated_length(answer.headers_mut())?;
        (length, length.map_or(Reading::UntilClose, Reading::of_length))
    };
    Ok(Some((Head { message: answer, length }, reading)))
}

fn whole_size(status: httparse::Result<usize>, bytes: &[u8]) -> Result<Option<usize>, BadHead> {
    match status {
        Ok(Status::Complete(size)) if size <= HEAD_LIMIT => Ok(Some(size)),
        Ok(Status::Partial) if bytes.len() < HEAD_LIMIT => Ok(None),
        Ok(_) | Err(httparse::Error::TooManyHeaders) => Err(BadHead::TooLarge),
        Err(_) => Err(NOT_HTTP),
    }
}

fn version(minor: Option<u8>) -> Version {
    if minor == Some(0) { Version::HTTP_10 } else { Version::HTTP_11 }
}

/// One that is repeated is left only once.
fn stated_length(headers: &mut HeaderMap) -> Result<Option<u64>, BadHead> {
    let mut values = headers.get_all(CONTENT_LENGTH).iter();
    let Some(first) = values.next() else { return Ok(None) };
    let digits = first.to_str().ok().filter(|text| !text.starts_with('+'));
    let length = digits.and_then(|text| text.parse::<u64>().ok());
    let repeats = values.try_fold(false, |_, other| (other == first).then_some(true));
    let (length, repeats) =
        length.zip(repeats).ok_or(BadHead::Malformed("Content-Length is not one number"))?;
    if repeats {
        headers.insert(CONTENT_LENGTH, length.into());
    }
    Ok(Some(length))
}

fn is_chunked(headers: &HeaderMap) -> Result<bool, BadHead> {
    let mut codings = headers.get_all(TRANSFER_ENCODING).iter();
    match (codings.next(), codings.next()) {
        (None, _) => Ok(false),
        (Some(only), None) if only.as_bytes().eq_ignore_ascii_case(b"chunked") => Ok(true),
        _ => Err(BadHead::Malformed("the only Transfer-Encoding that is passed on is chunked")),
    }
}

pub fn has_no_body(is_to_head: bool, status: StatusCode) -> bool {
    is_to_head || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
}

pub fn ends_connection(version: Version, headers: &HeaderMap) -> bool {
    match version {
        Version::HTTP_10 => !has_word(headers, &CONNECTION, "keep-alive"),
        _ => has_word(headers, &CONNECTION, "close"),
    }
}

/// An answer over HTTP/2 need not have said it.
pub fn state_length(headers: &mut HeaderMap, length: u64) -> Writing {
    headers.entry(CONTENT_LENGTH).or_insert_with(|| length.into());
    Writing::Bare
}

/// It may have come over HTTP/2, which has the host in its target and a line for each cookie.
pub fn write_request(text: &mut Vec<u8>, head: &RequestHead, address: SocketAddr) {
    let request = &head.message;
    let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
    let root = if target.starts_with(['/', '*']) { "" } else { "/" };
    put(text, [request.method().as_str(), " ", root, target, " HTTP/1.1\r\n"].map(str::as_bytes));

    let headers = request.headers();
    let host = request.uri().authority().map(|authority| authority.as_str().as_bytes());
    match host.or_else(|| headers.get(HOST).map(HeaderValue::as_bytes)) {
        Some(host) => put(text, [b"host: ", host, b"\r\n"]),
        None => drop(write!(text, "host: {address}\r\n")),
    }
    let joins_cookies = request.version() == Version::HTTP_2 && headers.contains_key(COOKIE);
    if joins_cookies {
        let cookies = Vec::from_iter(headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes));
        put(text, [b"cookie: ", &cookies.join(b"; ".as_slice()), b"\r\n"]);
    }
    let is_written = |name: &HeaderName| name == HOST || (joins_cookies && name == COOKIE);
    write_fields(text, headers.iter().filter(|(name, _)| !is_written(name)));

    let usually_has_body = matches!(*request.method(), Method::POST | Method::PUT | Method::PATCH);
    match head.length {
        None => text.extend_from_slice(CHUNKED),
        Some(0) if !usually_has_body => {}
        Some(_) if headers.contains_key(CONTENT_LENGTH) => {}
        Some(length) => drop(write!(text, "content-length: {length}\r\n")),
    }
    text.extend_from_slice(b"\r\n");
}

pub fn write_answer(text: &mut Vec<u8>, answer: &Response<()>, is_chunked: bool) {
    let status = answer.status();
    let reason = status.canonical_reason().unwrap_or_default();
    put(text, ["HTTP/1.1 ", status.as_str(), " ", reason, "\r\n"].map(str::as_bytes));
    write_fields(text, answer.headers().iter());
    put(text, [if is_chunked { CHUNKED } else { b"" }, b"\r\n"]);
}
