//! The port named `gpuscale`: the page, the health checks, and the other gateway pods' links.

use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use gpuscale_api::gateway::SERVERS_PATH;
use gpuscale_core::parse::{GatewayPage, GatewaySheet};
use http::{StatusCode, Uri};
use tokio::net::TcpListener;
use tokio::task::AbortHandle;
use tokio::time::timeout;

use crate::cluster::{LINK_PATH, Membership};
use crate::proxy::Proxy;
use crate::wire::http1::{Arrival, Connection};
use crate::wire::{Reply, socket};
use crate::workload::{Sight, Workload};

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
                _ => self.answer(head.message.uri()),
            };
            if reply.send(&mut connection).await.is_err() {
                return;
            }
        }
        connection.part().await;
    }

    fn answer(&self, target: &Uri) -> Reply {
        match target.path() {
            "/metrics" => self.page(target == SERVERS_PATH),
            "/healthz" | "/livez" => text(StatusCode::OK, "ok"),
            "/readyz" => match self.obstacle() {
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

    fn page(&self, is_brief: bool) -> Reply {
        let directory = &self.proxy.directory;
        let mut sheet = GatewaySheet::default();
        self.add_own_figures(&mut sheet);
        for workload in directory.all() {
            sheet.autoscaler = directory.is_shared.then(|| workload.name.to_string());
            let sight = workload.sight.lock().clone();
            match (&sight, sight.obstacle()) {
                (_, Some(why)) if directory.is_shared => sheet.add_obstacle(why),
                // The server must not take its figures for the new target's.
                (Sight::Astray(why), _) => return text(StatusCode::SERVICE_UNAVAILABLE, why),
                _ => self.add_workload(&mut sheet, &workload, is_brief),
            }
        }
        Reply::new(StatusCode::OK, "text/plain; version=0.0.4", sheet.to_string())
    }

    fn add_own_figures(&self, sheet: &mut GatewaySheet) {
        for (cause, count) in self.proxy.refusals() {
            let help = "Requests that it answered with an error.";
            sheet.add("refusals_total", help, &[("cause", cause)], count as f64);
        }
        let links = self.membership.as_ref().map_or(0, |it| it.peers.links());
        let dropped = self.proxy.directory.access_log.as_ref().map_or(0, |log| log.dropped());
        sheet.add_plain([
            ("links", "Its connections to other gateway pods.", links as f64),
            ("held_bytes", "The memory of the held requests.", self.proxy.hold.bytes() as f64),
            ("log_lines_dropped_total", "Those that standard output did not take.", dropped as f64),
        ]);
    }

    fn add_workload(&self, sheet: &mut GatewaySheet, workload: &Workload, is_brief: bool) {
        let directory = &self.proxy.directory;
        let claimed = directory.claimed_by(workload).into_iter();
        let taken = claimed.filter(|(_, owner)| *owner != workload.name);
        let taken_models = taken.map(|(model, owner)| (model, owner.to_string())).collect();
        let listings = workload.listings.lock();
        let (models, unlisted_models) = (listings.models(), listings.on_pages.clone());
        let now = workload.board.now();
        workload.board.view(|pool| {
            let page = GatewayPage { models, unlisted_models, taken_models, ..pool.page(now) };
            sheet.add_page(&page);
            let is_unused = directory.is_shared && page.arrived == 0.0;
            if !is_brief && !is_unused {
                pool.tally().write(sheet);
            }
        });
    }
}

fn text(status: StatusCode, line: &str) -> Reply {
    Reply::new(status, "text/plain", format!("{line}\n"))
}
