//! What each kind of goal gives.

use crate::decision::Basis;

/// The part of the queued work that further pods should clear in one cold start, or at least in
/// this many seconds.
pub const BACKLOG_SHARE: f64 = 0.4;
pub const SHORTEST_CLEARING: f64 = 15.0;

/// In replicas. A count under `least` is too few, and one over `most` too many.
#[derive(Clone, Copy)]
pub struct Need {
    pub least: f64,
    pub most: f64,
    /// What the arriving requests bear out. Beyond it, `least` comes from a queue that more pods
    /// would not shorten, or from not knowing the pods yet.
    pub most_of_use: f64,
    /// Whether requests wait for a good part of what the goal allows.
    pub is_queueing: bool,
    /// Whether a sample that is not believed yet would ask for more.
    pub awaits_second_sample: bool,
    pub basis: Basis,
}
