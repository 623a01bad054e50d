//! Whether answers are worth compressing.
//!
//! gzip makes them a seventh of their size, and takes Prometheus eight times as long. On a fast link
//! a report takes a third less time without it.

use std::cell::Cell;
use std::time::Duration;

/// In bytes a second. Prometheus compresses at about this speed.
const SPEED_OF_GZIP: f64 = 20e6;
/// A link may be this many seconds behind that, as when it is just getting up to speed.
const SLACK: f64 = 1.0;

#[derive(Default)]
pub struct Link {
    /// The seconds that compressing would have saved so far.
    lost: Cell<f64>,
}

impl Link {
    /// Of an answer that was not compressed.
    pub fn note(&self, bytes: usize, took: Duration) {
        self.lost.update(|lost| lost + took.as_secs_f64() - bytes as f64 / SPEED_OF_GZIP);
    }

    pub fn encoding(&self) -> &'static str {
        if self.lost.get() > SLACK { "gzip" } else { "identity" }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_slow_link_gets_compressed_answers() {
        for (millis, encoding) in [(50, "identity"), (5000, "gzip")] {
            let link = Link::default();
            link.note(10 << 20, Duration::from_millis(millis));
            assert_eq!(link.encoding(), encoding);
        }
    }
}
