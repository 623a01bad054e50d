//! How many replicas a workload needs. There is no I/O and no clock, and times are seconds.
//!
//! ```text
//! input ─► estimate ─► size ─► guard ─► decision
//! ```
//!
//! Comments cite the safety rules by their numbers in `docs/failures.md`.
#![forbid(unsafe_code)]

mod decision;
mod estimate;
mod goal;
mod guard;
mod hold;
mod input;
mod size;

pub use crate::decision::{Basis, Decision, Obstacle, Step, Timeliness};
use crate::estimate::Estimator;
pub use crate::goal::{Goal, Measure, Objective};
use crate::guard::Guard;
pub use crate::hold::seconds as hold_seconds;
use crate::input::Look;
pub use crate::input::{
    Gateway, GatewayLoad, Learned, Load, Pace, Pod, Settings, State, TokenTimes, Verdicts, Workload,
};
pub use crate::size::TARGET_TOLERANCE;
use crate::size::{Sizer, Steering};

pub struct Policy {
    settings: Settings,
    estimator: Estimator,
    sizer: Sizer,
    guard: Guard,
    last_look: Option<f64>,
    last_decision: Option<Decision>,
    has_gateway: bool,
}

impl Policy {
    pub fn new(settings: Settings, learned: Learned) -> Self {
        let objective = match settings.goal {
            Goal::Objective(objective) => Some(objective),
            Goal::Target(_) | Goal::InFlight(_) => None,
        };
        Self {
            settings,
            estimator: Estimator::new(objective, learned),
            sizer: Sizer::new(settings.goal, learned.debt),
            guard: Guard::default(),
            last_look: None,
            last_decision: None,
            has_gateway: false,
        }
    }

    /// Only an objective and a gateway go by more than the cold start.
    pub fn learned(&self) -> Learned {
        let learned = self.estimator.learned();
        match self.sizer.debt() {
            Some(debt) => Learned { debt: Some(debt), ..learned },
            None if self.has_gateway && matches!(self.settings.goal, Goal::InFlight(_)) => learned,
            None => Learned { cold_start: learned.cold_start, ..Learned::default() },
        }
    }

    pub fn set_bounds(&mut self, min_replicas: u32, max_replicas: u32) {
        self.settings = Settings { min_replicas, max_replicas, ..self.settings };
    }

    /// Pods of another template have begun to serve, so what was learned may no longer hold (safety
    /// rule 3).
    pub fn doubt_what_was_learned(&mut self) {
        self.estimator.doubt();
        self.last_look = None;
    }

    /// To be called about once a second.
    pub fn decide(&mut self, now: f64, workload: &Workload<'_>) -> Decision {
        let elapsed = self.last_look.replace(now).map(|last| now - last);
        self.has_gateway = workload.gateway.is_some();
        let look = Look::new(elapsed, workload);
        let estimates = self.estimator.look(&look);
        let steering = Steering::after(self.last_decision, &look.census, &estimates);
        let need = self.sizer.need(&look, &estimates, steering);
        let decision = self.guard.decide(&look, &self.settings, need, &estimates);
        self.last_decision = Some(decision);
        decision
    }
}
