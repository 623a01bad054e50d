//! The real programs that read the sources: the server, and Prometheus.

pub mod prometheus;
pub mod server;
