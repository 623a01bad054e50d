//! Everything that an answer depends on.

use crate::catalog::Names;
use crate::cluster::Cluster;
use crate::store::Store;

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub names: &'a Names,
    pub cluster: &'a Cluster,
    pub store: &'a Store,
    /// Milliseconds since the epoch.
    pub now: i64,
}

impl View<'_> {
    pub fn seconds_since(&self, time: i64) -> f64 {
        (self.now - time).max(0) as f64 / 1000.0
    }
}
