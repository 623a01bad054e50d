//! A client's socket, which tells its `Activity` what goes through it, and can give its first request
//! a second time.
//!
//! It takes no vectored writes. hyper then copies an event into one buffer, which costs less than
//! the kernel's way for `writev`.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::activity::Activity;
use crate::backend::Budget;

const RECORDING_LIMIT: usize = 32 << 10;

/// The socket is closed with the last clone.
#[derive(Clone)]
pub struct ClientStream(Arc<Mutex<Inner>>);

struct Inner {
    socket: TcpStream,
    activity: Arc<Activity>,
    budget: Arc<Budget>,
    /// All that has been read, for as long as that is little and nothing has been written.
    recording: Option<Vec<u8>>,
    replay: Bytes,
    is_blocked: bool,
    is_shut: bool,
}

impl ClientStream {
    pub fn new(socket: TcpStream, activity: Arc<Activity>, budget: Arc<Budget>) -> Self {
        let recording = Some(Vec::new());
        let inner = Inner {
            socket,
            activity,
            budget,
            recording,
            replay: Bytes::new(),
            is_blocked: false,
            is_shut: false,
        };
        Self(Arc::new(Mutex::new(inner)))
    }

    pub fn can_rewind(&self) -> bool {
        self.0.lock().recording.is_some()
    }

    pub fn stop_recording(&self) {
        self.0.lock().recording = None;
    }

    /// Its next reader gets all from the start. Gives the bytes that this keeps in memory.
    pub fn rewind(&self) -> Option<usize> {
        let mut inner = self.0.lock();
        inner.replay = inner.recording.take()?.into_boxed_slice().into();
        Some(inner.replay.len())
    }

    /// While it has no reader. A client that sends more is still there.
    pub fn poll_closed(&self, cx: &mut Context<'_>) -> Poll<()> {
        match ready!(self.0.lock().socket.poll_peek(cx, &mut ReadBuf::new(&mut [0]))) {
            Ok(1..) => Poll::Pending,
            _ => Poll::Ready(()),
        }
    }
}

impl AsyncRead for ClientStream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Inner { socket, activity, budget, recording, replay, .. } = &mut *self.0.lock();
        let before = buffer.filled().len();
        if replay.has_remaining() {
            buffer.put_slice(&replay.split_to(replay.len().min(buffer.remaining())));
        } else {
            ready!(Pin::new(socket).poll_read(cx, buffer))?;
        }
        let read = &buffer.filled()[before..];
        recording.take_if(|recording| recording.len() + read.len() > RECORDING_LIMIT);
        recording.iter_mut().for_each(|recording| recording.extend_from_slice(read));
        let has_room = activity.note_read(read, budget);
        Poll::Ready(if has_room { Ok(()) } else { Err(io::ErrorKind::OutOfMemory.into()) })
    }
}

impl AsyncWrite for ClientStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Inner { socket, activity, recording, is_blocked, .. } = &mut *self.0.lock();
        *recording = None;
        let outcome = Pin::new(socket).poll_write(cx, bytes);
        if std::mem::replace(is_blocked, outcome.is_pending()) != *is_blocked {
            activity.note_write(*is_blocked);
        }
        outcome
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// To close with bytes unread would reset the connection, and a client that is still sending
    /// would lose its refusal.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Inner { socket, activity, is_shut, .. } = &mut *self.0.lock();
        if !*is_shut {
            ready!(Pin::new(&mut *socket).poll_shutdown(cx))?;
            *is_shut = true;
        }
        let mut scrap = [0; 8192];
        while activity.note_shutdown() {
            let mut buffer = ReadBuf::new(&mut scrap);
            ready!(Pin::new(&mut *socket).poll_read(cx, &mut buffer))?;
            if buffer.filled().is_empty() {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}
