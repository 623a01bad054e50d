//! What comes out of a step.

use gpuscale_api::autoscaler::{ConditionReason, Status};
use gpuscale_policy::Decision;

#[derive(Debug)]
#[must_use]
pub enum Output {
    Report(Report),
    /// Status and Events must not claim a write that failed, so they wait for its outcome: see
    /// `Controller::rescaled`.
    Rescale(Rescale),
}

/// A write to the target's `/scale`. It holds only while the replicas are still `from`.
#[derive(Clone, Debug, PartialEq)]
pub struct Rescale {
    pub from: u32,
    pub decision: Decision,
    /// To be made first, as far as they can be.
    pub cost_changes: Vec<CostChange>,
}

impl Rescale {
    pub fn to(&self) -> u32 {
        self.decision.replicas
    }
}

/// A write to a pod's `pod-deletion-cost`.
#[derive(Clone, Debug, PartialEq)]
pub struct CostChange {
    pub pod: String,
    /// `None` removes it.
    pub cost: Option<i32>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Report {
    /// `None` unless it is worth writing now.
    pub status: Option<Status>,
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Scaled {
        note: String,
    },
    /// A condition is False for a new reason.
    Trouble {
        reason: ConditionReason,
        note: String,
    },
}
