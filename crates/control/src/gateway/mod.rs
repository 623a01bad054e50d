//! A workload behind a gateway: no pod goes with a request on it, and an idle workload sleeps.
//!
//! The status tells the gateway's pods what is about to happen, and their pages say when it may.
//!
//! ```text
//! hearing, leaving ─► drain        hearing ─► sleep
//! ```

mod drain;
mod hearing;
mod leaving;
mod sleep;

pub use self::drain::{Drain, Progress, Shrink};
pub use self::hearing::condition;
pub use self::sleep::{AtZero, Sleep};
