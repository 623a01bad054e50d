//! One beat for the timers of all workloads, so that a gateway with hundreds wakes once for them all.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

static FIRST_BEAT: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Sleeps for at most `period`.
pub async fn next_beat(period: Duration) {
    let beats = FIRST_BEAT.elapsed().div_duration_f64(period).floor() + 1.0;
    sleep_until(*FIRST_BEAT + period.mul_f64(beats)).await;
}
