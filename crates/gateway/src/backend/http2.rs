//! HTTP/2 connections to a pod's port.
//!
//! Each carries one request at a time. A shared one would make the pod's limit on streams a second
//! queue, which nobody counts.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::upload::Upload;
use crate::net;

/// What one request can have in memory. The connection's own window is as large as can be, so that
/// a stream that nobody reads holds no other up.
pub const STREAM_WINDOW: u32 = 65_535;
pub const CONNECTION_WINDOW: u32 = i32::MAX as u32;

/// With an empty SETTINGS frame.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const SETTINGS: u8 = 4;
const GREETING_LIMIT: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(1);

pub type Connection = SendRequest<Upload>;

#[derive(Default)]
pub struct Pool {
    /// Those that carry no request, the longest unused first.
    resting: Mutex<VecDeque<(Connection, Instant)>>,
    is_spoken: OnceLock<bool>,
}

impl Pool {
    pub async fn take_or_open(&self, address: SocketAddr) -> io::Result<Connection> {
        if let Some(connection) = self.take() {
            return Ok(connection);
        }
        let stream = TokioIo::new(net::connect(address, None).await?);
        let mut builder = Builder::new(TokioExecutor::new());
        builder.initial_stream_window_size(STREAM_WINDOW);
        builder.initial_connection_window_size(CONNECTION_WINDOW);
        builder.max_send_buf_size(STREAM_WINDOW as usize);
        let (connection, driver) = builder.handshake(stream).await.map_err(io::Error::other)?;
        tokio::spawn(driver);
        Ok(connection)
    }

    fn take(&self) -> Option<Connection> {
        let mut resting = self.resting.lock();
        let newest_first = std::iter::from_fn(|| resting.pop_back());
        newest_first.map(|(connection, _)| connection).find(|connection| !connection.is_closed())
    }

    pub fn put(&self, connection: Connection) {
        self.resting.lock().push_back((connection, Instant::now()));
    }

    pub fn close_old(&self) {
        let mut resting = self.resting.lock();
        while resting.pop_front_if(|(_, since)| since.elapsed() >= LONGEST_REST).is_some() {}
    }

    /// Most inference servers speak only HTTP/1.1, and answer the preface with an error. One that
    /// says nothing may be busy, and is asked again the next time.
    pub async fn is_spoken(&self, address: SocketAddr) -> io::Result<bool> {
        if let Some(known) = self.is_spoken.get() {
            return Ok(*known);
        }
        let mut stream = net::connect(address, None).await?;
        stream.write_all(PREFACE).await?;
        let mut frame = [0; 4];
        let read = timeout(GREETING_LIMIT, stream.read_exact(&mut frame)).await;
        Ok(matches!(read, Ok(Ok(_))) && *self.is_spoken.get_or_init(|| frame[3] == SETTINGS))
    }
}
