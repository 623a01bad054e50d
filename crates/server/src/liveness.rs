//! Whether collection goes on. A server that has stopped reading would otherwise look healthy.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Well over the longest read interval. A read that fails counts, since that is the source's fault.
const STALL_LIMIT: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Liveness(Mutex<Readers>);

#[derive(Default)]
struct Readers {
    count: usize,
    /// When a read last ended, or the first of the present readers began.
    last_sign: Option<Instant>,
}

/// Held by a reader for as long as it should be reading.
pub struct Pulse<'a>(&'a Liveness);

impl Liveness {
    pub fn pulse(&self) -> Pulse<'_> {
        let mut readers = self.0.lock();
        if readers.count == 0 {
            readers.last_sign = Some(Instant::now());
        }
        readers.count += 1;
        Pulse(self)
    }

    pub fn has_stalled(&self, now: Instant) -> bool {
        let readers = self.0.lock();
        readers.count > 0 && readers.last_sign.is_some_and(|sign| now > sign + STALL_LIMIT)
    }
}

impl Pulse<'_> {
    pub fn read_ended(&self, now: Instant) {
        self.0.0.lock().last_sign = Some(now);
    }
}

impl Drop for Pulse<'_> {
    fn drop(&mut self) {
        self.0.0.lock().count -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_stalled_only_while_there_are_readers_and_none_ends_a_read() {
        let liveness = Liveness::default();
        let later = Instant::now() + STALL_LIMIT * 10;
        assert!(!liveness.has_stalled(later));
        let pulse = liveness.pulse();
        assert!(liveness.has_stalled(later));
        pulse.read_ended(later);
        assert!(!liveness.has_stalled(later + STALL_LIMIT));
        drop(pulse);
        assert!(!liveness.has_stalled(later + STALL_LIMIT * 2));
    }
}
