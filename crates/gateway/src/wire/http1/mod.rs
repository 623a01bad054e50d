//! An HTTP/1 connection, to a client or to a pod. Each head and each chunk is written anew, so a pod
//! cannot read a request in another way than the gateway has.

mod body;
mod fields;
mod head;
mod inbox;
mod outbox;

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use http::header::{CONNECTION, EXPECT};
use http::{HeaderValue, Method, StatusCode, Version};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::time::timeout;

use self::body::{Reading, Writing};
pub use self::fields::{BadHead, has_word};
use self::inbox::Inbox;
pub use self::inbox::READ_SIZE;
use self::outbox::Outbox;
use super::stall::Stall;
use super::{AnswerHead, Client, Piece, RequestHead, Side, UNSENT, invalid, socket};

/// For what a client still sends once its connection is being closed.
const LONGEST_PARTING: Duration = Duration::from_secs(3);
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2";

pub struct Connection {
    socket: TcpStream,
    inbox: Inbox,
    outbox: Outbox,
    reading: Reading,
    writing: Writing,
    exchange: Exchange,
    /// A pod may take as long as it likes to read.
    stall: Option<Stall>,
}

/// What the present request means for its answer, and for the connection.
#[derive(Default)]
struct Exchange {
    is_head: bool,
    is_http10: bool,
    is_last: bool,
    is_unsent: bool,
}

pub enum Arrival {
    Request(RequestHead),
    Bad(BadHead),
    Http2,
    Closed,
}

impl Connection {
    fn new(socket: TcpStream, stall: Option<Stall>) -> Self {
        Self {
            socket,
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            reading: Reading::Ended,
            writing: Writing::Ended,
            exchange: Exchange::default(),
            stall,
        }
    }

    /// Whether both bodies have ended, and both sides would go on.
    pub fn is_reusable(&self) -> bool {
        let has_ended = self.reading == Reading::Ended && self.writing == Writing::Ended;
        has_ended && self.outbox.is_empty() && !self.exchange.is_last
    }

    /// With the bytes that have come and have not been read.
    pub fn into_parts(mut self) -> (Bytes, TcpStream) {
        (self.inbox.take(usize::MAX), self.socket)
    }

    fn become_tunnel(&mut self) {
        self.reading = Reading::UntilClose;
        self.writing = Writing::Bare;
        self.exchange.is_last = true;
    }
}

/// To a client.
impl Connection {
    pub fn of_client(socket: TcpStream) -> Self {
        Self::new(socket, Some(Stall::default()))
    }

    pub fn poll_request(&mut self, cx: &mut Context<'_>) -> Poll<Arrival> {
        loop {
            self.inbox.skip_line_ends();
            if self.inbox.starts_with(HTTP2_PREFACE) {
                return Poll::Ready(Arrival::Http2);
            }
            match head::take_request(&mut self.inbox) {
                Ok(Some(head)) => return Poll::Ready(self.begin_request(head)),
                Ok(None) => {}
                Err(fault) => {
                    self.exchange = Exchange { is_last: true, ..Exchange::default() };
                    return Poll::Ready(Arrival::Bad(fault));
                }
            }
            if !ready!(self.inbox.poll_fill(cx, &mut self.socket, 0)).unwrap_or(false) {
                return Poll::Ready(Arrival::Closed);
            }
        }
    }

    fn begin_request(&mut self, head: RequestHead) -> Arrival {
        let request = &head.message;
        let is_http10 = request.version() == Version::HTTP_10;
        self.exchange = Exchange {
            is_head: request.method() == Method::HEAD,
            is_http10,
            is_last: head::ends_connection(request.version(), request.headers()),
            is_unsent: false,
        };
        self.reading = head.length.map_or(Reading::ChunkSize, Reading::of_length);
        let awaits_leave = !is_http10 && has_word(request.headers(), &EXPECT, "100-continue");
        // With nothing else on its way, the socket has room for it.
        if awaits_leave && self.socket.try_write(b"HTTP/1.1 100 Continue\r\n\r\n").is_err() {
            tracing::debug!("cannot ask a client for its body");
        }
        Arrival::Request(head)
    }

    /// The next answer tells the client to connect anew.
    pub fn close_after_answer(&mut self) {
        self.exchange.is_last = true;
    }

    /// To close with bytes unread would reset the connection, and a client that is still sending
    /// would lose its answer.
    pub async fn part(mut self) {
        let _ = timeout(LONGEST_PARTING, async {
            self.socket.shutdown().await?;
            while poll_fn(|cx| self.inbox.poll_fill(cx, &mut self.socket, 0)).await? {
                self.inbox.take(usize::MAX);
            }
            io::Result::Ok(())
        })
        .await;
    }
}

