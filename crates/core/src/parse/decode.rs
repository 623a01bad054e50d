//! From the bytes of a page or a file to its text.

use std::borrow::Cow;
use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecodeError {
    Empty,
    TooLarge { limit: usize },
    Gzip,
}

impl DecodeError {
    /// `what` is such as "page".
    pub fn describe(self, what: &str) -> String {
        match self {
            Self::Empty => format!("the {what} is empty"),
            Self::TooLarge { limit } => {
                format!("the {what} is larger than the limit of {} MiB", limit >> 20)
            }
            Self::Gzip => format!("the {what}'s gzip data is corrupt or cut off"),
        }
    }
}

pub fn is_gzip(bytes: &[u8]) -> bool {
    bytes.starts_with(&[0x1f, 0x8b])
}

/// Undoes gzip. The limit is on the result.
pub fn unpack(bytes: &[u8], limit: usize) -> Result<Cow<'_, [u8]>, DecodeError> {
    let mut plain = Cow::Borrowed(bytes);
    if is_gzip(bytes) {
        let mut unpacked = Vec::new();
        let mut decoder = MultiGzDecoder::new(bytes).take(limit as u64 + 1);
        decoder.read_to_end(&mut unpacked).map_err(|_| DecodeError::Gzip)?;
        plain = Cow::Owned(unpacked);
    }
    if plain.len() > limit { Err(DecodeError::TooLarge { limit }) } else { Ok(plain) }
}

/// Undoes gzip, a byte-order mark and UTF-16, which is how PowerShell saves a page. Bytes that are
/// not UTF-8 stay as they are, so that a parser can name their line.
pub fn decode(bytes: &[u8], limit: usize) -> Result<Vec<u8>, DecodeError> {
    let plain = unpack(bytes, limit)?;
    let mut text = Vec::with_capacity(plain.len());
    // Reading from memory cannot fail.
    let _ = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(&*plain)
        .read_to_end(&mut text);
    if text.trim_ascii().is_empty() { Err(DecodeError::Empty) } else { Ok(text) }
}
