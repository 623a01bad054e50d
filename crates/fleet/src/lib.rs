//! The rules about a workload's pods that the controller and the totals for HPAs share. There is no
//! I/O and no clock, and times are seconds.
//!
//! ```text
//! lifecycle ─► ledger        which pods count, and when the load is in doubt
//! rates ─► progress          what samples can be believed, and how an engine gets on
//! nodes                      which nodes are alike, and the signs of a node's end
//! ```
#![forbid(unsafe_code)]

mod ledger;
mod lifecycle;
mod nodes;
pub mod progress;
pub mod rates;
mod tuning;

pub use self::ledger::{Doubt, Entry, Ledger, Replicas, Sight};
pub use self::lifecycle::{Life, Loss, Reading, State};
pub use self::nodes::{Fate, POOL_LABELS};
pub use self::tuning::{Tuning, tuning};
