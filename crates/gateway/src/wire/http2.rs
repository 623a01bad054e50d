//! One HTTP/2 stream, of a client or to a pod.

use std::collections::VecDeque;
use std::io::{self, Cursor};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::header::{CONNECTION, CONTENT_LENGTH};
use http::{HeaderMap, Method, Request};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;

use super::stall::Stall;
use super::{AnswerHead, Client, HEAD_LIMIT, Head, Piece, RequestHead, Side, UNSENT};

/// What a stream moves in one round trip, and can have in memory. At 64 KiB, a tensor of 10 MB took
/// 2.3 s at a round trip of 10 ms.
const STREAM_WINDOW: u32 = 1 << 20;
/// As large as can be, so that a stream that nobody reads holds no other up.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;
const SEND_BUFFER: usize = 64 << 10;
/// The usual 100 or 200 would hide a longer queue in the client.
const STREAM_LIMIT: u32 = 10_000;

/// `read` is what has been taken from the socket already.
pub fn accept(
    read: Bytes,
    socket: TcpStream,
) -> h2::server::Handshake<impl AsyncRead + AsyncWrite + Unpin> {
    let (reader, writer) = socket.into_split();
    h2::server::Builder::new()
        .max_concurrent_streams(STREAM_LIMIT)
        .max_header_list_size(HEAD_LIMIT as u32)
        .max_send_buffer_size(SEND_BUFFER)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .handshake(tokio::io::join(Cursor::new(read).chain(reader), writer))
}

/// The connection gets a task of its own, which ends with the last use of it.
pub async fn connect(socket: TcpStream) -> io::Result<SendRequest<Bytes>> {
    let mut builder = h2::client::Builder::new();
    (builder.enable_push(false))
        .max_header_list_size(HEAD_LIMIT as u32)
        .max_send_buffer_size(SEND_BUFFER)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW);
    let (sender, connection) = builder.handshake(socket).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    Ok(sender)
}

/// The body that comes.
struct Incoming {
    stream: RecvStream,
    /// Taken from the stream to be counted, with their part of the window not yet given back.
    unread: VecDeque<Bytes>,
}

impl Incoming {
    fn new(stream: RecvStream) -> Self {
        Self { stream, unread: VecDeque::new() }
    }

    fn length(&self, headers: &HeaderMap) -> Option<u64> {
        let stated = || headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
        if self.stream.is_end_stream() { Some(0) } else { stated() }
    }

    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece, h2::Error>> {
        let data = match self.unread.pop_front() {
            Some(data) => Some(data),
            None => ready!(self.stream.poll_data(cx)).transpose()?,
        };
        let Some(data) = data else {
            return self.stream.poll_trailers(cx).map_ok(|it| Piece::End(it.map(Box::new)));
        };
        self.stream.flow_control().release_capacity(data.len())?;
        Poll::Ready(Ok(Piece::Data(data)))
    }
}

/// The body that goes.
#[derive(Default)]
struct Outgoing {
    stream: Option<SendStream<Bytes>>,
    has_ended: bool,
}

impl Outgoing {
    fn push(&mut self, piece: Piece) -> io::Result<()> {
        let Some(stream) = self.stream.as_mut().filter(|_| !self.has_ended) else { return Ok(()) };
        self.has_ended = matches!(piece, Piece::End(_));
        let outcome = match piece {
            Piece::Data(data) if data.is_empty() => Ok(()),
            Piece::Data(data) => stream.send_data(data, false),
            Piece::End(Some(trailers)) => stream.send_trailers(*trailers),
            Piece::End(None) => stream.send_data(Bytes::new(), true),
        };
        outcome.map_err(io::Error::other)
    }

    /// Until the other side has room for more.
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(stream) = self.stream.as_mut().filter(|_| !self.has_ended) else {
            return Poll::Ready(Ok(()));
        };
        stream.reserve_capacity(1);
        while stream.capacity() == 0 {
            let room = ready!(stream.poll_capacity(cx)).ok_or(io::ErrorKind::BrokenPipe)?;
            room.map_err(io::Error::other)?;
        }
        Poll::Ready(Ok(()))
    }
}

pub struct ClientStream {
    incoming: Incoming,
    unread: usize,
    respond: SendResponse<Bytes>,
    outgoing: Outgoing,
    is_head: bool,
    stall: Stall,
}

