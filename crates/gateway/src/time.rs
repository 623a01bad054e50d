//! Time, for the parts that have no clock.

/// Nanoseconds on a clock that is never set, or a span of them.
pub type Moment = i64;
pub const MILLISECOND: Moment = 1_000_000;
pub const SECOND: Moment = 1000 * MILLISECOND;

pub fn seconds(span: Moment) -> f64 {
    span as f64 / SECOND as f64
}

pub fn from_seconds(seconds: f64) -> Moment {
    (seconds * SECOND as f64) as Moment
}

/// Of a duration in a GpuAutoscaler.
pub fn parse_span(text: &str) -> Option<Moment> {
    text.parse::<jiff::SignedDuration>().ok()?.as_nanos().try_into().ok()
}
