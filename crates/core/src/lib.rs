//! What gpuscale knows about GPU metrics, with no I/O and no clock.
//!
//! ```text
//! bytes ─► text ─► exposition ─► page ─► source ─► store ─► query ─► a value, or an Absence
//!                                  └─► report                 ▲
//!                                                          cluster
//! ```
//!
//! Comments cite the value rules by their numbers in `docs/metrics.md`.
#![forbid(unsafe_code)]

pub mod absence;
pub mod beat;
mod choice;
pub mod cluster;
pub mod engine;
pub mod exposition;
pub mod field;
mod identity;
pub mod locator;
pub mod metric;
pub mod overview;
pub mod page;
pub mod pod;
pub mod query;
pub mod queue;
pub mod report;
pub mod selector;
pub mod skim;
pub mod source;
pub mod store;
pub mod tally;
pub mod text;
mod track;
pub mod warning;
