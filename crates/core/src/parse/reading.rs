//! One number from a page.

use super::identity::Identity;
use crate::catalog::{Fault, Field};

/// How far a timestamped series may lag the newest of its device or engine. Federation repeats a
/// former owner's for minutes.
const LAG_LIMIT_MS: i64 = 30_000;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Reading {
    pub field: Field,
    pub value: Result<f64, Fault>,
    pub timestamp: Option<i64>,
    /// On its page, or 0 where it is made of several lines.
    pub line: u32,
}

/// All readings of one device for one owner.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DeviceReadings {
    pub identity: Identity,
    pub readings: Vec<Reading>,
}

pub(super) fn lags(timestamp: Option<i64>, newest: Option<i64>) -> bool {
    timestamp.zip(newest).is_some_and(|(own, newest)| newest - own > LAG_LIMIT_MS)
}