impl ClientStream {
    pub fn new(request: Request<RecvStream>, respond: SendResponse<Bytes>) -> (RequestHead, Self) {
        let (head, body) = request.into_parts();
        let incoming = Incoming::new(body);
        let length = incoming.length(&head.headers);
        let stream = Self {
            incoming,
            unread: 0,
            respond,
            outgoing: Outgoing::default(),
            is_head: head.method == Method::HEAD,
            stall: Stall::default(),
        };
        (Head { message: Request::from_parts(head, ()), length }, stream)
    }
}

/// h2 would say CANCEL, which a client takes for its own doing.
impl Drop for ClientStream {
    fn drop(&mut self) {
        if let Outgoing { stream: Some(stream), has_ended: false } = &mut self.outgoing {
            stream.send_reset(Reason::INTERNAL_ERROR);
        }
    }
}

impl Side for ClientStream {
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Piece>> {
        let piece = self.incoming.poll_piece(cx).map_err(io::Error::other);
        self.unread = self.incoming.stream.flow_control().used_capacity();
        piece
    }

    fn push(&mut self, piece: Piece) -> io::Result<()> {
        self.outgoing.push(piece)
    }

    fn is_full(&self) -> bool {
        true
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flush = self.outgoing.poll_flush(cx);
        self.stall.limit(cx, flush)
    }
}

impl Client for ClientStream {
    fn answer(&mut self, head: AnswerHead) -> io::Result<()> {
        let AnswerHead { message: mut answer, length } = head;
        answer.headers_mut().remove(CONNECTION);
        let has_ended = self.is_head || length == Some(0);
        let stream = self.respond.send_response(answer, has_ended).map_err(io::Error::other)?;
        self.outgoing = Outgoing { stream: Some(stream), has_ended };
        Ok(())
    }

    fn poll_left(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Incoming { stream, unread } = &mut self.incoming;
        while let Poll::Ready(Some(Ok(data))) = stream.poll_data(cx) {
            unread.extend(Some(data).filter(|data| !data.is_empty()));
        }
        self.unread = stream.flow_control().used_capacity();
        match &mut self.outgoing.stream {
            Some(stream) => stream.poll_reset(cx).map(drop),
            None => self.respond.poll_reset(cx).map(drop),
        }
    }

    fn has_left(&mut self) -> bool {
        false
    }

    fn unread(&self) -> usize {
        self.unread
    }
}

/// A connection to a pod, and the one request that it carries.
pub struct PodStream {
    sender: SendRequest<Bytes>,
    outgoing: Outgoing,
    answer: Option<ResponseFuture>,
    incoming: Option<Incoming>,
}

impl PodStream {
    pub fn new(sender: SendRequest<Bytes>) -> Self {
        Self { sender, outgoing: Outgoing::default(), answer: None, incoming: None }
    }

    pub fn ask(&mut self, head: &RequestHead) -> io::Result<()> {
        let has_ended = head.length == Some(0);
        let asked = self.sender.send_request(head.message.clone(), has_ended);
        let (answer, stream) = asked.map_err(|error| io::Error::new(UNSENT, error))?;
        self.outgoing = Outgoing { stream: Some(stream), has_ended };
        self.answer = Some(answer);
        Ok(())
    }

    pub fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<AnswerHead>> {
        let answer = self.answer.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        let (head, body) = ready!(Pin::new(answer).poll(cx)).map_err(of_answer)?.into_parts();
        let incoming = self.incoming.insert(Incoming::new(body));
        let length = incoming.length(&head.headers);
        Poll::Ready(Ok(Head { message: http::Response::from_parts(head, ()), length }))
    }

    /// Ready for the next request, if it is still open.
    pub fn renew(self) -> Option<Self> {
        let mut renewed = Self::new(self.sender);
        let state = renewed.sender.poll_ready(&mut Context::from_waker(Waker::noop()));
        matches!(state, Poll::Ready(Ok(()))).then_some(renewed)
    }
}

/// Only by this code does a pod say that it has not begun the request.
fn of_answer(error: h2::Error) -> io::Error {
    match error.reason() {
        Some(Reason::REFUSED_STREAM) => io::Error::new(UNSENT, error),
        _ => io::Error::other(error),
    }
}

impl Side for PodStream {
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Piece>> {
        let incoming = self.incoming.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        incoming.poll_piece(cx).map_err(io::Error::other)
    }

    fn push(&mut self, piece: Piece) -> io::Result<()> {
        self.outgoing.push(piece)
    }

    fn is_full(&self) -> bool {
        true
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.outgoing.poll_flush(cx)
    }
}
