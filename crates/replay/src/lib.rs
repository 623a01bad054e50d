//! Runs a log of requests against a simulated Deployment, under gpuscale's policy and under the
//! usual autoscalers.
//!
//! ```text
//! bytes ─► trace ─► simulator ◄─ policies ◄─ search for a baseline's best target
//!   gateway, engine ◄───┴─► Run ─► report
//! ```
#![forbid(unsafe_code)]

pub mod engine;
pub mod gateway;
pub mod hpa;
pub mod html;
mod knative;
pub mod ours;
pub mod report;
mod search;
pub mod setup;
pub mod simulator;
pub mod trace;

pub use search::{PolicyName, Run};