impl Client for Connection {
    fn answer(&mut self, head: AnswerHead) -> io::Result<()> {
        let AnswerHead { message: mut answer, length } = head;
        if answer.status() == StatusCode::SWITCHING_PROTOCOLS {
            head::write_answer(self.outbox.text(), &answer, false);
            self.become_tunnel();
            return Ok(());
        }
        self.writing = match length {
            _ if head::has_no_body(self.exchange.is_head, answer.status()) => Writing::Ended,
            Some(length) => head::state_length(answer.headers_mut(), length),
            None if self.exchange.is_http10 => Writing::Bare,
            None => Writing::Chunked,
        };
        let exchange = &mut self.exchange;
        // After an error, the rest of the request's body is not read.
        exchange.is_last |= (self.reading != Reading::Ended && !answer.status().is_success())
            || has_word(answer.headers(), &CONNECTION, "close")
            || (exchange.is_http10 && length.is_none());
        if exchange.is_last || exchange.is_http10 {
            let word = if exchange.is_last { "close" } else { "keep-alive" };
            answer.headers_mut().insert(CONNECTION, HeaderValue::from_static(word));
        }
        head::write_answer(self.outbox.text(), &answer, self.writing == Writing::Chunked);
        Ok(())
    }

    fn poll_left(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while self.reading == Reading::Ended && self.inbox.len() < READ_SIZE {
            if !ready!(self.inbox.poll_fill(cx, &mut self.socket, 0)).unwrap_or(false) {
                return Poll::Ready(());
            }
        }
        Poll::Pending
    }

    fn has_left(&mut self) -> bool {
        let state = self.socket.ready(Interest::READABLE).now_or_never();
        state.is_some_and(|state| state.map_or(true, |it| it.is_read_closed()))
    }

    fn unread(&self) -> usize {
        self.inbox.len()
    }
}

/// To a pod.
impl Connection {
    pub async fn open(to: SocketAddr, from: Option<IpAddr>) -> io::Result<Self> {
        Ok(Self::new(socket::connect(to, from).await?, None))
    }

    /// `host` is for a request that names none.
    pub fn ask(&mut self, head: &RequestHead, host: SocketAddr) {
        let is_head = head.message.method() == Method::HEAD;
        self.exchange = Exchange { is_head, is_unsent: true, ..Exchange::default() };
        self.writing = if head.length.is_some() { Writing::Bare } else { Writing::Chunked };
        head::write_request(self.outbox.text(), head, host);
    }

    pub fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<AnswerHead>> {
        loop {
            let Some((mut head, reading)) = head::take_answer(&mut self.inbox)? else {
                if !ready!(self.inbox.poll_fill(cx, &mut self.socket, 0))? {
                    return Poll::Ready(Err(invalid("it has closed the connection")));
                }
                continue;
            };
            let answer = &head.message;
            if answer.status() == StatusCode::SWITCHING_PROTOCOLS {
                self.become_tunnel();
            } else if answer.status().is_informational() {
                continue;
            } else if head::has_no_body(self.exchange.is_head, answer.status()) {
                head.length = Some(0);
            } else {
                self.reading = reading;
            }
            self.exchange.is_last |= self.reading == Reading::UntilClose
                || head::ends_connection(answer.version(), answer.headers());
            return Poll::Ready(Ok(head));
        }
    }

    /// For a request with no body.
    pub async fn call(&mut self, head: &RequestHead, host: SocketAddr) -> io::Result<AnswerHead> {
        self.ask(head, host);
        self.push(Piece::End(None))?;
        poll_fn(|cx| self.poll_flush(cx)).await?;
        poll_fn(|cx| self.poll_answer(cx)).await
    }

    /// Whether the pod has neither closed it nor said more than it was asked.
    pub fn is_quiet(&self) -> bool {
        let read = || self.socket.try_read(&mut [0]);
        self.inbox.is_empty() && read().is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock)
    }

    pub fn limit_unacknowledged(&self, is_limited: bool) -> io::Result<()> {
        socket::limit_unacknowledged((&self.socket).into(), is_limited)
    }
}

impl Side for Connection {
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Piece>> {
        loop {
            if let Some(piece) = self.reading.take_piece(&mut self.inbox)? {
                return Poll::Ready(Ok(piece));
            }
            if !ready!(self.inbox.poll_fill(cx, &mut self.socket, self.reading.bytes_due()))? {
                return Poll::Ready(self.reading.note_close());
            }
        }
    }

    fn push(&mut self, piece: Piece) -> io::Result<()> {
        self.writing.put(piece, &mut self.outbox);
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.outbox.len() >= READ_SIZE
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.outbox.is_empty() {
            let write = self.outbox.poll_write(cx, &mut self.socket);
            let outcome = ready!(match &mut self.stall {
                Some(stall) => stall.limit(cx, write),
                None => write,
            });
            let was_unsent = std::mem::take(&mut self.exchange.is_unsent);
            outcome
                .map_err(|error| if was_unsent { io::Error::new(UNSENT, error) } else { error })?;
        }
        Poll::Ready(Ok(()))
    }
}
