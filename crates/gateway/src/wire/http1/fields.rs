//! The lines of a head or of trailers, read and written.

use std::io;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use httparse::{Header, Status};

use super::inbox::Inbox;
use crate::wire::{HEAD_LIMIT, invalid};

pub const HEADER_LIMIT: usize = 100;
/// Room for those that the gateway adds.
const FURTHER_HEADERS: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum BadHead {
    #[error("the head has over {HEADER_LIMIT} headers or {} KiB", HEAD_LIMIT >> 10)]
    TooLarge,
    #[error("{0}")]
    Malformed(&'static str),
}

pub const NOT_HTTP: BadHead = BadHead::Malformed("the head is not HTTP");

impl From<BadHead> for io::Error {
    fn from(fault: BadHead) -> Self {
        Self::new(io::ErrorKind::InvalidData, fault)
    }
}

/// The values share `bytes`, which they lie in.
pub fn header_map(fields: &[Header<'_>], bytes: &Bytes) -> Result<HeaderMap, BadHead> {
    let mut headers = HeaderMap::with_capacity(fields.len() + FURTHER_HEADERS);
    for Header { name, value } in fields {
        let name = HeaderName::from_bytes(name.as_bytes()).or(Err(NOT_HTTP))?;
        let value = HeaderValue::from_maybe_shared(bytes.slice_ref(value)).or(Err(NOT_HTTP))?;
        headers.append(name, value);
    }
    Ok(headers)
}

pub fn take_trailers(inbox: &mut Inbox) -> io::Result<Option<HeaderMap>> {
    if inbox.starts_with(b"\r\n") {
        inbox.take(2);
        return Ok(Some(HeaderMap::new()));
    }
    let mut room = [httparse::EMPTY_HEADER; HEADER_LIMIT];
    match httparse::parse_headers(inbox, &mut room) {
        Ok(Status::Complete((size, fields))) if !fields.is_empty() => {
            let trailers = header_map(fields, inbox)?;
            inbox.take(size);
            Ok(Some(trailers))
        }
        Ok(Status::Partial) if inbox.len() < HEAD_LIMIT => Ok(None),
        _ => Err(invalid("the trailers are broken")),
    }
}

pub fn has_word(headers: &HeaderMap, name: &HeaderName, wanted: &str) -> bool {
    let values = headers.get_all(name).into_iter();
    let mut words = values.flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
    words.any(|word| word.trim_ascii().eq_ignore_ascii_case(wanted.as_bytes()))
}

pub fn write_fields<'a>(
    text: &mut Vec<u8>,
    fields: impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)>,
) {
    fields.for_each(|(name, value)| put(text, [name.as_ref(), b": ", value.as_bytes(), b"\r\n"]));
}

pub fn put<const N: usize>(text: &mut Vec<u8>, parts: [&[u8]; N]) {
    parts.into_iter().for_each(|part| text.extend_from_slice(part));
}
