//! One simulated world on virtual time, for `replay`, `report` and the tests of rules. It runs the
//! real control step, the real store and the gateway's real pool.
//!
//! ```text
//! clients ─► front (a Service, or a gateway) ─► kubernetes (pods, on nodes) ─► engine ─► record
//!                                                    ▲      │
//!                                  fault ────────────┤      ▼
//!                                                    scaler (the controller, an HPA, Knative)
//! ```
//!
//! Times are milliseconds since the world began, but for an engine's and a pool's, which are
//! nanoseconds.
#![forbid(unsafe_code)]

pub mod clients;
pub mod engine;
pub mod fault;
pub mod front;
pub mod kubernetes;
mod limits;
mod outage;
pub mod record;
pub mod scaler;
mod time;
mod world;

pub use self::limits::Limits;
pub use self::outage::{Outage, Outages};
pub use self::time::{SECOND, Timing, USUAL_BEGINNING, wall};
pub use self::world::World;
