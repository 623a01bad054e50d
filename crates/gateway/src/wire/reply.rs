//! An answer that the gateway makes itself.

use std::future::poll_fn;
use std::io;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Client, Head, Piece};

pub struct Reply {
    head: Response<()>,
    body: Bytes,
    trailers: Option<Box<HeaderMap>>,
}

impl Reply {
    pub fn new(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Self {
        let body: Bytes = body.into();
        let mut reply = Self::of_kind(kind, body.clone());
        *reply.head.status_mut() = status;
        reply.with(CONTENT_LENGTH, body.len().into())
    }

    pub fn json(body: impl Into<Bytes>) -> Self {
        Self::new(StatusCode::OK, "application/json", body)
    }

    /// `messages` have their frames.
    pub fn grpc(messages: Bytes) -> Self {
        let trailers = HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), 0.into())]);
        Self { trailers: Some(trailers.into()), ..Self::of_kind("application/grpc", messages) }
    }

    pub fn grpc_error(status: u16, message: &str) -> Self {
        let message = utf8_percent_encode(message, NON_ALPHANUMERIC).to_string();
        let mut reply = Self::of_kind("application/grpc", Bytes::new());
        let headers = reply.head.headers_mut();
        headers.insert("grpc-status", status.into());
        headers.extend(message.try_into().map(|it| (HeaderName::from_static("grpc-message"), it)));
        reply
    }

    fn of_kind(kind: &'static str, body: Bytes) -> Self {
        Self { head: Response::new(()), body, trailers: None }
            .with(CONTENT_TYPE, HeaderValue::from_static(kind))
    }

    pub fn with(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.head.headers_mut().insert(name, value);
        self
    }

    pub async fn send(self, client: &mut dyn Client) -> io::Result<()> {
        let trailers = self.begin(client)?;
        client.push(Piece::End(trailers))?;
        poll_fn(|cx| client.poll_flush(cx)).await
    }

    /// All but its end. Gives the trailers for that.
    pub fn begin(self, client: &mut dyn Client) -> io::Result<Option<Box<HeaderMap>>> {
        let length = self.trailers.is_none().then_some(self.body.len() as u64);
        client.answer(Head { message: self.head, length })?;
        client.push(Piece::Data(self.body))?;
        Ok(self.trailers)
    }
}
