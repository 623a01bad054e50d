//! What the pods' figures say about the traffic, and about what one pod can do.
//!
//! ```text
//! pods ─► spread, interval, spike, pod_pace ─► pod_record ─► traffic ─► held ─┬─► engine ─► late
//!   │                                                                         ├─► routing
//!   └─► cold_start, disturbance                                               └─► arrival_rate ─► forecast
//! ```

mod arrival_rate;
mod average;
mod cold_start;
mod disturbance;
mod engine;
mod forecast;
mod held;
mod interval;
mod late;
mod pod_pace;
mod pod_record;
mod routing;
mod spike;
mod spread;
mod traffic;

pub use self::average::Average;
use self::cold_start::ColdStart;
use self::disturbance::Disturbance;
pub use self::engine::AtCapacity;
use self::engine::Engine;
pub use self::forecast::{Forecast, Outlook};
pub use self::held::Held;
use self::held::HeldWatch;
use self::late::Lateness;
pub use self::pod_record::PodRecord;
use self::routing::Routing;
pub use self::traffic::{Flow, Traffic};
use crate::decision::Timeliness;
use crate::goal::Objective;
use crate::input::{Learned, Look};

pub struct Estimator {
    objective: Option<Objective>,
    cold_start: ColdStart,
    traffic: Traffic,
    held: HeldWatch,
    engine: Engine,
    routing: Routing,
    lateness: Option<Lateness>,
    disturbance: Disturbance,
}

/// What is believed at one look.
pub struct Estimates<'a> {
    pub cold_start: f64,
    pub traffic: &'a Traffic,
    /// With what a gateway holds.
    pub flow: Flow,
    pub held: &'a Held,
    pub at_capacity: AtCapacity,
    /// The most requests that any pod runs now.
    pub highest_running: f64,
    /// See `Routing::blind_unevenness`.
    pub blind_unevenness: f64,
    pub timeliness: Timeliness,
    /// Whether every pod has a lasting queue, and no fault is the cause. Clients that give up then
    /// go unseen, so more may arrive than is counted.
    pub is_saturated: bool,
    /// Whether pods have lately been lost or replaced.
    pub is_disturbed: bool,
}

impl Estimator {
    pub fn new(objective: Option<Objective>, learned: Learned) -> Self {
        Self {
            objective,
            cold_start: ColdStart::new(learned.cold_start),
            traffic: Traffic::default(),
            held: HeldWatch::default(),
            engine: Engine::new(objective.and_then(|it| it.time_per_token), &learned),
            routing: Routing::default(),
            lateness: objective.map(Lateness::new),
            disturbance: Disturbance::default(),
        }
    }

    pub fn learned(&self) -> Learned {
        Learned { cold_start: self.cold_start.learned(), ..self.engine.learned() }
    }

    /// Keeps its figures only until the pods show others.
    pub fn doubt(&mut self) {
        self.cold_start.doubt();
        self.engine.doubt();
        self.lateness = self.objective.map(Lateness::new);
    }

    pub fn look(&mut self, look: &Look<'_>) -> Estimates<'_> {
        let seconds = look.seconds();
        self.cold_start.learn(look);
        let cold_start = self.cold_start.seconds();
        let mut flow = self.traffic.look(look, self.objective.as_ref());
        let held = self.held.look(look, &mut flow);
        let pods: Vec<&PodRecord> = self.traffic.pods().collect();
        self.engine.learn(&pods, &flow, held, seconds);
        let timeliness =
            self.lateness.as_mut().map(|it| it.look(&pods, &self.engine, held, seconds));

        let has_lasting_queue = held.is_lasting() || pods.iter().any(|pod| pod.has_lasting_queue());
        let is_disturbed = self.disturbance.look(look, cold_start, has_lasting_queue);
        // A fault's queues say little of the router.
        if !is_disturbed || self.routing.is_unknown() {
            let intervals = Vec::from_iter(pods.iter().filter_map(|pod| pod.new_interval.as_ref()));
            self.routing.learn(&intervals, seconds);
        }
        Estimates {
            cold_start,
            traffic: &self.traffic,
            flow,
            held,
            at_capacity: self.engine.at_capacity(&pods, &flow),
            highest_running: self.engine.highest_now(),
            blind_unevenness: self.routing.blind_unevenness(),
            timeliness: timeliness.unwrap_or_default(),
            is_saturated: !is_disturbed
                && held.requests == 0.0
                && pods.iter().all(|pod| pod.has_lasting_queue()),
            is_disturbed,
        }
    }
}
