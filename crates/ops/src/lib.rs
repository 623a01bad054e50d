//! What `doctor`, `top` and `migrate` work out. The first two need only a kubeconfig and ordinary
//! rights.
#![forbid(unsafe_code)]

mod autoscaler;
mod cluster;
pub mod doctor;
pub mod migrate;

pub mod top;

pub use cluster::{Cluster, Failure};
