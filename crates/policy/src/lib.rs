//! How many replicas a workload needs. There is no I/O and no clock, and times are seconds.
//!
//! ```text
//! input ─► estimate ─► size ─► guard ─► decision
//! ```
#![forbid(unsafe_code)]

mod decision;
mod estimate;
mod guard;
mod input;
mod size;

pub use crate::decision::{Basis, Decision, Step};
use crate::estimate::ColdStart;
use crate::guard::Guard;
use crate::input::{Census, Look};
pub use crate::input::{Goal, Learned, Load, Pod, Settings, State};
pub use crate::size::TARGET_TOLERANCE;
use crate::size::{Sizer, Steering};

pub struct Policy {
    cold_start: ColdStart,
    sizer: Sizer,
    guard: Guard,
    last_look: Option<f64>,
    last_decision: Option<Decision>,
}

impl Policy {
    pub fn new(settings: Settings, learned: Learned) -> Self {
        Self {
            cold_start: ColdStart::new(learned.cold_start),
            sizer: Sizer::new(settings.goal, learned),
            guard: Guard::new(settings),
            last_look: None,
            last_decision: None,
        }
    }

    pub fn learned(&self) -> Learned {
        Learned { cold_start: self.cold_start.learned(), ..self.sizer.learned() }
    }

    /// To be called about once a second, with the pods in order of their ids. `replicas` is the
    /// count now asked for.
    pub fn decide(&mut self, now: f64, replicas: u32, pods: &[Pod<'_>]) -> Decision {
        let elapsed = self.last_look.replace(now).map(|last| now - last);
        let look = Look { now, elapsed, replicas, pods, census: Census::of(pods) };

        self.cold_start.learn(&look);
        let cold_start = self.cold_start.seconds();

        let steering = Steering::after(self.last_decision, &look.census);
        let need = self.sizer.need(&look, cold_start, steering);

        let decision = self.guard.decide(&look, need, cold_start);
        self.last_decision = Some(decision);
        decision
    }
}
