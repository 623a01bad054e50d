//! How many replicas a workload needs. There is no I/O and no clock, and times are seconds.
//!
//! ```text
//!          ┌─► traffic ─► capacity ─► late ─┐
//! input ───┤                                ├─► estimates ─► demand ─► hold, guard ─► decision
//!          └─► cold_start, shortage ────────┘
//! ```
//!
//! Comments cite the safety rules by their numbers in `docs/failures.md`.
#![forbid(unsafe_code)]

mod capacity;
mod cold_start;
mod decision;
mod demand;
mod estimates;
mod goal;
mod guard;
mod hold;
mod input;
mod late;
mod lead;
mod shortage;
mod traffic;

use gpuscale_fleet::tuning;

pub use crate::decision::{Basis, Course, Decision, DueBurst, Obstacle, Timeliness};
use crate::demand::Sizer;
pub use crate::demand::{
    Burst, BurstMemory, BurstOutlook, Rhythm, Sight as BurstSight, Size as BurstSize, UsualTraffic,
};
use crate::estimates::Estimator;
pub use crate::goal::{Bounds, Goal, Measure, Objective};
pub use crate::hold::{Hold, seconds as hold_seconds};
pub use crate::input::{Gateway, GatewayPod, Learned, Load, Pace, Pod, Start, Workload};
pub use crate::late::Count;
pub use crate::lead::{Lead, Supply};

pub struct Policy {
    goal: Goal,
    estimator: Estimator,
    sizer: Sizer,
    hold: Hold,
    /// With its time.
    last: Option<(f64, Decision)>,
}

impl Policy {
    pub fn new(goal: Goal, learned: Learned, bursts: BurstMemory) -> Self {
        Self {
            goal,
            estimator: Estimator::new(goal.objective(), learned),
            sizer: Sizer::new(goal, learned.debt, bursts),
            hold: Hold::default(),
            last: None,
        }
    }

    /// Only an objective and a gateway go by more than the cold start.
    pub fn learned(&self, has_gateway: bool) -> Learned {
        let learned = Learned { debt: self.sizer.debt(), ..self.estimator.learned() };
        match self.goal {
            Goal::Objective(_) if has_gateway => learned,
            Goal::Objective(_) => Learned { batch_limit: None, ..learned },
            Goal::InFlight(_) if has_gateway => Learned { batch_limit: None, ..learned },
            _ => {
                let Learned { cold_start, new_node_start, .. } = learned;
                Learned { cold_start, new_node_start, ..Learned::default() }
            }
        }
    }

    /// On a free GPU. `None` until such a start has been watched.
    pub fn cold_start(&self) -> Option<f64> {
        self.estimator.cold_start.on_free_gpu.median()
    }

    pub fn new_node_start(&self) -> Option<f64> {
        self.estimator.cold_start.on_new_node.median()
    }

    /// By what the times on the pods suggest. It stands in until a start has been watched.
    pub fn guess_cold_start(&mut self, apparent: Option<f64>) {
        self.estimator.cold_start.guess(apparent);
    }

    pub fn lead(&self, supply: Supply) -> Lead {
        self.estimator.cold_start.lead(supply, self.sizer.pods_needed())
    }

    pub fn burst_memory(&self) -> BurstMemory {
        self.sizer.burst_memory()
    }

    /// `time` is since the epoch.
    pub fn burst_outlook(&self, time: f64) -> BurstOutlook {
        self.sizer.burst_outlook(time)
    }

    /// Of those that this policy has seen end.
    pub fn latest_burst(&self) -> Option<Burst> {
        self.sizer.latest_burst()
    }

    /// The burst whose pods must be starting by now, or are at work. It also holds during a sleep.
    pub fn order_for_burst(&mut self, time: f64, lead: Lead) -> Option<DueBurst> {
        self.sizer.order_for_burst(time, lead)
    }

    /// Pods of another template have begun to serve, so what was learned may no longer hold (safety
    /// rule 3).
    pub fn doubt_what_was_learned(&mut self) {
        self.estimator.doubt();
        self.sizer.doubt();
    }

    /// To be called about once a second.
    pub fn decide(&mut self, now: f64, workload: &Workload<'_>) -> Decision {
        let elapsed = self.last.map(|(time, _)| now - time).filter(|elapsed| *elapsed > 0.0);
        // The first call after a gap is still one moment, and must not outweigh the rest.
        let seconds = elapsed.map_or(1.0, |elapsed| elapsed.clamp(0.01, tuning().moment));
        let estimates =
            self.estimator.update(workload, seconds, self.sizer.pods_needed(), self.sizer.debt());
        let demand = self.sizer.demand(&estimates, self.last.map(|(_, decision)| decision));
        let burst = self.sizer.order_for_burst(workload.time, workload.lead);
        let decision = guard::decide(&mut self.hold, elapsed, demand, burst, &estimates);
        self.last = Some((now, decision));
        decision
    }
}
