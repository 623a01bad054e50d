//! How a gateway's pods are known.

/// Its value is the name of the GpuAutoscaler, in the pod's own namespace.
pub const LABEL: &str = "gpuscale.dev/gateway";
/// In its place on a shared gateway's pods. Its value is what `spec.gateway.name` says.
pub const SHARED_LABEL: &str = "gpuscale.dev/shared-gateway";
/// The port with its page and its health checks, on which the pods also reach each other.
pub const PORT_NAME: &str = "gpuscale";
pub const USUAL_PORT: u16 = 9410;
/// The page without the series that are only for people, which are most of it.
pub const SERVERS_PATH: &str = "/metrics?brief";
