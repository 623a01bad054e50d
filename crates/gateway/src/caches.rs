//! Reads the size of each pod's KV cache from its engine's page, once it has been sent prompts.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use gpuscale_core::parse::KvCache;
use http::Request;
use http::header::USER_AGENT;
use tokio::time::{sleep, timeout};

use crate::kind::OWN_AGENT;
use crate::proxy::needs;
use crate::switchboard::Switchboard;
use crate::upstream::Backend;
use crate::wire::Head;

const PERIOD: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(5);
const PAGE_LIMIT: usize = 4 << 20;
const AT_ONCE: usize = 4;

pub async fn keep_reading(board: Arc<Switchboard>, ports: usize) {
    loop {
        sleep(PERIOD).await;
        let read = async |backend: Arc<Backend>| {
            for port in 0..ports {
                if let Ok(Some(cache)) = timeout(PATIENCE, read_page(&backend, port)).await {
                    return board.edit(|pool, _| pool.note_cache(&backend.name, cache));
                }
            }
        };
        futures::stream::iter(board.backends_to_read()).for_each_concurrent(AT_ONCE, read).await;
    }
}

async fn read_page(backend: &Backend, port: usize) -> Option<KvCache> {
    let message = Request::get("/metrics").header(USER_AGENT, OWN_AGENT).body(()).ok()?;
    let mut line = backend.connect(port, needs(&message)).await.ok()?;
    line.call(&Head { message, length: Some(0) }, &[]).await.ok()?;
    KvCache::read(&line.read_body(PAGE_LIMIT).await?)
}
