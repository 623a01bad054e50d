//! HTTP/1.1 and HTTP/2 behind one interface, for clients and pods alike.
//!
//! `httparse` and `h2` read the protocols. The HTTP/1 connection around the first is our own, so that
//! one with nothing to move has no buffer. On hyper's, an open stream kept 226 KiB after a large prompt.

pub mod http1;
pub mod http2;
mod reply;
pub mod socket;
mod stall;

use std::io;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};

pub use self::reply::Reply;

pub const HEAD_LIMIT: usize = 64 << 10;

/// A request's or an answer's head, and what it says of the body.
pub struct Head<T> {
    pub message: T,
    /// `None` where only the body's end will show it.
    pub length: Option<u64>,
}

pub type RequestHead = Head<Request<()>>;
pub type AnswerHead = Head<Response<()>>;

/// Of a body.
pub enum Piece {
    Data(Bytes),
    /// With its trailers.
    End(Option<Box<HeaderMap>>),
}

/// The client or the pod of one request: a body to read, and one to write.
pub trait Side: Send {
    /// After the end it gives the end again.
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Piece>>;

    /// Nothing need be sent before a flush.
    fn push(&mut self, piece: Piece) -> io::Result<()>;

    /// Whether it must be flushed before it is given more.
    fn is_full(&self) -> bool;

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>>;
}

pub trait Client: Side {
    fn answer(&mut self, head: AnswerHead) -> io::Result<()>;

    /// Over HTTP/1 its leaving comes behind its body, so this shows it only once that has been read.
    fn poll_left(&mut self, cx: &mut Context<'_>) -> Poll<()>;

    /// Also shows it behind bytes that the kernel has, but wakes nobody.
    fn has_left(&mut self) -> bool;

    /// The bytes that have come, and that nobody has taken.
    fn unread(&self) -> usize;
}

fn invalid(why: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

/// The kind of an error which proves that the pod has not seen the request.
pub const UNSENT: io::ErrorKind = io::ErrorKind::ConnectionRefused;
