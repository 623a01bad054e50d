//! Asks the pods what they serve, for the callers that come only once the workload sleeps, and for a
//! shared gateway's names.

use std::time::Duration;

use gpuscale_core::parse::model_names;
use tokio::time::{Instant, sleep};

use crate::beat::next_beat;
use crate::caches::PAGE_LIMIT;
use crate::listings::{LEARNED_PATHS, Topic};
use crate::proxy::Proxy;
use crate::request::PodName;
use crate::workload::Workload;

const PERIOD: Duration = Duration::from_secs(1);
/// So many periods pass between two tries at pods that give no answer.
const PERIODS_AFTER_FAILURE: u32 = 5;
/// An engine can be given a further model or adapter while it runs.
const NAMES_LAST: Duration = Duration::from_secs(30);

/// Whenever the pods change, which they do just before a sleep too.
pub async fn keep_learning(proxy: &Proxy, workload: &Workload, ports: usize) {
    let mut learned_from: Vec<PodName> = Vec::new();
    let mut learned_at = Instant::now();
    loop {
        next_beat(PERIOD).await;
        let open = workload.board.view(|pool| Vec::from_iter(pool.open_pods().cloned()));
        let are_old = proxy.directory.is_shared && learned_at.elapsed() >= NAMES_LAST;
        if open == learned_from && !are_old {
            continue;
        }
        if open.is_empty() || Box::pin(learn(proxy, workload, ports)).await {
            learned_from = open;
            learned_at = Instant::now();
        } else {
            sleep(PERIOD * PERIODS_AFTER_FAILURE).await;
        }
    }
}

/// Says whether a pod has answered.
async fn learn(proxy: &Proxy, workload: &Workload, ports: usize) -> bool {
    let mut answers = Vec::new();
    for port in 0..ports {
        for path in LEARNED_PATHS {
            let may_ask = proxy.directory.is_shared || proxy.is_poll(path);
            answers.push(!may_ask || workload.learn(Topic::new(port, path)).await);
        }
    }
    if !proxy.directory.is_shared {
        return answers.contains(&true);
    }
    // A page's names would be taken for public while it is not known that the list is private.
    let knows_list = answers.first() == Some(&true);
    let mut names = Vec::new();
    if knows_list && !workload.listings.lock().has_public_names() {
        let page = workload.fetch(&Topic::new(0, "/metrics"), PAGE_LIMIT).await;
        names = page.map(|page| model_names(page.body())).unwrap_or_default();
    }
    workload.listings.lock().on_pages = names;
    knows_list
}
