//! Runs those stand-ins as pods on simulated nodes.

pub mod kubelet;
pub mod manifests;
