//! The port named `gpuscale`: the page, the health checks, and the other gateway pods' links.

use std::convert::Infallible;
use std::fmt::Write;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::task::AbortHandle;

use crate::cluster::{LINK_PATH, Membership};
use crate::net;
use crate::proxy::{Proxy, Reply};

/// Past this the oldest is closed, so a flood cannot keep the server or the kubelet out.
const CONNECTION_LIMIT: usize = 256;
const IDLE_LIMIT: Duration = Duration::from_secs(30);
const HEAD_LIMIT: usize = 16 << 10;

pub struct Admin {
    pub proxy: Arc<Proxy>,
    /// `None` with fixed backends.
    pub membership: Option<Arc<Membership>>,
}

impl Admin {
    pub async fn serve(self, listener: TcpListener) {
        let admin = Arc::new(self);
        let mut builder = Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT).max_buf_size(HEAD_LIMIT);
        let mut open: Vec<AbortHandle> = Vec::new();
        loop {
            let (socket, from) = net::accept(&listener).await;
            open.retain(|task| !task.is_finished());
            if open.len() >= CONNECTION_LIMIT {
                open.remove(0).abort();
            }
            let admin = admin.clone();
            let service = service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(admin.answer(request, from)))
            });
            let connection = builder.serve_connection(TokioIo::new(socket), service);
            open.push(tokio::spawn(connection.with_upgrades()).abort_handle());
        }
    }

    fn answer(&self, request: Request<Incoming>, from: IpAddr) -> Response<Reply> {
        match (request.uri().path(), &self.membership) {
            // The server must not take its figures for the new target's.
            ("/metrics", Some(membership)) if let Some(why) = membership.why_astray() => {
                text(StatusCode::SERVICE_UNAVAILABLE, &why)
            }
            ("/metrics", _) => Reply::whole("text/plain; version=0.0.4", self.page()),
            ("/healthz" | "/livez", _) => text(StatusCode::OK, "ok"),
            ("/readyz", _) => match self.obstacle() {
                None => text(StatusCode::OK, "ok"),
                Some(why) => text(StatusCode::SERVICE_UNAVAILABLE, &why),
            },
            // It may not know the pods' limit yet.
            (LINK_PATH, Some(membership)) if let Some(why) = membership.obstacle() => {
                text(StatusCode::SERVICE_UNAVAILABLE, &why)
            }
            (LINK_PATH, Some(membership)) => match membership.peers.accept(request, from) {
                Ok(switch) => switch.map(|()| Reply::empty()),
                Err((status, why)) => text(status, why),
            },
            _ => text(StatusCode::NOT_FOUND, "this port has /metrics, /healthz and /readyz"),
        }
    }

    fn obstacle(&self) -> Option<String> {
        if self.proxy.is_stopping() {
            return Some("the gateway is stopping".into());
        }
        self.membership.as_ref()?.obstacle()
    }

    fn page(&self) -> String {
        let mut page = String::from(
            "# HELP gpuscale_gateway_refusals_total Requests that it answered with an error.\n\
             # TYPE gpuscale_gateway_refusals_total counter\n",
        );
        for (cause, count) in self.proxy.refusals() {
            let _ = writeln!(page, "gpuscale_gateway_refusals_total{{cause=\"{cause}\"}} {count}");
        }
        let board = &self.proxy.board;
        let _ = write!(
            page,
            "# HELP gpuscale_gateway_links Its connections to other gateway pods, which share its queue.\n\
             # TYPE gpuscale_gateway_links gauge\n\
             gpuscale_gateway_links {}\n{}",
            board.links(),
            board.view(|queue, now| queue.page(now)),
        );
        page
    }
}

fn text(status: StatusCode, line: &str) -> Response<Reply> {
    let mut answer = Reply::whole("text/plain", format!("{line}\n"));
    *answer.status_mut() = status;
    answer
}
