//! Whether requests go to the emptiest pod or to any, which needs more room.

use gpuscale_fleet::rates::Average;
use gpuscale_fleet::{Tuning, tuning};

use super::record::PodRecord;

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
        let Tuning { mindful_routing: mindful, blind_routing: blind, .. } = tuning();
        let blindness = (chosen / (offered + 1e-9) - mindful) / (blind - mindful);
        blindness.clamp(0.0, 1.0) * self.unevenness.get().unwrap_or(0.0).min(1.0)
    }

    /// Sets where the requests went against how full each pod was before they came. A long
    /// queue says little of the router, and no moment counts for more because its pods differ much.
    pub fn learn(&mut self, pods: &[&PodRecord], seconds: f64) {
        let usual = pods.iter().filter(|pod| !pod.has_lasting_queue());
        let intervals = Vec::from_iter(usual.filter_map(|pod| pod.usual_interval()));
        let fullness = || intervals.iter().map(|interval| interval.before.in_flight());
        let pods = intervals.len() as f64;
        let in_flight: f64 = fullness().sum();
        if intervals.len() < 2 || in_flight <= 0.0 {
            return;
        }
        let mean = in_flight / pods;
        let emptiest = fullness().fold(f64::MAX, f64::min);
        let arrived: f64 = intervals.iter().map(|it| it.arrived()).sum();

        let spread = 1.0 + (mean - emptiest) / mean.sqrt();
        let met: f64 = intervals.iter().map(|it| it.arrived() * it.before.in_flight()).sum();
        self.chosen.add((met - arrived * emptiest) / spread, seconds, tuning().long_memory);
        self.offered.add(arrived * (mean - emptiest) / spread, seconds, tuning().long_memory);

        let squares: f64 = fullness().map(|requests| requests * requests).sum();
        let variance = (squares - in_flight * mean) / (pods - 1.0);
        self.unevenness.add((variance / mean).min(tuning().enough), seconds, tuning().long_memory);
    }
}
