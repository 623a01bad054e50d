//! One port of a pod: the protocol that it speaks, and the connections that are kept to it.
//!
//! An HTTP/2 connection too carries one request at a time. A shared one would make the pod's limit on
//! streams a second queue, which nobody counts.

use std::io;
use std::net::SocketAddr;
use std::sync::OnceLock;
use std::time::Duration;

use http::{Request, Version};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::idle::Idle;
use crate::kind::is_grpc;
use crate::wire::http2::PodStream;
use crate::wire::{http1, http2, socket};

/// With an empty SETTINGS frame.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const SETTINGS: u8 = 4;
const GREETING_LIMIT: Duration = Duration::from_secs(2);
/// Some servers close after a streamed answer without saying so. By then that has shown.
const PAUSE_AFTER_STREAM: Duration = Duration::from_millis(100);

/// The protocols in which a request can go on.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Http1,
    Either,
    Http2,
}

impl Needs {
    pub fn of(request: &Request<()>) -> Self {
        match request.version() {
            Version::HTTP_2 if is_grpc(request) => Self::Http2,
            Version::HTTP_2 => Self::Either,
            _ => Self::Http1,
        }
    }
}

pub enum Protocol {
    Http1(Box<http1::Connection>),
    Http2(Box<PodStream>),
}

pub struct Port {
    pub address: SocketAddr,
    http1: Idle<Box<http1::Connection>>,
    http2: Idle<PodStream>,
    speaks_http2: OnceLock<bool>,
}

impl Port {
    pub fn new(address: SocketAddr) -> Self {
        Self {
            address,
            http1: Idle::default(),
            http2: Idle::default(),
            speaks_http2: OnceLock::new(),
        }
    }

    pub fn take_kept(&self, needs: Needs) -> Option<Protocol> {
        if self.uses_http2(needs)? {
            self.http2.take(PodStream::renew).map(|stream| Protocol::Http2(stream.into()))
        } else {
            self.http1.take(|kept| kept.is_quiet().then_some(kept)).map(Protocol::Http1)
        }
    }

    pub async fn connect(&self, needs: Needs) -> io::Result<Protocol> {
        if self.uses_http2(needs).is_none() {
            self.greet().await?;
        }
        Ok(if self.uses_http2(needs) == Some(true) {
            let sender = http2::connect(socket::connect(self.address, None).await?).await?;
            Protocol::Http2(PodStream::new(sender).into())
        } else {
            Protocol::Http1(http1::Connection::open(self.address, None).await?.into())
        })
    }

    /// After a whole answer.
    pub fn keep(&self, protocol: Protocol, was_streamed: bool) {
        match protocol {
            Protocol::Http1(connection) if connection.is_reusable() => {
                let pause = if was_streamed { PAUSE_AFTER_STREAM } else { Duration::ZERO };
                self.http1.put(connection, pause);
            }
            Protocol::Http1(_) => {}
            Protocol::Http2(stream) => {
                stream.renew().into_iter().for_each(|it| self.http2.put(it, Duration::ZERO));
            }
        }
    }

    pub fn close_old(&self) {
        self.http1.close_old();
        self.http2.close_old();
    }

    /// `None` if the pod must be asked.
    fn uses_http2(&self, needs: Needs) -> Option<bool> {
        match needs {
            Needs::Either => self.speaks_http2.get().copied(),
            needs => Some(needs == Needs::Http2),
        }
    }

    /// Most engines speak only HTTP/1.1, and answer the preface with an error. One that says nothing
    /// may be busy, and is asked again the next time.
    async fn greet(&self) -> io::Result<()> {
        let mut stream = socket::connect(self.address, None).await?;
        stream.write_all(PREFACE).await?;
        let mut frame = [0; 4];
        if let Ok(Ok(_)) = timeout(GREETING_LIMIT, stream.read_exact(&mut frame)).await {
            self.speaks_http2.get_or_init(|| frame[3] == SETTINGS);
        }
        Ok(())
    }
}
