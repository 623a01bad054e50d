//! The GpuAutoscaler controller as one pure step. There is no I/O and no clock, so the server,
//! `replay` and the tests run this same code.
//!
//! ```text
//! View ─► snapshot ─┐
//!                   ├─► step ─► observer ─► policy ─► conditions, objective, deletion_cost, gateway ─► Output
//! GpuAutoscaler ────┘
//! ```
//!
//! Only taking the snapshot needs the store, so no lock is held while the policy runs.
#![forbid(unsafe_code)]

pub mod autoscaler;
mod conditions;
mod deletion_cost;
mod gateway;
mod input;
mod objective;
mod observer;
mod output;
mod snapshot;
mod status;
mod step;

pub use crate::input::{
    GatewayPod, GatewaySnapshot, Input, Measurement, Now, Outcome, PodSnapshot, Scale, Snapshot,
};
pub use crate::output::{CostChange, Event, Output, Report, Rescale};
pub use crate::snapshot::pages_needed;
pub use crate::step::{Controller, Options};
