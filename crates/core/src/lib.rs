//! What gpuscale knows about GPU metrics, with no I/O and no clock.
//!
//! ```text
//! bytes ─► parse ─► store ─► query ─► a value, or an Absence
//!                     ▲        ▲
//!                     └─cluster┘
//! ```
//!
//! Each folder imports only those before it: `catalog`, `parse`, `cluster`, `store`, `query`.
//! Times are milliseconds since the epoch. Comments cite the value rules by their numbers in
//! `docs/metrics.md`.
#![forbid(unsafe_code)]

pub mod catalog;
pub mod cluster;
pub mod parse;
pub mod query;
pub mod store;

pub mod sample;
pub mod schedule;
pub mod selector;
pub mod text;
