//! Made-up traffic. It has a source of chance of its own, so it is the same whatever else happens.

use fastrand::Rng;

use crate::engine::Size;
use crate::time::SECOND;
use crate::world::World;

/// Poisson arrivals.
pub struct Clients {
    random: Rng,
    /// Whether lengths are exponential. Otherwise they are from half to one and a half times the mean.
    has_long_tail: bool,
    /// What is left of the gap to the next request, in mean gaps.
    gap: f64,
}

impl Clients {
    pub fn new(seed: u64, has_long_tail: bool) -> Self {
        Self { random: Rng::with_seed(seed), has_long_tail, gap: 0.0 }
    }

    /// Until the next tick. `size` gives that of a request which is so many times the mean.
    pub fn send(&mut self, world: &mut World, each_second: f64, size: impl Fn(f64) -> Size) {
        let tick = world.timing.tick as f64;
        let expected = each_second * tick / SECOND as f64;
        while self.gap < expected {
            let time = world.now + (tick * self.gap / expected) as u64;
            self.gap += self.exponential();
            let length =
                if self.has_long_tail { self.exponential() } else { 0.5 + self.random.f64() };
            world.send(time, size(length));
        }
        self.gap -= expected;
    }

    fn exponential(&mut self) -> f64 {
        -(1.0 - self.random.f64()).ln()
    }
}
