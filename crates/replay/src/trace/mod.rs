//! A log of requests, and how it is read from the files that people have.
//!
//! ```text
//! files ─► delimited, json or lines ─► columns ─► sieve ─► cells ─► rows ─► (curve) ─► Trace
//! ```

mod access_log;
mod cells;
mod columns;
mod curve;
mod delimited;
mod error;
mod files;
mod json;
mod lines;
mod names;
mod options;
mod prefixes;
mod rows;
mod sieve;

use std::hash::{DefaultHasher, Hash, Hasher};

use gpuscale_core::parse::decode::decode;
use gpuscale_sim::engine::Size;

pub use self::error::TraceError;
pub use self::options::{Choice, Options, Sizes};
pub use self::prefixes::{Prefixes, PromptId};

pub const SIZE_LIMIT: usize = 2 << 30;
const REQUEST_LIMIT: usize = 20_000_000;
const SPAN_LIMIT_DAYS: f64 = 92.0;
/// In seconds. Later times are of no calendar.
const LATEST_BEGINNING: f64 = 1e10;
const HOUR: u64 = 3_600_000;
const WEEK: u64 = 7 * 24 * HOUR;
/// What is scored must be at least this long, and this part of the requests.
const SHORTEST_SCORED: u64 = HOUR / 12;
const FEWEST_SCORED: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// In milliseconds. The first request's is 0.
    pub time: u64,
    pub size: Size,
    /// Among the trace's `prefixes`.
    pub prompt: Option<PromptId>,
}

/// One row of a trace.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// In seconds.
    pub time: f64,
    pub size: Size,
    pub prompt: Option<PromptId>,
}

impl Row {
    /// It shares no prefix.
    pub fn new(time: f64, size: Size) -> Self {
        Self { time, size, prompt: None }
    }

    pub fn lasting(time: f64, seconds: f64) -> Self {
        Self::new(time, Size { milliseconds: millis(seconds).max(1) as u32, ..Size::default() })
    }
}

/// By way of microseconds, so that the rounding errors of large timestamps make no difference.
fn millis(seconds: f64) -> u64 {
    (seconds * 1e5).round() as u64 / 100
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace {
    /// The first request's time, in milliseconds since the epoch.
    pub beginning: i64,
    /// In order of time.
    pub requests: Vec<Request>,
    pub prefixes: Prefixes,
}

/// A trace that has been read from a file.
pub struct Log {
    pub trace: Trace,
    /// Which columns and units were taken, in a sentence or two.
    pub description: String,
}

impl Log {
    pub fn read(bytes: &[u8], options: &Options) -> Result<Self, TraceError> {
        let text = decode(bytes, SIZE_LIMIT).map_err(TraceError::Unreadable)?;
        let rows = files::read(text, options)?;
        let (rows, prefixes, description) = rows.finish(options)?;
        Ok(Self { trace: Trace { prefixes, ..Trace::new(rows)? }, description })
    }
}

impl Trace {
    pub fn new(rows: Vec<Row>) -> Result<Self, TraceError> {
        let times = || rows.iter().map(|row| row.time);
        let (first, last) = times()
            .reduce(f64::min)
            .zip(times().reduce(f64::max))
            .ok_or(TraceError::NoRequests(String::new()))?;
        if last - first <= 300.0 {
            return Err(TraceError::TooShort(last - first));
        } else if last - first > SPAN_LIMIT_DAYS * 86_400.0 {
            return Err(TraceError::TooLong((last - first) / 86_400.0));
        }
        let request =
            |Row { time, size, prompt }| Request { time: millis(time - first), size, prompt };
        let mut requests: Vec<Request> = rows.into_iter().map(request).collect();
        // A stable sort would take half as much memory again.
        requests.sort_unstable_by_key(|request| request.time);
        // Requests of one moment get an order that depends neither on the file's nor on their
        // length.
        for same in requests.chunk_by_mut(|a, b| a.time == b.time) {
            same.sort_by_cached_key(|Request { time, size, .. }| {
                let mut hasher = DefaultHasher::new();
                (time, size).hash(&mut hasher);
                hasher.finish()
            });
        }
        let beginning = millis(first.clamp(0.0, LATEST_BEGINNING)) as i64;
        Ok(Self { beginning, requests, prefixes: Prefixes::default() })
    }

    /// The end of the last request's second.
    pub fn end(&self) -> u64 {
        self.requests.last().map_or(0, |last| (last.time / 1000 + 1) * 1000)
    }

    /// What comes before this is not scored.
    pub fn warm_up(&self) -> u64 {
        if self.end() < 6 * HOUR { HOUR / 12 } else { HOUR / 2 }
    }

    /// Almost nothing to score would look like a perfect result.
    pub fn check_can_be_scored(&self) -> Result<(), TraceError> {
        let all = self.requests.len();
        let scored = all - self.requests.partition_point(|it| it.time < self.warm_up());
        let pauses = self.requests.windows(2).map(|pair| pair[1].time - pair[0].time);
        let longest_pause = pauses.max().unwrap_or(0);
        if self.end() < self.warm_up() + SHORTEST_SCORED {
            Err(TraceError::TooShort(self.end() as f64 / 1000.0))
        } else if (scored as f64) < all as f64 * FEWEST_SCORED {
            Err(TraceError::TooFewScored { scored, all, minutes: self.warm_up() / 60_000 })
        } else if longest_pause > WEEK
            && longest_pause as f64 > self.end() as f64 * (1.0 - FEWEST_SCORED)
        {
            Err(TraceError::MostlyOnePause { days: longest_pause / (24 * HOUR) })
        } else {
            Ok(())
        }
    }
}
