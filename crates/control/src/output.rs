//! What comes out of a step.

use std::time::Duration;

use gpuscale_api::autoscaler::{ConditionReason, Status};
use gpuscale_policy::{Basis, Course, Decision};

#[derive(Debug)]
#[must_use]
#[allow(clippy::large_enum_variant, reason = "it is taken apart at once, and never kept")]
pub enum Output {
    Update(Update),
    /// Status and Events must not claim a write that failed, so they wait for its outcome: see
    /// `Controller::rescaled`.
    Rescale(Rescale),
}

/// A write to the target's `/scale`. It holds only while the replicas are still `from`.
#[derive(Clone, Debug, PartialEq)]
pub struct Rescale {
    pub from: u32,
    pub decision: Decision,
    /// To be deleted just before, with a short grace period. A kubelet does not shorten a preStop that
    /// has begun.
    pub empty_pods: Vec<EmptyPod>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EmptyPod {
    pub name: String,
    /// Its resourceVersion, so that no later pod of that name is meant.
    pub version: u64,
}

impl Rescale {
    pub const REASONS: [&str; 12] = [
        "Load",
        "Schedule",
        "Burst",
        "Batch",
        "FailedPods",
        "Spare",
        "MinReplicas",
        "MaxReplicas",
        "Sleep",
        "Wake",
        "Replace",
        "GivenUp",
    ];
    /// A removal rests on pages that are at most this old, and is made within as long again or not at
    /// all. A gateway pod relies on that before it opens the pods by itself.
    pub const VALID_FOR: Duration = Duration::from_secs(3);

    pub fn to(&self) -> u32 {
        self.decision.replicas
    }

    /// One of `REASONS`, for a metric's label.
    pub fn reason(&self) -> &'static str {
        let grows = self.to() > self.from;
        match self.decision.course {
            Course::Sleep => "Sleep",
            Course::Wake => "Wake",
            Course::GivenUp => "GivenUp",
            Course::Surge | Course::EndOfSurge => "Replace",
            Course::Scheduled if grows => "Schedule",
            Course::ForBurst(_) => "Burst",
            Course::AtMinimum if grows => "MinReplicas",
            Course::AtMaximum { .. } if !grows => "MaxReplicas",
            _ if !grows => "Spare",
            _ if matches!(self.decision.basis, Basis::Strays { .. }) => "Burst",
            _ if matches!(self.decision.basis, Basis::Batch { .. }) => "Batch",
            _ if self.decision.lost > 0 => "FailedPods",
            _ => "Load",
        }
    }
}

/// A write to a pod's `pod-deletion-cost`.
#[derive(Clone, Debug, PartialEq)]
pub struct CostChange {
    pub pod: String,
    /// It holds only for this resourceVersion, so that it replaces no cost that it has not seen.
    pub version: u64,
    /// `None` removes it.
    pub cost: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Update {
    /// `None` unless it is worth writing now.
    pub status: Option<Status>,
    pub events: Vec<Event>,
    pub cost_changes: Vec<CostChange>,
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
