//! Reads the sources into the store.
//!
//! ```text
//! candidate ─► discovery ─► collector ─► reader ─────────┬─► pool ─► endpoint    a pod
//! demand ─────► engines ──► engine_reader ───────────────┤
//! gateways ──────────────────────────────────────────────┘
//! flags ──────────────────► collector ─► reader ─► prometheus, fetcher           a URL
//! ```

mod candidate;
mod collector;
mod demand;
mod discovery;
mod engine_reader;
mod engines;
mod further_engines;
mod gateways;
mod http;
pub mod metering;
mod prometheus;
mod reader;
mod sleep_check;

use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;

pub use self::collector::start;
pub use self::demand::Demand;
pub use self::http::fetcher::{Fetcher, address};
pub use self::prometheus::PrometheusSettings;

/// What the administrator says about the sources.
pub struct SourceSettings {
    pub exporters: Vec<Url>,
    pub prometheus: Option<PrometheusSettings>,
    /// Whether pods in the cluster may be contacted.
    pub direct_reads: bool,
    /// The kubelet's folder on the nodes, where it is not a usual one.
    pub kubelet_root: Option<PathBuf>,
    pub read_interval: Duration,
}
