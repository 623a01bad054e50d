//! What `doctor`, `top`, `expose`, `autoscale` and `migrate` work out. The first four need only a kubeconfig and ordinary
//! rights.
#![forbid(unsafe_code)]

mod alias;
pub mod autoscale;
mod autoscaler;
mod cluster;
pub mod doctor;
mod engines;
pub mod expose;
mod keda;
pub mod migrate;
mod pod_template;
pub mod top;

pub use cluster::{Cluster, Failure};
