//! The real programs that read the sources: the server, and Prometheus.

pub mod client;
pub mod prometheus;
pub mod server;
