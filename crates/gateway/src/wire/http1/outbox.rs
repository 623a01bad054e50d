//! What is to be written to a socket. Small pieces are copied together, since the kernel's `writev`
//! costs more than that. Large ones are not.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::AsyncWrite;
use tokio::net::TcpStream;

/// Also the most memory that it keeps between two writes.
const SMALL: usize = 2048;
const PIECES_AT_ONCE: usize = 16;

#[derive(Default)]
pub struct Outbox {
    pieces: VecDeque<Bytes>,
    /// It comes after them.
    text: Vec<u8>,
}

impl Outbox {
    /// To append to.
    pub fn text(&mut self) -> &mut Vec<u8> {
        &mut self.text
    }

    pub fn put(&mut self, bytes: Bytes) {
        if bytes.len() <= SMALL {
            return self.text.extend_from_slice(&bytes);
        }
        if !self.text.is_empty() {
            self.pieces.push_back(Bytes::copy_from_slice(&self.text));
            self.text.clear();
        }
        self.pieces.push_back(bytes);
    }

    pub fn len(&self) -> usize {
        self.pieces.iter().map(Bytes::len).sum::<usize>() + self.text.len()
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty() && self.text.is_empty()
    }

    /// As much as the socket takes in one call.
    pub fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut TcpStream,
    ) -> Poll<io::Result<()>> {
        let written = if self.pieces.is_empty() {
            ready!(Pin::new(socket).poll_write(cx, &self.text))?
        } else {
            let mut slices = [IoSlice::new(&[]); PIECES_AT_ONCE];
            let all = self.pieces.iter().map(Bytes::as_ref).chain([self.text.as_slice()]);
            let filled = slices.iter_mut().zip(all).map(|(slice, it)| *slice = IoSlice::new(it));
            let count = filled.count();
            ready!(Pin::new(socket).poll_write_vectored(cx, &slices[..count]))?
        };
        self.forget(written);
        Poll::Ready(Ok(()))
    }

    fn forget(&mut self, mut written: usize) {
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.len() <= written) {
            written -= piece.len();
        }
        match self.pieces.front_mut() {
            Some(piece) => piece.advance(written),
            None => drop(self.text.drain(..written)),
        }
        if self.is_empty() && self.text.capacity() > SMALL {
            *self = Self::default();
        }
    }
}
