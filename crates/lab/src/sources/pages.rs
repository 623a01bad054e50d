//! Serves pages over plain HTTP, and misbehaves on request.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

#[derive(Clone)]
pub enum Response {
    Page(String),
    /// The status, further header lines if any, and the body.
    Other(&'static str, Vec<u8>),
    /// Closes the connection.
    Reset,
    Hang,
    /// Sends a byte now and then, for ever.
    Drip,
}

/// `respond` gets the head of each request.
pub fn serve(
    listener: TcpListener,
    stop: CancellationToken,
    respond: impl Fn(&str) -> Response + Send + Sync + 'static,
) {
    let respond = Arc::new(respond);
    tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let respond = respond.clone();
            tokio::spawn(
                stop.clone()
                    .run_until_cancelled_owned(async move { converse(stream, &*respond).await }),
            );
        }
    }));
}

async fn converse(
    mut stream: TcpStream,
    respond: &(impl Fn(&str) -> Response + Sync),
) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let mut head = Vec::new();
    while stream.read_buf(&mut head).await? > 0 {
        if !head.ends_with(b"\r\n\r\n") {
            continue;
        }
        let (status, body) = match respond(&String::from_utf8_lossy(&std::mem::take(&mut head))) {
            Response::Page(page) => {
                ("200 OK\r\nContent-Type: text/plain; version=0.0.4", page.into_bytes())
            }
            Response::Other(status, body) => (status, body),
            Response::Reset => break,
            Response::Hang => continue,
            Response::Drip => {
                stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                loop {
                    stream.write_all(b"\n").await?;
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        };
        let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len());
        stream.write_all(&[head.as_bytes(), &body].concat()).await?;
    }
    Ok(())
}
