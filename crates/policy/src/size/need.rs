//! What each kind of goal gives.

use crate::decision::Basis;

/// In replicas. A count under `least` is too few, and one over `most` too many.
pub struct Need {
    pub least: f64,
    pub most: f64,
    pub basis: Basis,
}
