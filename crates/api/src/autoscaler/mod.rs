//! The GpuAutoscaler resource. The chart's CRD is generated from these types, and every release
//! must read what an earlier one stored.

mod bursts;
mod schedule;
mod spec;
mod status;
mod vocabulary;

pub use self::bursts::{Bursts, Rhythm, Stray, UsualTraffic};
pub use self::schedule::Schedule;
pub use self::spec::{GpuAutoscaler, Mode, Objective, SharedGateway, Spec, Target, TargetRef};
pub use self::status::{
    Attainment, Condition, ConditionKind, ConditionReason, ConditionStatus, LastDecision,
    LearnedFigures, LearnedFrom, Phase, Plan, PlanReason, Scaling, StartPhases, Starts, Status,
};
