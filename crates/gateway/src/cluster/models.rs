//! Asks the pods what they serve, for the callers that come only once the workload sleeps.

use std::time::Duration;

use gpuscale_api::autoscaler::Status;
use gpuscale_core::parse::Models;
use tokio::time::sleep;

use crate::listings::{LEARNED_PATHS, Topic};
use crate::proxy::Proxy;
use crate::request::PodName;

const PERIOD: Duration = Duration::from_secs(1);
/// So many periods pass between two tries at pods that give no answer.
const PERIODS_AFTER_FAILURE: u32 = 5;

pub fn stored_in(status: &Status) -> Option<Models> {
    match status.models_are_private {
        Some(true) => Some(Models::Private),
        _ => status.models.clone().map(Models::Public),
    }
}

/// Whenever the pods change, which they do just before a sleep too.
pub async fn keep_learning(proxy: &Proxy, ports: usize) {
    let mut learned_from: Vec<PodName> = Vec::new();
    loop {
        sleep(PERIOD).await;
        let open = proxy.board.view(|pool| Vec::from_iter(pool.open_pods().cloned()));
        if open == learned_from {
            continue;
        }
        let mut is_answered = open.is_empty();
        for port in 0..ports {
            for path in LEARNED_PATHS {
                is_answered |= proxy.passive.learn(Topic::new(port, path)).await;
            }
        }
        if is_answered {
            learned_from = open;
        } else {
            sleep(PERIOD * PERIODS_AFTER_FAILURE).await;
        }
    }
}
