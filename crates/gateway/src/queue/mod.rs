//! Which request goes to which pod, and when. There is no I/O and no clock, so the gateway, `replay`
//! and the simulation of faults run this same code.
//!
//! ```text
//! slots ─► message ─► sharing ─┐
//!                     roster ──┼─► dispatcher
//!                     tally ───┘
//! ```

mod dispatcher;
mod message;
mod roster;
mod sharing;
mod slots;
mod tally;

pub use self::dispatcher::Dispatcher;
pub use self::message::Message;
pub use self::roster::Orders;
pub use self::sharing::{Action, LinkId};
pub use self::slots::{MILLISECOND, Moment, PodName, RequestId, SECOND};
