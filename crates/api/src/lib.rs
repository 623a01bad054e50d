//! What gpuscale's parts say to each other through the API server.
#![forbid(unsafe_code)]

#[cfg(feature = "autoscaler")]
pub mod autoscaler;
pub mod gateway;
pub mod group;
pub mod metrics;
#[cfg(feature = "autoscaler")]
pub mod quantity;
pub mod reason;

/// Who `managedFields` names for every write to `/scale`, by the controller or by a gateway.
pub const FIELD_MANAGER: &str = "gpuscale";
