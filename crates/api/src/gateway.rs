//! How a gateway's pods are known.

/// Its value is the name of the GpuAutoscaler, in the pod's own namespace.
pub const LABEL: &str = "gpuscale.dev/gateway";
/// The port with its page and its health checks, on which the pods also reach each other.
pub const PORT_NAME: &str = "gpuscale";
pub const USUAL_PORT: u16 = 9410;
