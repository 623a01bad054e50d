//! The recent readings of all sources, and each pod's value from them. Asking changes nothing.
//!
//! ```text
//! Page ─► sources ─► source ─┬─► devices ─► history ─► attribution ─► aggregate ─► gpu_value ─┐
//!                            ├─► history, counted ─► engine_value ─► gateways ────────────────┼─► pod_value
//!                            └─► counted ─────────────────────────────────────────────────────┘
//! GatewayPage ─► gateway_source ─► gateways
//! ```

mod aggregate;
mod attribution;
mod backlog;
mod counted;
mod devices;
mod engine_value;
mod gateway_source;
mod gateways;
mod gpu_value;
mod history;
mod pod_value;
mod scope;
mod shared;
mod source;
mod sources;
mod stillness;
mod windows;

pub(crate) use self::aggregate::{Aggregate, DeviceValue};
pub(crate) use self::counted::Shown;
pub use self::engine_value::Queue;
pub use self::gateway_source::Heard;
pub use self::history::{LONGEST_WINDOW, TIMESTAMP_LIMIT};
pub use self::pod_value::Need;
pub use self::scope::Scope;
pub use self::sources::{SourceHealth, Store};
pub use self::windows::SeriesKey;
