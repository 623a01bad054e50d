//! What `doctor`, `top`, `expose` and `migrate` work out. The first three need only a kubeconfig and ordinary
//! rights.
#![forbid(unsafe_code)]

mod alias;
mod autoscaler;
mod cluster;
pub mod doctor;
pub mod expose;
mod keda;
pub mod migrate;
mod pod_template;
pub mod top;

pub use cluster::{Cluster, Failure};
