//! Where a body ends: at its length, at its last chunk, or with the connection.

use std::io::{self, Write};

use httparse::Status;

use super::fields;
use super::inbox::Inbox;
use super::outbox::Outbox;
use crate::wire::{Piece, invalid};

/// With its extensions.
const SIZE_LINE_LIMIT: usize = 1024;

/// What comes next. A number is of the bytes that are left, and over 0.
#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    Bytes(u64),
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers,
    UntilClose,
    Ended,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Writing {
    Bare,
    Chunked,
    Ended,
}

impl Reading {
    pub fn of_length(length: u64) -> Self {
        if length == 0 { Self::Ended } else { Self::Bytes(length) }
    }

    pub fn bytes_due(self) -> u64 {
        match self {
            Self::Bytes(left) => left,
            _ => 0,
        }
    }

    /// `None` if more must be read first.
    pub fn take_piece(&mut self, inbox: &mut Inbox) -> io::Result<Option<Piece>> {
        loop {
            match *self {
                Self::Ended => return Ok(Some(Piece::End(None))),
                _ if inbox.is_empty() => return Ok(None),
                Self::UntilClose => return Ok(Some(Piece::Data(inbox.take(usize::MAX)))),
                Self::Bytes(left) | Self::Chunk(left) => {
                    return Ok(Some(self.take_data(inbox, left)));
                }
                Self::ChunkSize => match take_chunk_size(inbox)? {
                    None => return Ok(None),
                    Some(0) => *self = Self::Trailers,
                    Some(size) => *self = Self::Chunk(size),
                },
                Self::ChunkEnd if inbox.len() < 2 => return Ok(None),
                Self::ChunkEnd if inbox.take(2) == "\r\n" => *self = Self::ChunkSize,
                Self::ChunkEnd => return Err(invalid("a chunk is longer than it says")),
                Self::Trailers => {
                    let Some(trailers) = fields::take_trailers(inbox)? else { return Ok(None) };
                    *self = Self::Ended;
                    return Ok(Some(Piece::End((!trailers.is_empty()).then(|| trailers.into()))));
                }
            }
        }
    }

    fn take_data(&mut self, inbox: &mut Inbox, left: u64) -> Piece {
        let data = inbox.take(left.try_into().unwrap_or(usize::MAX));
        *self = match (*self, left - data.len() as u64) {
            (Self::Chunk(_), 0) => Self::ChunkEnd,
            (Self::Chunk(_), left) => Self::Chunk(left),
            (_, left) => Self::of_length(left),
        };
        Piece::Data(data)
    }

    pub fn note_close(&mut self) -> io::Result<Piece> {
        if *self != Self::UntilClose {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        *self = Self::Ended;
        Ok(Piece::End(None))
    }
}

/// `httparse` takes a line with no digit for a 0, and lets an extension go on past a line feed.
fn take_chunk_size(inbox: &mut Inbox) -> io::Result<Option<u64>> {
    let broken = || invalid("a chunk has no size");
    let start = &inbox[..inbox.len().min(SIZE_LINE_LIMIT)];
    let Some(end) = memchr::memchr(b'\n', start) else {
        return if inbox.len() < SIZE_LINE_LIMIT { Ok(None) } else { Err(broken()) };
    };
    let line = inbox.take(end + 1);
    match httparse::parse_chunk_size(&line) {
        Ok(Status::Complete((_, size))) if line[0].is_ascii_hexdigit() => Ok(Some(size)),
        _ => Err(broken()),
    }
}

impl Writing {
    pub fn put(&mut self, piece: Piece, outbox: &mut Outbox) {
        match (*self, piece) {
            (Self::Ended, _) => {}
            (_, Piece::Data(data)) if data.is_empty() => {}
            (Self::Bare, Piece::Data(data)) => outbox.put(data),
            (Self::Bare, Piece::End(_)) => *self = Self::Ended,
            (Self::Chunked, Piece::Data(data)) => {
                let _ = write!(outbox.text(), "{:x}\r\n", data.len());
                outbox.put(data);
                outbox.text().extend_from_slice(b"\r\n");
            }
            (Self::Chunked, Piece::End(trailers)) => {
                let text = outbox.text();
                text.extend_from_slice(b"0\r\n");
                trailers.iter().for_each(|trailers| fields::write_fields(text, trailers.iter()));
                text.extend_from_slice(b"\r\n");
                *self = Self::Ended;
            }
        }
    }
}
