//! What a GpuAutoscaler would have saved. All of it is simulated.
//!
//! ```text
//! engines' counters ─► demand ─► replayed ─► run ─┬─► outcome
//! minutes of utilization ─► target ───────────────┘
//! ```

mod demand;
mod outcome;
mod replayed;
mod run;
mod target;

pub use self::demand::{Demand, DemandMinute, Engines};
pub use self::outcome::{Basis, Saving, Scenario};
pub use self::replayed::{Replay, Unfit};
pub use self::target::TargetRun;
