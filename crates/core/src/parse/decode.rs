//! From the bytes of a page or a file to its text.

use std::borrow::Cow;
use std::io::{self, ErrorKind, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecodeError {
    Empty,
    TooLarge { limit: usize },
    Gzip,
    NoMemory,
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
            Self::NoMemory => format!("there is not enough memory for the {what}"),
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
        decoder.read_to_end(&mut unpacked).map_err(failure)?;
        plain = Cow::Owned(unpacked);
    }
    if plain.len() > limit { Err(DecodeError::TooLarge { limit }) } else { Ok(plain) }
}

/// Undoes gzip, a byte-order mark and UTF-16, which is how PowerShell saves a page. Bytes that are
/// not UTF-8 stay as they are, so that a parser can name their line.
pub fn decode(bytes: &[u8], limit: usize) -> Result<Vec<u8>, DecodeError> {
    let plain: Box<dyn Read> =
        if is_gzip(bytes) { Box::new(MultiGzDecoder::new(bytes)) } else { Box::new(bytes) };
    let mut limited = plain.take(limit as u64 + 1);
    let mut text = Vec::new();
    text.try_reserve_exact(bytes.len().min(limit)).map_err(|_| DecodeError::NoMemory)?;
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(&mut limited)
        .read_to_end(&mut text)
        .map_err(failure)?;
    if limited.limit() == 0 {
        return Err(DecodeError::TooLarge { limit });
    }
    // Excel for the Mac ends its lines so.
    if !text.contains(&b'\n') {
        text.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
    }
    if text.trim_ascii().is_empty() { Err(DecodeError::Empty) } else { Ok(text) }
}

fn failure(error: io::Error) -> DecodeError {
    if error.kind() == ErrorKind::OutOfMemory { DecodeError::NoMemory } else { DecodeError::Gzip }
}
