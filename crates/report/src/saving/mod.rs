//! What a GpuAutoscaler would have saved. All of it is simulated.
//!
//! ```text
//! engines, gateways ─► demand ─► replayed ─► run ─┬─► outcome
//! minutes of utilization ─► target ───────────────┘
//! ```

mod demand;
mod engines;
mod gateways;
mod outcome;
mod replayed;
mod run;
mod target;

pub use self::demand::Demand;
pub use self::engines::Engines;
pub use self::gateways::Gateways;
pub use self::outcome::{Basis, Saving, Scenario};
pub use self::replayed::{Replay, Unfit};
pub use self::target::TargetRun;
