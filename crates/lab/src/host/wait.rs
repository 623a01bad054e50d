//! Waiting for conditions, never for a fixed time.

use std::time::{Duration, Instant};

use anyhow::Context;

/// Generous, because a busy machine is slow and only a failure waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// Tries again until `attempt` succeeds. On giving up, its last error says how far things had come.
pub async fn until<T>(
    what: &str,
    mut attempt: impl AsyncFnMut() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Err(_) if began.elapsed() < PATIENCE => {
                tokio::time::sleep(Duration::from_millis(200)).await
            }
            outcome => return outcome.with_context(|| format!("gave up waiting for {what}")),
        }
    }
}
