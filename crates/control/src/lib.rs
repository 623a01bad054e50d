//! The GpuAutoscaler controller as one pure step. There is no I/O and no clock, so the server,
//! `replay` and the tests run this same code.
//!
//! ```text
//! View ─► snapshot ────────────────┐
//!                                  ├─► step: bounds ─► observe ─► policy ─► plan ─► conditions, objective ─► status
//! GpuAutoscaler ─► spec, stored ───┘
//! ```
//!
//! `rank` orders the pods to remove, for a plan and for HPAs. `exchange` passes GPUs between the
//! GpuAutoscalers of a namespace.
//!
//! Only taking the snapshot needs the store, so no lock is held while the policy runs.
#![forbid(unsafe_code)]

mod bounds;
mod bursts;
mod conditions;
mod exchange;
mod input;
mod objective;
mod observe;
mod output;
mod plan;
mod rank;
mod schedule;
mod snapshot;
mod spec;
mod starts;
mod status;
mod step;
mod stored;

pub use crate::bounds::check_schedule;
pub use crate::exchange::{Exchange, Gift, Stake, Trade};
pub use crate::input::{Input, Now, Outcome, Scale, Snapshot};
pub use crate::output::{CostChange, EmptyPod, Event, Output, Rescale, Update};
pub use crate::rank::{HpaRanker, HpaTarget};
pub use crate::snapshot::pages_needed;
pub use crate::spec::reduce;
pub use crate::step::{Controller, Options};
