//! Fetches one page, in bounded time and memory.

pub mod budget;
pub mod endpoint;
pub mod fetcher;
pub mod pool;
pub mod response;
