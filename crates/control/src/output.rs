//! What comes out of a step.

use std::time::Duration;

use gpuscale_api::autoscaler::{ConditionReason, Status};
use gpuscale_policy::{Decision, Step};

#[derive(Debug)]
#[must_use]
#[allow(clippy::large_enum_variant, reason = "it is taken apart at once, and never kept")]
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
    /// Whether gateways have emptied the pods that go. The write then holds only if the costs are
    /// made, so that no other pod goes, and only for `DRAINED_FOR`.
    pub is_drained: bool,
}

impl Rescale {
    pub const REASONS: [&str; 7] =
        ["Load", "FailedPods", "Spare", "MinReplicas", "MaxReplicas", "Sleep", "Wake"];
    /// A gateway that holds a request for 10 s opens the pods again.
    pub const DRAINED_FOR: Duration = Duration::from_secs(3);

    pub(crate) fn new(from: u32, decision: Decision) -> Self {
        Self { from, decision, cost_changes: Vec::new(), is_drained: false }
    }

    pub fn to(&self) -> u32 {
        self.decision.replicas
    }

    /// One of `REASONS`, for a metric's label.
    pub fn reason(&self) -> &'static str {
        let grows = self.to() > self.from;
        match self.decision.step {
            Step::Sleep => "Sleep",
            Step::Wake => "Wake",
            Step::AtMinimum if grows => "MinReplicas",
            Step::AtMaximum { .. } if !grows => "MaxReplicas",
            _ if !grows => "Spare",
            _ if self.decision.failed > 0 => "FailedPods",
            _ => "Load",
        }
    }
}

/// A write to a pod's `pod-deletion-cost`.
#[derive(Clone, Debug, PartialEq)]
pub struct CostChange {
    pub pod: String,
    /// `None` removes it.
    pub cost: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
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
