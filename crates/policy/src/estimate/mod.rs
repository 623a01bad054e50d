//! What the pods' figures say about the traffic, and about what one pod can do.
//!
//! ```text
//! pods ─► interval, spike ─► pod_record ─► traffic ─┬─► capacity, request_length, routing, lateness
//!   │                                               └─► arrival_rate ─► forecast
//!   └─► cold_start, disturbance
//! ```

mod arrival_rate;
mod average;
mod capacity;
mod cold_start;
mod disturbance;
mod forecast;
mod interval;
mod lateness;
mod pod_record;
mod request_length;
mod routing;
mod spike;
mod traffic;

pub use self::average::Average;
use self::cold_start::ColdStart;
use self::disturbance::Disturbance;
pub use self::forecast::{Forecast, Outlook};
pub use self::pod_record::PodRecord;
pub use self::traffic::{Flow, Traffic};
use crate::input::{Learned, Look};

pub struct Estimator {
    cold_start: ColdStart,
    traffic: Traffic,
    disturbance: Disturbance,
}

/// What is believed at one look.
pub struct Estimates<'a> {
    pub cold_start: f64,
    pub traffic: &'a Traffic,
    pub flow: Flow,
    /// Whether pods have lately been lost or replaced.
    pub is_disturbed: bool,
}

impl Estimator {
    pub fn new(allowed_wait: f64, learned: Learned) -> Self {
        Self {
            cold_start: ColdStart::new(learned.cold_start),
            traffic: Traffic::new(allowed_wait, learned),
            disturbance: Disturbance::default(),
        }
    }

    pub fn learned(&self) -> Learned {
        Learned {
            cold_start: self.cold_start.learned(),
            capacity: self.traffic.capacity.learned(),
            most_running: self.traffic.capacity.most_running(),
            request_seconds: self.traffic.request_length.seconds(),
            debt: None,
        }
    }

    /// Keeps its figures only until the pods show others.
    pub fn doubt(&mut self) {
        self.cold_start.doubt();
        self.traffic.capacity.doubt();
        self.traffic.request_length.doubt();
    }

    pub fn look(&mut self, look: &Look<'_>) -> Estimates<'_> {
        self.cold_start.learn(look);
        let cold_start = self.cold_start.seconds();
        let flow = self.traffic.look(look);
        let has_lasting_queue = self.traffic.pods().any(PodRecord::has_lasting_queue);
        let is_disturbed = self.disturbance.look(look, cold_start, has_lasting_queue);
        if !is_disturbed || self.traffic.routing.is_unknown() {
            self.traffic.learn_routing(look.seconds());
        }
        Estimates { cold_start, traffic: &self.traffic, flow, is_disturbed }
    }
}

/// A figure that was stored in a status may have been edited to anything.
fn plausible(stored: Option<f64>) -> Option<f64> {
    stored.filter(|figure| (1e-3..1e6).contains(figure))
}
