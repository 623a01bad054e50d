//! Runs a log of requests in the simulated world, under gpuscale's controller and under the usual
//! autoscalers.
//!
//! ```text
//! bytes ─► trace ─► simulation ◄─ search for a baseline's best target
//!                       └─► Run ─► report ─► html
//! ```
#![forbid(unsafe_code)]

pub mod html;
pub mod report;
mod runs;
mod search;
pub mod setup;
pub mod simulation;
pub mod trace;

pub use runs::{RunError, run_all};
pub use search::{PolicyName, Run};
