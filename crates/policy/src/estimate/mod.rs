//! What the pods' figures say about the traffic, and about what one pod can do.
//!
//! ```text
//! pods ─► interval ─► traffic ─┬─► capacity, request_length, routing, lateness
//!   │                          └─► arrival_rate ─► forecast
//!   └─► cold_start
//! ```

mod arrival_rate;
mod average;
mod capacity;
mod cold_start;
mod forecast;
mod interval;
mod lateness;
mod request_length;
mod routing;
mod traffic;

pub use self::average::Average;
pub use self::cold_start::ColdStart;
pub use self::forecast::{Forecast, Outlook};
pub use self::traffic::{Flow, Traffic};

/// A figure that was stored in a status may have been edited to anything.
fn plausible(stored: Option<f64>) -> Option<f64> {
    stored.filter(|figure| (1e-3..1e6).contains(figure))
}
