//! Plain HTTP for the page and the probes. No route waits on NVML.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;

use crate::node::Node;
use crate::page;

/// For a request's headers to arrive, and so also for an idle connection.
const IDLE_LIMIT: Duration = Duration::from_secs(10);

pub async fn serve(listener: TcpListener, node: &Arc<Node>) -> Infallible {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Usually the lack of file descriptors, which retrying at once would not mend.
            tokio::time::sleep(Duration::from_millis(200)).await;
            continue;
        };
        let node = node.clone();
        let service =
            hyper::service::service_fn(move |request| std::future::ready(answer(&node, &request)));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT).max_buf_size(16 << 10);
        tokio::spawn(http.serve_connection(TokioIo::new(stream), service));
    }
}

fn answer<B>(node: &Node, request: &Request<B>) -> http::Result<Response<String>> {
    let (status, body) = match request.uri().path() {
        "/metrics" => (StatusCode::OK, page::render(node)),
        "/livez" => (StatusCode::OK, "ok".into()),
        "/readyz" if node.driver.lock().is_some() => (StatusCode::OK, "ok".into()),
        "/readyz" => (StatusCode::SERVICE_UNAVAILABLE, "NVML is not open".into()),
        _ => (StatusCode::NOT_FOUND, "the routes are /metrics, /livez and /readyz".into()),
    };
    Response::builder()
        .status(status)
        .header(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")
        .body(body)
}
