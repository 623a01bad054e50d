//! What has been read from a socket. It takes just the memory of those bytes.

use std::io;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::io::poll_read_buf;

/// At one time, unless more of a body is known to come.
pub const READ_SIZE: usize = 32 << 10;
const LARGEST_READ: u64 = 256 << 10;

#[derive(Default)]
pub struct Inbox(Bytes);

impl Deref for Inbox {
    type Target = Bytes;

    fn deref(&self) -> &Bytes {
        &self.0
    }
}

impl Inbox {
    /// False once the other side has closed. `due` bytes of a body are known to come.
    pub fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut TcpStream,
        due: u64,
    ) -> Poll<io::Result<bool>> {
        ready!(socket.poll_read_ready(cx))?;
        let read = if due > READ_SIZE as u64 {
            // With room to spare, a short read shows that the socket is empty, which saves a call.
            let mut buffer = Vec::with_capacity(due.min(LARGEST_READ) as usize + 1);
            ready!(poll_read_buf(Pin::new(socket), cx, &mut buffer))?;
            buffer.into_boxed_slice().into()
        } else {
            ready!(read_little(cx, socket))?
        };
        let has_read = !read.is_empty();
        self.0 = if self.0.is_empty() { read } else { [&self.0[..], &read].concat().into() };
        Poll::Ready(Ok(has_read))
    }

    /// At most so many bytes.
    pub fn take(&mut self, count: usize) -> Bytes {
        self.0.split_to(count.min(self.0.len()))
    }

    /// Some clients send one after a body.
    pub fn skip_line_ends(&mut self) {
        self.take(self.0.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count());
    }
}

/// Not inlined, so that only a read pays for its room on the stack.
#[inline(never)]
fn read_little(cx: &mut Context<'_>, socket: &mut TcpStream) -> Poll<io::Result<Bytes>> {
    let mut room = [const { MaybeUninit::uninit() }; READ_SIZE];
    let mut buffer = ReadBuf::uninit(&mut room);
    ready!(Pin::new(socket).poll_read(cx, &mut buffer))?;
    Poll::Ready(Ok(Bytes::copy_from_slice(buffer.filled())))
}
