//! The recent readings of all sources, and each pod's value from them. Asking changes nothing.
//!
//! ```text
//! Page ─► sources ─► source ─┬─► devices ─► history ─► attribution ─► aggregate ─► gpu_value
//!                            └────────────► history ─────────────────────────────► engine_value ─┐
//! GatewayPage ─► gateway_source ─► gateways ◄────────────────────────────────────────────────────┘
//! ```

mod aggregate;
mod attribution;
mod devices;
mod engine_value;
mod gateway_source;
mod gateways;
mod gpu_value;
mod history;
mod progress;
mod scope;
mod source;
mod sources;
mod throughput;
mod windows;

pub(crate) use self::aggregate::{Aggregate, DeviceValue};
pub use self::engine_value::Queue;
pub use self::gateway_source::Heard;
pub use self::history::{LONGEST_WINDOW, TIMESTAMP_LIMIT};
pub use self::scope::Scope;
pub use self::sources::{SourceHealth, Store};
pub(crate) use self::throughput::Throughput;
pub use self::windows::SeriesKey;
use crate::catalog::{Absence, Origin};
use crate::cluster::{Cluster, Pod};
use crate::sample::Sample;

impl Store {
    pub fn pod_value(
        &self,
        cluster: &Cluster,
        pod: &Pod,
        scope: &Scope,
    ) -> Result<Sample, Absence> {
        match scope.metric.origin() {
            Origin::Gpu => self.gpu_value(cluster, pod, scope),
            Origin::Engine => match cluster.namespace(&pod.namespace).gateway_before(pod) {
                Some(gateway) => self.value_behind(cluster, &gateway, pod, scope),
                None => self.engine_value(pod, scope),
            },
        }
    }
}
