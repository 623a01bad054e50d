//! What the GPUs cost, what was wasted and what would be saved, from a Prometheus' history.
//!
//! ```text
//! history ─► usage ─► saving ─► report ─► output
//! ```
//!
//! Each imports only those before it, `prices` and `settings`. Times are milliseconds since the epoch.
#![forbid(unsafe_code)]

pub mod history;
pub mod output;
pub mod prices;
pub mod report;
pub mod saving;
pub mod settings;
pub mod usage;
