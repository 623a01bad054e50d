//! What gpuscale's parts say to each other through the API server.
//!
//! All of it is released surface. A server and a command of different releases read each other's
//! objects, so fields are only ever added, and a word that this release does not know is kept.
#![forbid(unsafe_code)]

#[cfg(feature = "autoscaler")]
pub mod autoscaler;
pub mod gateway;
pub mod group;
pub mod metrics;
#[cfg(feature = "autoscaler")]
pub mod quantity;
pub mod reason;
mod vocabulary;

/// Who `managedFields` names for every write to `/scale`, by the controller or by a gateway.
pub const FIELD_MANAGER: &str = "gpuscale";
