//! Reads the size of each pod's KV cache from its engine's page, once it has been sent prompts.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use gpuscale_core::parse::KvCache;
use http::Request;
use http::header::USER_AGENT;
use tokio::time::timeout;

use crate::beat::next_beat;
use crate::directory::Directory;
use crate::kind::OWN_AGENT;
use crate::switchboard::Switchboard;
use crate::upstream::{Backend, Needs};
use crate::wire::Head;
use crate::workload::Workload;

const PERIOD: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(5);
pub const PAGE_LIMIT: usize = 4 << 20;
const AT_ONCE: usize = 4;

pub async fn keep_reading(directory: Arc<Directory>, ports: usize) {
    loop {
        next_beat(PERIOD).await;
        let mut due = Vec::new();
        for Workload { board, .. } in directory.all().iter().map(Arc::as_ref) {
            due.extend(board.backends_to_read().into_iter().map(|it| (board.clone(), it)));
        }
        let read = async |(board, backend): (Arc<Switchboard>, Arc<Backend>)| {
            for port in 0..ports {
                if let Ok(Some(cache)) = timeout(PATIENCE, read_page(&backend, port)).await {
                    return board.edit(|pool, _| pool.note_cache(&backend.name, cache));
                }
            }
        };
        futures::stream::iter(due).for_each_concurrent(AT_ONCE, read).await;
    }
}

async fn read_page(backend: &Backend, port: usize) -> Option<KvCache> {
    let message = Request::get("/metrics").header(USER_AGENT, OWN_AGENT).body(()).ok()?;
    let mut line = backend.connect(port, Needs::of(&message)).await.ok()?;
    line.call(&Head { message, length: Some(0) }, &[]).await.ok()?;
    KvCache::read(&line.read_body(PAGE_LIMIT).await?)
}
