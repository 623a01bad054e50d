//! A backend that costs next to nothing, and the requests that it understands.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use gpuscale_lab::host::network::Network;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, interval_at};

pub const CHAT_PATH: &str = "/v1/chat/completions";
/// Every body but a chat's ends with this, and every event has it once.
pub const END: u8 = b'~';
pub const EVENTS: usize = 150;
const EVENT_GAP: Duration = Duration::from_millis(20);

/// As vLLM's.
const EVENT: &str = concat!(
    r#"data: {"id":"chatcmpl-8f3a1c0e5b7d4e29","object":"chat.completion.chunk","created":1767225600,"#,
    r#""model":"chat-8b","choices":[{"index":0,"delta":{"content":" word~"},"logprobs":null,"finish_reason":null}]}"#,
    "\n\n"
);

const PAGE: &str = "vllm:cache_config_info{block_size=\"16\",num_gpu_blocks=\"29205\"} 1\n";

fn body(size: usize) -> String {
    "x".repeat(size - 1) + "~"
}

/// `path` is `/small`, `/stream`, `/endless` or `/never`.
pub fn request(path: &str, size: usize) -> Vec<u8> {
    request_with(path, &body(size))
}

pub fn request_with(path: &str, body: &str) -> Vec<u8> {
    let size = body.len();
    let head = format!(
        "POST {path} HTTP/1.1\r\nHost: chat.test\r\nUser-Agent: OpenAI/Python 1.99.0\r\nAccept: application/json\r\n\
         Authorization: Bearer 0123456789abcdef\r\nContent-Type: application/json\r\nContent-Length: {size}\r\n\r\n"
    );
    (head + body).into_bytes()
}

pub async fn start(network: &Network) -> Result<SocketAddr> {
    let listener = TcpListener::bind((network.host(), 0)).await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(serve(socket));
        }
    });
    Ok(address)
}

fn head(rest: &str) -> String {
    format!(
        "HTTP/1.1 200 OK\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\nServer: uvicorn\r\n{rest}\r\n\r\n"
    )
}

async fn serve(mut socket: TcpStream) -> Result<()> {
    socket.set_nodelay(true)?;
    let small = head("Content-Type: application/json\r\nContent-Length: 200") + &body(200);
    // For the routers' checks, and for the gateway's look at the cache.
    let page = head(&format!("Content-Length: {}", PAGE.len())) + PAGE;
    let mut request = Vec::with_capacity(4096);
    // sglang-router first tries gRPC.
    while socket.read_buf(&mut request).await? > 0 && !request.starts_with(b"PRI ") {
        if request.starts_with(b"GET ") && request.ends_with(b"\r\n\r\n") {
            socket.write_all(page.as_bytes()).await?;
            request.clear();
            continue;
        }
        if request.last() != Some(&END) && !is_whole_chat(&request) {
            request.reserve(64 << 10);
            continue;
        }
        if request.starts_with(b"POST /small") || request.starts_with(b"POST /v1/") {
            socket.write_all(small.as_bytes()).await?;
        } else if request.starts_with(b"POST /stream") {
            stream(&mut socket).await?;
        } else if request.starts_with(b"POST /endless") {
            request = Vec::new();
            socket.write_all((stream_head() + &event()).as_bytes()).await?;
        }
        request.clear();
    }
    Ok(())
}

/// The routers rewrite a chat, so only its length tells.
fn is_whole_chat(request: &[u8]) -> bool {
    let start = String::from_utf8_lossy(&request[..request.len().min(1000)]).to_lowercase();
    let whole = start.split_once("\r\n\r\n").and_then(|(head, _)| {
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "))?;
        Some(head.len() + 4 + length.parse::<usize>().ok()?)
    });
    whole == Some(request.len())
}

fn stream_head() -> String {
    head("Content-Type: text/event-stream\r\nTransfer-Encoding: chunked")
}

fn event() -> String {
    format!("{:x}\r\n{EVENT}\r\n", EVENT.len())
}

async fn stream(socket: &mut TcpStream) -> Result<()> {
    socket.write_all(stream_head().as_bytes()).await?;
    let event = event();
    let mut ticks = interval_at(Instant::now() + EVENT_GAP.mul_f64(fastrand::f64()), EVENT_GAP);
    for _ in 0..EVENTS {
        ticks.tick().await;
        socket.write_all(event.as_bytes()).await?;
    }
    Ok(socket.write_all(b"0\r\n\r\n").await?)
}
