//! The GpuAutoscaler resource. The chart's CRD is generated from these types, and every release
//! must read what an earlier one stored.

mod spec;
mod status;
mod vocabulary;

pub use self::spec::{GpuAutoscaler, Mode, Objective, Spec, Target, TargetRef};
pub use self::status::{
    Attainment, Condition, ConditionKind, ConditionReason, ConditionStatus, LastDecision,
    LearnedFigures, LearnedFrom, Phase, Plan, PlanReason, Scaling, StartPhases, Starts, Status,
};
