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

pub use self::budget::{Budget, Claim};
pub use self::download::Download;
use self::download::Loan;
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
    http2: Arc<http2::Pool>,
}

/// A way to a pod that is ready for one request.
pub struct Line<'a> {
    port: &'a Port,
    protocol: Protocol,
}

enum Protocol {
    Http1(Connection),
    Http2(http2::Connection),
}

/// The protocols in which a request can go on.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Http1,
    Either,
    Http2,
}

pub enum SendError {
    /// No pod can have seen it.
    Unsent(Box<Request<Upload>>),
    Failed(hyper::Error),
}

impl Backend {
    pub fn new(name: PodName, addresses: impl IntoIterator<Item = Option<SocketAddr>>) -> Self {
        let port = |address| Port { address, http1: Arc::default(), http2: Arc::default() };
        Self { name, ports: addresses.into_iter().map(|address| address.map(port)).collect() }
    }

    /// `port` is a position among the gateway's.
    pub async fn connect(&self, port: usize, needs: Needs) -> io::Result<Line<'_>> {
        let no_port = || io::Error::other("it has no port of that name");
        let port = self.ports.get(port).and_then(Option::as_ref).ok_or_else(no_port)?;
        let kept = if needs == Needs::Http1 { port.http1.take() } else { None };
        let protocol = match kept {
            Some(connection) => Protocol::Http1(connection),
            // Boxed, since every held request would otherwise have room for it.
            None => Box::pin(port.connect(needs)).await?,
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
        for port in self.ports.iter().flatten() {
            port.http1.close_old();
            port.http2.close_old();
        }
    }
}

impl Port {
    async fn connect(&self, needs: Needs) -> io::Result<Protocol> {
        if needs == Needs::Http2
            || (needs == Needs::Either && self.http2.is_spoken(self.address).await?)
        {
            return self.http2.take_or_open(self.address).await.map(Protocol::Http2);
        }
        match self.http1.take() {
            Some(connection) => Ok(Protocol::Http1(connection)),
            None => Connection::open(self.address, None).await.map(Protocol::Http1),
        }
    }
}

impl Line<'_> {
    pub async fn send(self, mut request: Request<Upload>) -> Result<Response<Download>, SendError> {
        let (answer, loan) = match self.protocol {
            Protocol::Http2(mut connection) => {
                let answer = connection.try_send_request(request).await;
                (answer, Loan::Http2(connection, self.port.http2.clone()))
            }
            Protocol::Http1(mut connection) => {
                make_http1(&mut request, self.port.address);
                (connection.send(request).await, Loan::Http1(connection, self.port.http1.clone()))
            }
        };
        let answer = answer.map_err(|mut error| match error.take_message() {
            Some(request) => SendError::Unsent(request.into()),
            None => SendError::Failed(error.into_error()),
        })?;
        let loan = match loan {
            Loan::Http1(connection, _) if answer.status() == StatusCode::SWITCHING_PROTOCOLS => {
                // It hands its socket over to the answer as it ends.
                connection.finish();
                None
            }
            loan => Some(loan),
        };
        Ok(answer.map(|body| Download::new(body, loan)))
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
