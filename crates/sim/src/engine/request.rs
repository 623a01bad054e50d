//! What goes into an engine, and what comes out. Times are nanoseconds.

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1000 * MILLISECOND;

pub fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / SECOND as f64
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub id: u32,
    pub arrived: u64,
    pub size: Size,
}

/// An engine with slots goes by the duration, and one that batches by the tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size {
    pub milliseconds: u32,
    pub input_tokens: u32,
    pub output_tokens: u32,
}

impl Size {
    pub fn lasting(seconds: f64) -> Self {
        Self { milliseconds: (seconds * 1000.0).round().max(1.0) as u32, ..Self::default() }
    }

    pub fn of_tokens(input_tokens: u32, output_tokens: u32) -> Self {
        Self { milliseconds: 0, input_tokens, output_tokens }
    }
}

/// What a client has seen, in seconds. An engine with slots has no tokens, and gives 0 for them.
#[derive(Clone, Copy, Debug)]
pub struct Ended {
    pub id: u32,
    pub waited: f64,
    /// From its arrival.
    pub first_token: f64,
    /// The mean over the tokens after the first.
    pub time_per_token: f64,
    pub took: f64,
}
