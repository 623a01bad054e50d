//! One pod, and the connections to it.

mod budget;
mod download;
mod http1;
mod http2;
mod upload;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use http::header::{COOKIE, HOST, TRANSFER_ENCODING};
use http::{HeaderValue, Request, Response, StatusCode, Uri, Version};
use hyper::body::Body;
use hyper::client::conn::http2::SendRequest;

pub use self::budget::{Budget, Claim};
pub use self::download::Download;
pub use self::http1::Connection;
pub use self::http2::{CONNECTION_WINDOW, STREAM_WINDOW};
pub use self::upload::{Upload, UploadError};
use crate::net;
use crate::queue::PodName;

pub struct Backend {
    pub name: PodName,
    /// In the order of the gateway's own. `None` where the pod has no port of that name.
    ports: Vec<Option<Port>>,
}

struct Port {
    address: SocketAddr,
    http1: Arc<http1::Pool>,
    http2: http2::Shared,
}

/// A way to a pod that is ready for one request.
pub struct Line<'a> {
    port: &'a Port,
    protocol: Protocol,
}

enum Protocol {
    Http1(Connection),
    Http2(SendRequest<Upload>),
}

pub enum SendError {
    /// No pod can have seen it.
    Unsent(Box<Request<Upload>>),
    Failed(hyper::Error),
}

impl Backend {
    pub fn new(name: PodName, addresses: impl IntoIterator<Item = Option<SocketAddr>>) -> Self {
        let port = |address| Port { address, http1: Arc::default(), http2: Default::default() };
        Self { name, ports: addresses.into_iter().map(|address| address.map(port)).collect() }
    }

    /// `port` is a position among the gateway's.
    pub async fn connect(&self, port: usize, version: Version) -> io::Result<Line<'_>> {
        let no_port = || io::Error::other("it has no port of that name");
        let port = self.ports.get(port).and_then(Option::as_ref).ok_or_else(no_port)?;
        let kept = if version == Version::HTTP_2 { None } else { port.http1.take() };
        let protocol = match kept {
            Some(connection) => Protocol::Http1(connection),
            // Boxed, since every held request would otherwise have room for it.
            None => Box::pin(port.connect(version)).await?,
        };
        Ok(Line { port, protocol })
    }

    /// Whether anything listens on another port than this one, or with `None` on any.
    pub async fn listens_beside(&self, port: Option<usize>) -> bool {
        let others = self.ports.iter().enumerate().filter(|(position, _)| Some(*position) != port);
        for other in others.filter_map(|(_, other)| other.as_ref()) {
            if net::connect(other.address, None).await.is_ok() {
                return true;
            }
        }
        false
    }

    pub fn close_old_connections(&self) {
        self.ports.iter().flatten().for_each(|port| port.http1.close_old());
    }
}

impl Port {
    async fn connect(&self, version: Version) -> io::Result<Protocol> {
        if version == Version::HTTP_2 && self.http2.is_spoken(self.address).await? {
            return self.http2.sender(self.address).await.map(Protocol::Http2);
        }
        match self.http1.take() {
            Some(connection) => Ok(Protocol::Http1(connection)),
            None => Connection::open(self.address, None).await.map(Protocol::Http1),
        }
    }
}

impl Line<'_> {
    pub async fn send(self, mut request: Request<Upload>) -> Result<Response<Download>, SendError> {
        let (answer, connection) = match self.protocol {
            Protocol::Http2(mut sender) => (sender.try_send_request(request).await, None),
            Protocol::Http1(mut connection) => {
                make_http1(&mut request, self.port.address);
                (connection.send(request).await, Some(connection))
            }
        };
        let answer = answer.map_err(|mut error| match error.take_message() {
            Some(request) => SendError::Unsent(request.into()),
            None => SendError::Failed(error.into_error()),
        })?;
        let mut lent = connection.map(|connection| (connection, self.port.http1.clone()));
        if answer.status() == StatusCode::SWITCHING_PROTOCOLS
            && let Some((connection, _)) = lent.take()
        {
            // It hands its socket over to the answer as it ends.
            tokio::spawn(connection.finish());
        }
        Ok(answer.map(|body| Download::new(body, lent)))
    }
}

fn make_http1(request: &mut Request<Upload>, address: SocketAddr) {
    let authority = request.uri().authority().map(|it| it.as_str().to_owned());
    if authority.is_some() || !request.headers().contains_key(HOST) {
        let host = authority.unwrap_or_else(|| address.to_string());
        if let Ok(host) = HeaderValue::try_from(host) {
            request.headers_mut().insert(HOST, host);
        }
        *request.uri_mut() =
            request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    }
    if std::mem::replace(request.version_mut(), Version::HTTP_11) == Version::HTTP_2 {
        let cookies =
            Vec::from_iter(request.headers().get_all(COOKIE).iter().map(|it| it.as_bytes()));
        if cookies.len() > 1
            && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(b"; ".as_slice()))
        {
            request.headers_mut().insert(COOKIE, joined);
        }
    }
    if request.body().size_hint().exact().is_none() {
        request.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
}
