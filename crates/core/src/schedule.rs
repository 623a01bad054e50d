//! When a node's GPUs are sampled and read, so that the server reads a sample soon after the agent
//! has taken it.
//!
//! Both sides work the ticks out from the node's name and the wall clock. With clocks that differ,
//! a sample waits for up to one period, as it would with no agreement.

use std::time::Duration;

use crate::sample::millis;

/// The ticks of different nodes are this far apart, so that reads go out in batches: one burst
/// would hold up answers, and waking for each read alone would cost more than the read.
const STEP_MS: i64 = 40;
/// How long after a tick the server reads. It covers NVML's calls and a small difference of the
/// clocks.
pub const READ_LAG: Duration = Duration::from_millis(200);

/// The time since the last tick of the node or pod with this name. The ticks of a period are among
/// those of each period that divides it.
pub fn since_tick(name: &str, period: Duration, now: i64) -> Duration {
    let mut digest = flate2::Crc::new();
    digest.update(name.as_bytes());
    let offset = i64::from(digest.sum()) * STEP_MS;
    Duration::from_millis((now - offset).rem_euclid(millis(period).max(1)).unsigned_abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const NOW: i64 = 1_798_200_000_123;

    #[test]
    fn a_slower_reader_still_comes_on_the_agents_tick() {
        for node in ["a", "gpu-17", "ip-127-0-3-7.internal"] {
            let tick = NOW - millis(since_tick(node, SECOND * 5, NOW));
            assert_eq!(
                [0, 999, 1000].map(|later| since_tick(node, SECOND, tick + later).as_millis()),
                [0, 999, 0]
            );
        }
    }

    #[test]
    fn nodes_are_spread_evenly_over_25_batches() {
        let mut batches = [0; 25];
        for node in 0..1250 {
            let since = since_tick(&format!("node-{node}"), SECOND, NOW);
            batches[since.as_millis() as usize / 40] += 1;
        }
        assert!(batches.iter().all(|nodes| (25..=75).contains(nodes)), "{batches:?}");
    }
}
