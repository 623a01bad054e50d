//! What goes into an engine, and what comes out. Times are nanoseconds.

use std::sync::Arc;

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1000 * MILLISECOND;
pub const BLOCK_TOKENS: u32 = 512;

pub fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / SECOND as f64
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub id: u32,
    pub arrived: u64,
    pub size: Size,
    /// Of its prompt, where others may begin alike. An id stands for all up to its block's end.
    pub block_ids: Option<Arc<[u32]>>,
    /// Only a gateway minds it.
    pub is_batch: bool,
}

impl Request {
    /// It shares no prefix.
    pub fn new(id: u32, arrived: u64, size: Size) -> Self {
        Self { id, arrived, size, block_ids: None, is_batch: false }
    }

    /// Each one's id and tokens.
    pub fn blocks(&self) -> impl DoubleEndedIterator<Item = (u32, u32)> {
        let tokens = self.size.input_tokens;
        let ids = self.block_ids.as_deref().unwrap_or_default();
        let starts = (0..tokens).step_by(BLOCK_TOKENS as usize);
        ids.iter().zip(starts).map(move |(id, start)| (*id, BLOCK_TOKENS.min(tokens - start)))
    }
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
    pub prompt_tokens: u32,
    pub cached_tokens: u32,
}

pub enum Event {
    /// With the request's id.
    FirstToken(u32),
    Ended(Ended),
}
