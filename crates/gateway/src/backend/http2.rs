//! The one HTTP/2 connection to a pod's port, which its requests share.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::timeout;

use super::upload::Upload;
use crate::net;

/// What one request can have in memory. The connection's own window is as large as can be, so that
/// a stream that nobody reads holds no other up.
pub const STREAM_WINDOW: u32 = 65_535;
pub const CONNECTION_WINDOW: u32 = i32::MAX as u32;

/// With an empty SETTINGS frame.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const GREETING_LIMIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Shared {
    sender: Mutex<Option<SendRequest<Upload>>>,
    is_spoken: OnceCell<bool>,
}

impl Shared {
    pub async fn sender(&self, address: SocketAddr) -> io::Result<SendRequest<Upload>> {
        let mut known = self.sender.lock().await;
        if let Some(sender) = known.as_ref().filter(|sender| !sender.is_closed()) {
            return Ok(sender.clone());
        }
        let stream = TokioIo::new(net::connect(address, None).await?);
        let mut builder = Builder::new(TokioExecutor::new());
        builder.initial_stream_window_size(STREAM_WINDOW);
        builder.initial_connection_window_size(CONNECTION_WINDOW);
        builder.max_send_buf_size(STREAM_WINDOW as usize);
        let (sender, driver) = builder.handshake(stream).await.map_err(io::Error::other)?;
        tokio::spawn(driver);
        Ok(known.insert(sender).clone())
    }

    /// Most inference servers speak only HTTP/1.1. They answer the preface with an error.
    pub async fn is_spoken(&self, address: SocketAddr) -> io::Result<bool> {
        let greet = async || {
            let mut stream = net::connect(address, None).await?;
            stream.write_all(PREFACE).await?;
            let mut frame = [0; 4];
            let read = timeout(GREETING_LIMIT, stream.read_exact(&mut frame)).await;
            Ok(matches!(read, Ok(Ok(_))) && frame[3] == 4)
        };
        self.is_spoken.get_or_try_init(greet).await.copied()
    }
}
