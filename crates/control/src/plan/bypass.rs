//! Whether requests reach the pods past their gateway. Only their preStop protects those.

use gpuscale_fleet::tuning;

use crate::input::{Now, Snapshot};
use crate::observe::Observed;

/// The two pages are not of one moment. A request that is shorter than this ends within any grace period.
const STEPS_THAT_SHOW_IT: u32 = 3;

#[derive(Default)]
pub struct Bypass {
    steps: u32,
    last_seen: Option<f64>,
}

impl Bypass {
    /// To be asked at each step.
    pub fn is_likely(&mut self, now: Now, target: &Snapshot, pods: &[Observed<'_>]) -> bool {
        let Some(gateway) = target.gateway.as_ref().filter(|gateway| gateway.is_in_path) else {
            return true;
        };
        let has_more =
            |pod: &Observed<'_>| pod.requests() >= gateway.in_flight_at(&pod.object.name) + 1.0;
        self.steps = if pods.iter().any(has_more) { self.steps + 1 } else { 0 };
        if self.steps >= STEPS_THAT_SHOW_IT {
            self.last_seen = Some(now.seconds());
        }
        self.last_seen.is_some_and(|time| now.seconds() - time < tuning().slow_start)
    }
}
