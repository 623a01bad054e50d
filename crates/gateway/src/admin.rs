//! The port named `gpuscale`: the page, the health checks, and the other gateway pods' links.

use std::fmt::{self, Write};
use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use gpuscale_core::parse::{GatewayPage, write_gateway_head};
use http::StatusCode;
use tokio::net::TcpListener;
use tokio::task::AbortHandle;
use tokio::time::timeout;

use crate::cluster::{LINK_PATH, Membership};
use crate::proxy::Proxy;
use crate::wire::http1::{Arrival, Connection};
use crate::wire::{Reply, socket};

/// Past this the oldest is closed, so a flood cannot keep the server or the kubelet out.
const CONNECTION_LIMIT: usize = 256;
const IDLE_LIMIT: Duration = Duration::from_secs(30);

pub struct Admin {
    pub proxy: Arc<Proxy>,
    /// `None` with fixed backends.
    pub membership: Option<Arc<Membership>>,
}

impl Admin {
    pub async fn serve(self, listener: TcpListener) {
        let admin = Arc::new(self);
        let mut open: Vec<AbortHandle> = Vec::new();
        loop {
            let (socket, from) = socket::accept(&listener).await;
            open.retain(|task| !task.is_finished());
            if open.len() >= CONNECTION_LIMIT {
                open.remove(0).abort();
            }
            let conversation = admin.clone().converse(Connection::of_client(socket), from);
            open.push(tokio::spawn(conversation).abort_handle());
        }
    }

    async fn converse(self: Arc<Self>, mut connection: Connection, from: IpAddr) {
        while connection.is_reusable() {
            let arrival = timeout(IDLE_LIMIT, poll_fn(|cx| connection.poll_request(cx))).await;
            let Ok(Arrival::Request(head)) = arrival else { return };
            let reply = match (head.message.uri().path(), &self.membership) {
                // It may not know the pods' limit yet.
                (LINK_PATH, Some(membership)) if let Some(why) = membership.obstacle() => {
                    text(StatusCode::SERVICE_UNAVAILABLE, &why)
                }
                (LINK_PATH, Some(membership)) => {
                    match membership.peers.admit(&head.message, from) {
                        Ok(()) => return membership.peers.take_follower(connection),
                        Err((status, why)) => text(status, why),
                    }
                }
                (path, _) => self.answer(path),
            };
            if reply.send(&mut connection).await.is_err() {
                return;
            }
        }
        connection.part().await;
    }

    fn answer(&self, path: &str) -> Reply {
        match (path, &self.membership) {
            // The server must not take its figures for the new target's.
            ("/metrics", Some(membership)) if let Some(why) = membership.why_astray() => {
                text(StatusCode::SERVICE_UNAVAILABLE, &why)
            }
            ("/metrics", _) => {
                let mut page = String::new();
                let _ = self.write_page(&mut page);
                Reply::new(StatusCode::OK, "text/plain; version=0.0.4", page)
            }
            ("/healthz" | "/livez", _) => text(StatusCode::OK, "ok"),
            ("/readyz", _) => match self.obstacle() {
                None => text(StatusCode::OK, "ok"),
                Some(why) => text(StatusCode::SERVICE_UNAVAILABLE, &why),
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

    fn write_page(&self, page: &mut String) -> fmt::Result {
        let board = &self.proxy.board;
        write_gateway_head(page, "refusals_total", "Requests that it answered with an error.")?;
        for (cause, count) in self.proxy.refusals() {
            writeln!(page, "gpuscale_gateway_refusals_total{{cause=\"{cause}\"}} {count}")?;
        }
        let dropped = board.access_log.as_ref().map_or(0, |log| log.dropped() as usize);
        for (name, help, value) in [
            ("links", "Its connections to other gateway pods.", board.links()),
            ("held_bytes", "The memory of the held requests.", board.view(|it| it.held_bytes())),
            ("log_lines_dropped_total", "Those that standard output did not take.", dropped),
        ] {
            write_gateway_head(page, name, help)?;
            writeln!(page, "gpuscale_gateway_{name} {value}")?;
        }
        let models = self.proxy.passive.listings.lock().models();
        let now = board.now();
        board.view(|pool| {
            write!(page, "{}{}", pool.tally(), GatewayPage { models, ..pool.page(now) })
        })
    }
}

fn text(status: StatusCode, line: &str) -> Reply {
    Reply::new(status, "text/plain", format!("{line}\n"))
}
