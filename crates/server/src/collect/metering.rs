//! Looks at what the workloads hold, for the counters of GPU-seconds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gpuscale_core::query::View;

use crate::state::State;

const PERIOD: Duration = Duration::from_secs(10);

pub async fn run(state: Arc<State>) {
    state.readiness.wait_until_ready().await;
    let mut last_look = Instant::now();
    loop {
        tokio::time::sleep(PERIOD).await;
        let mut found = Vec::new();
        let look = |view: View<'_>, namespace: &str| {
            // The pods may have gone long since.
            if !view.cluster.is_stale(view.now) {
                let usage = view.usage(namespace).into_iter();
                found.extend(usage.map(|(workload, usage)| ((namespace.into(), workload), usage)));
            }
        };
        state.view_each(None, look).await;
        let now = Instant::now();
        state.meter.add(found, now - last_look, now);
        last_look = now;
    }
}
