//! The samples of a long time, read a piece at a time.
//!
//! They are the stored samples themselves, since PromQL can apply no value rule before it averages,
//! and fills a gap with the sample before it.

mod link;
mod period;
mod pieces;
mod series;
mod store;

pub use self::period::{HOUR, MINUTE, Period, TICKS_A_MINUTE};
pub use self::pieces::{Fetch, Piece, Pieces};
pub use self::series::{Kind, Series, Tally, mean};
pub use self::store::{Store, any_of, literal, quoted};
