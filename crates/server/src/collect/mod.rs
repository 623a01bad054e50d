//! Reads the sources into the store.
//!
//! ```text
//! candidate ─► discovery ─► collector ─► reader ─────────┬─► pool ─► endpoint    a pod
//! demand ─────► engines ──► engine_reader ───────────────┘
//! flags ──────────────────► collector ─► reader ─► prometheus, fetcher           a URL
//! ```

mod budget;
mod candidate;
mod collector;
mod demand;
mod discovery;
mod endpoint;
mod engine_reader;
mod engines;
mod fetcher;
mod pool;
mod prometheus;
mod reader;
mod response;
mod settings;

pub use self::collector::start;
pub use self::demand::Demand;
pub use self::fetcher::{Fetcher, address};
pub use self::settings::{PrometheusSettings, SourceSettings};
