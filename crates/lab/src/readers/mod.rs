//! The real programs that read the sources: the server, and Prometheus.

pub mod chat;
pub mod client;
pub mod engines;
pub mod prometheus;
pub mod server;
