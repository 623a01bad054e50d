//! Just enough gRPC to stand in for a kubelet or a device plugin.
//!
//! Messages are encoded by their field numbers, so that a slip in the agent's definitions cannot
//! cancel out here.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

pub const RESOURCE_EXHAUSTED: u16 = 8;
pub const UNIMPLEMENTED: u16 = 12;

pub enum Reply {
    Message(Vec<u8>),
    /// One message, on a stream that stays open.
    Stream(Vec<u8>),
    Error(u16),
}

/// A string or a nested message, as the field with this number.
pub fn field(number: u8, value: impl AsRef<[u8]>) -> Vec<u8> {
    let (mut encoded, mut length) = (vec![number << 3 | 2], value.as_ref().len());
    while length > 0x7f {
        encoded.push(length as u8 | 0x80);
        length >>= 7;
    }
    [&encoded[..], &[length as u8], value.as_ref()].concat()
}

fn frame(message: &[u8]) -> Bytes {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat().into()
}

/// Answers each call by its method's path. Dropping the handle closes the connections too.
pub fn serve(
    socket: &Path,
    answer: impl Fn(&str) -> Reply + Send + Sync + 'static,
) -> anyhow::Result<AbortOnDropHandle<()>> {
    // As the kubelet does, replace what an earlier run left.
    let _ = std::fs::remove_file(socket);
    let (listener, answer) = (UnixListener::bind(socket)?, Arc::new(answer));
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            connections.spawn(converse(stream, answer.clone()));
        }
    })))
}

async fn converse(stream: UnixStream, answer: Arc<impl Fn(&str) -> Reply>) -> anyhow::Result<()> {
    let (mut connection, mut open) = (h2::server::handshake(stream).await?, Vec::new());
    while let Some((request, mut respond)) = connection.accept().await.transpose()? {
        let mut body = respond.send_response(
            Response::builder().header("content-type", "application/grpc").body(())?,
            false,
        )?;
        let status = |code: u16| {
            HeaderMap::from_iter([(
                http::HeaderName::from_static("grpc-status"),
                HeaderValue::from(code),
            )])
        };
        match answer(request.uri().path()) {
            Reply::Message(message) => body
                .send_data(frame(&message), false)
                .and_then(|()| body.send_trailers(status(0)))?,
            Reply::Stream(message) => {
                body.send_data(frame(&message), false).map(|()| open.push(body))?
            }
            Reply::Error(code) => body.send_trailers(status(code))?,
        }
        // Dropping a request that is still arriving would reset its stream.
        tokio::spawn(async move {
            let mut request = request.into_body();
            while let Some(Ok(_)) = request.data().await {}
        });
    }
    Ok(())
}

/// Makes one call, and fails unless its status is OK.
pub async fn call(socket: &Path, method: &str, message: &[u8]) -> anyhow::Result<()> {
    let (client, connection) = h2::client::handshake(UnixStream::connect(socket).await?).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let request = Request::post(format!("http://localhost{method}"))
        .header("content-type", "application/grpc")
        .header("te", "trailers");
    let (response, mut body) = client.ready().await?.send_request(request.body(())?, false)?;
    body.send_data(frame(message), true)?;
    let (head, mut body) = response.await?.into_parts();
    while body.data().await.transpose()?.is_some() {}
    let trailers = body.trailers().await?.unwrap_or(head.headers);
    anyhow::ensure!(
        trailers.get("grpc-status").is_some_and(|status| status == "0"),
        "{method} failed: {trailers:?}"
    );
    Ok(())
}
