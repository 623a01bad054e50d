//! A connection to a pod, for one request. To drop it closes it, which tells the pod that the client
//! has left.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::port::{Port, Protocol};
use crate::wire::{AnswerHead, Piece, RequestHead, Side};

pub struct Line {
    port: Arc<Port>,
    protocol: Protocol,
    is_streamed: bool,
}

impl Line {
    pub(super) fn new(port: Arc<Port>, protocol: Protocol) -> Self {
        Self { port, protocol, is_streamed: false }
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    pub fn side(&mut self) -> &mut dyn Side {
        match &mut self.protocol {
            Protocol::Http1(connection) => &mut **connection,
            Protocol::Http2(stream) => &mut **stream,
        }
    }

    pub fn ask(&mut self, head: &RequestHead) -> io::Result<()> {
        match &mut self.protocol {
            Protocol::Http1(connection) => connection.ask(head, self.port.address),
            Protocol::Http2(stream) => stream.ask(head)?,
        }
        Ok(())
    }

    pub fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<AnswerHead>> {
        let head = ready!(match &mut self.protocol {
            Protocol::Http1(connection) => connection.poll_answer(cx),
            Protocol::Http2(stream) => stream.poll_answer(cx),
        })?;
        self.is_streamed = head.length.is_none();
        Poll::Ready(Ok(head))
    }

    /// For a request whose body is small, and all there.
    pub async fn call(&mut self, head: &RequestHead, body: &[u8]) -> io::Result<AnswerHead> {
        self.ask(head)?;
        self.side().push(Piece::Data(body.to_vec().into()))?;
        self.side().push(Piece::End(None))?;
        poll_fn(|cx| self.side().poll_flush(cx)).await?;
        poll_fn(|cx| self.poll_answer(cx)).await
    }

    /// The rest of an answer. `None` if it is cut, or over the limit.
    pub async fn read_body(&mut self, limit: usize) -> Option<Vec<u8>> {
        let mut body = Vec::new();
        while let Piece::Data(data) = poll_fn(|cx| self.side().poll_piece(cx)).await.ok()? {
            body.extend_from_slice(&data);
            (body.len() <= limit).then_some(())?;
        }
        Some(body)
    }

    /// See `socket::limit_unacknowledged`. HTTP/2 has its own flow control, and always reads.
    pub fn limit_unacknowledged(&self, is_limited: bool) {
        if let Protocol::Http1(connection) = &self.protocol {
            let _ = connection.limit_unacknowledged(is_limited);
        }
    }

    /// After a whole answer.
    pub fn give_back(self) {
        self.port.keep(self.protocol, self.is_streamed);
    }
}
