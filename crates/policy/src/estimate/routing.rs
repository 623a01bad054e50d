//! Whether requests go to the emptiest pod or to any, which needs more room.

use super::average::Average;
use super::interval::Interval;

const MEMORY: f64 = 1800.0;
const SHORTEST_STUDY: f64 = 60.0;
/// Where `chosen` is up to this part of `offered`, the router minds the pods' load. From the second
/// part on it does not.
const MINDFUL: f64 = 0.6;
const BLIND: f64 = 0.9;

#[derive(Default)]
pub struct Routing {
    /// How much fuller than the emptiest pod the pods were that got requests.
    chosen: Average,
    /// The same, had each request gone to any pod.
    offered: Average,
    /// The variance of the pods' requests in flight, over their mean.
    unevenness: Average,
}

impl Routing {
    /// How unevenly the pods are loaded, if requests go to them without regard to that: 1 for a
    /// plain Service, and 0 for a router that picks the emptiest pod.
    pub fn blind_unevenness(&self) -> f64 {
        let (Some(chosen), Some(offered)) = (self.chosen.get(), self.offered.get()) else {
            return 0.0;
        };
        let blindness = (chosen / (offered + 1e-9) - MINDFUL) / (BLIND - MINDFUL);
        blindness.clamp(0.0, 1.0) * self.unevenness.get().unwrap_or(0.0).min(1.0)
    }

    pub fn is_unknown(&self) -> bool {
        self.offered.weight() < SHORTEST_STUDY
    }

    /// Sets where the requests went against how full each pod was before they came.
    pub fn learn(&mut self, intervals: &[&Interval], seconds: f64) {
        let fullness = || intervals.iter().map(|interval| interval.before.in_flight());
        let pods = intervals.len() as f64;
        let in_flight: f64 = fullness().sum();
        if intervals.len() < 2 || in_flight <= 0.0 {
            return;
        }
        let mean = in_flight / pods;
        let emptiest = fullness().fold(f64::MAX, f64::min);
        let arrived: f64 = intervals.iter().map(|it| it.arrived()).sum();

        let met: f64 = intervals.iter().map(|it| it.arrived() * it.before.in_flight()).sum();
        self.chosen.add(met - arrived * emptiest, seconds, MEMORY);
        self.offered.add(arrived * (mean - emptiest), seconds, MEMORY);

        let squares: f64 = fullness().map(|requests| requests * requests).sum();
        let variance = (squares - in_flight * mean) / (pods - 1.0);
        self.unevenness.add(variance / mean, seconds, MEMORY);
    }
}
