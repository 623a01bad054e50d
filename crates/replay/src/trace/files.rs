//! Which kind of file a trace is.

use super::error::TraceError;
use super::options::Options;
use super::rows::{ROW_LIMIT, Rows, TOO_LONG};
use super::{REQUEST_LIMIT, delimited, json, lines};

pub(super) fn read(mut text: Vec<u8>, options: &Options) -> Result<Rows, TraceError> {
    if matches!(text.trim_ascii_start().first(), Some(b'{' | b'[')) {
        json::replace_pythons_numbers(&mut text);
    }
    let text = &text[..];
    let start = text.trim_ascii_start();
    if start.strip_prefix(b"[").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"{")) {
        return json::array(text, options);
    }
    if let Some(rows) = json::lists(text, options)? {
        return Ok(rows);
    }
    if memchr::memchr_iter(b'\n', text).count() > REQUEST_LIMIT + 1 {
        return Err(TraceError::TooManyRequests);
    }
    if let Some((_, line)) = lines::numbered(text).find(|(bytes, _)| bytes.len() > ROW_LIMIT) {
        return Err(TraceError::Line { line, cause: TOO_LONG.into() });
    }
    let table = if start.starts_with(b"{") { None } else { delimited::read(text, options)? };
    table.map_or_else(|| lines::read(text, options), Ok)
}
