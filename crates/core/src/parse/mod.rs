//! From the bytes of a page to checked readings.
//!
//! ```text
//! decode ─► exposition ─┬─► gpu_series ─► identity ─► device ─┬─► page
//!                       └─► engine ───────────────────────────┘
//! dialects: the series of exporters other than dcgm-exporter, for gpu_series
//! scale: a GPU_UTIL that has been made a ratio
//! wanted: any one metric of a pod's own page
//! page_values: the short way, for a page that differs from the last only in its values
//! stored: a series in a store's history, known by its labels alone
//! kv_cache: the size of an engine's cache, for a gateway
//! model_names: what an engine serves, for a gateway
//! gateway_page: a gateway's, which has nothing of the above
//! ```

pub mod decode;
mod device;
mod dialects;
mod engine;
pub mod exposition;
mod gateway_page;
mod gpu_series;
mod identity;
mod kv_cache;
mod model_names;
mod page;
mod page_values;
mod reading;
pub mod scale;
pub mod stored;
mod wanted;
mod warning;

pub(crate) use self::device::{check_on_device, is_busy};
pub(crate) use self::engine::counters::count_of;
pub use self::engine::counters::{Counters, Histogram, Sum};
pub use self::engine::pattern::Pattern;
pub use self::engine::ports::Likeness;
pub(crate) use self::engine::{BriefRequests, EngineReadings};
pub use self::gateway_page::{
    Backend, Batch, GatewayPage, GatewayPages, GatewaySheet, Models, Stage, Verdict, Verdicts,
    Warmth, storable_names,
};
pub use self::identity::Device;
pub(crate) use self::identity::Identity;
pub use self::kv_cache::KvCache;
pub use self::model_names::model_names;
pub use self::page::{DISCOVERED_LIMIT, NAMED_LIMIT, Page, PageError};
pub use self::page_values::PageValues;
pub(crate) use self::reading::{DeviceReadings, Reading};
pub use self::wanted::Wanted;
pub(crate) use self::wanted::{Finding, SERIES_LIMIT};
pub use self::warning::{Topic, Warnings};
