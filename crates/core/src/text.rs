//! From the bytes of a page to its text, and from untrusted text to something safe to print.

use std::borrow::Cow;
use std::io::Read;

use flate2::read::MultiGzDecoder;

/// The most that a discovered source's page may hold, after decompression.
pub const DISCOVERED_LIMIT: usize = 16 << 20;
/// The same for a source that the administrator named, and for `inspect`.
pub const NAMED_LIMIT: usize = 256 << 20;

/// Why a whole page is unusable.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PageError {
    #[error("the page is empty")]
    Empty,
    #[error("the page has comments but no samples")]
    NoSamples,
    #[error(
        "the page is HTML, not Prometheus metrics; check the port and the path, which is usually /metrics"
    )]
    Html,
    #[error("the page is binary data, not Prometheus metrics")]
    Binary,
    #[error("the page is not Prometheus metrics: {0}")]
    NotMetrics(String),
    #[error("the page is larger than the limit of {} MiB", .limit >> 20)]
    TooLarge { limit: usize },
    #[error("the page's gzip data is corrupt or cut off")]
    Gzip,
}

pub fn is_gzip(bytes: &[u8]) -> bool {
    bytes.starts_with(&[0x1f, 0x8b])
}

/// Undoes gzip, a byte-order mark and UTF-16, which is how PowerShell saves a page.
pub fn decode(bytes: &[u8], limit: usize) -> Result<Cow<'_, [u8]>, PageError> {
    let mut text = Cow::Borrowed(bytes);
    if is_gzip(bytes) {
        let mut plain = Vec::new();
        MultiGzDecoder::new(bytes)
            .take(limit as u64 + 1)
            .read_to_end(&mut plain)
            .map_err(|_| PageError::Gzip)?;
        text = Cow::Owned(plain);
    }
    if text.len() > limit {
        return Err(PageError::TooLarge { limit });
    }
    let text = match &*text {
        [0xef, 0xbb, 0xbf, rest @ ..] => Cow::Owned(rest.to_vec()),
        [0xff, 0xfe, rest @ ..] => Cow::Owned(utf16(rest, u16::from_le_bytes)),
        [0xfe, 0xff, rest @ ..] => Cow::Owned(utf16(rest, u16::from_be_bytes)),
        _ => text,
    };
    if text.trim_ascii().is_empty() { Err(PageError::Empty) } else { Ok(text) }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Vec<u8> {
    let units = bytes.as_chunks().0.iter().map(|pair| unit(*pair));
    char::decode_utf16(units)
        .map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER))
        .collect::<String>()
        .into_bytes()
}

/// Outside text made fit for a reason, a log or a terminal: short, with control characters escaped.
pub fn excerpt(text: &str) -> String {
    const LONGEST: usize = 100;
    let mut escaped = text.escape_debug();
    let mut short: String = escaped.by_ref().take(LONGEST).collect();
    if escaped.next().is_some() {
        short.push_str("...");
    }
    short
}
