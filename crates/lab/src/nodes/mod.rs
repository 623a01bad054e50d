//! Runs those stand-ins as pods on simulated nodes.

mod gateway;
pub mod kubelet;
pub mod manifests;
