//! How long before they are needed further pods must be ordered.

use gpuscale_fleet::{Replicas, tuning};

#[derive(Clone, Copy, Default)]
pub struct Lead {
    /// A start on a free GPU, and on a new node.
    pub(crate) usual: f64,
    pub(crate) slow: f64,
    pub(crate) supply: Supply,
    /// The replicas that would be there anyway.
    pub(crate) anyway: u32,
    /// The seconds for which a GPU that is free can be counted on.
    pub(crate) room_lasts: f64,
}

/// What a lead goes by. It must come out the same after pods have gone, or they would be ordered again
/// at once.
#[derive(Clone, Copy, Default)]
pub struct Supply {
    pub replicas: Replicas,
    /// The pods for which there are GPUs now, with its own.
    pub room: u32,
    pub may_sleep: bool,
}

impl Lead {
    /// Until the workload has so many Ready replicas, which it last had `period` earlier.
    pub fn seconds_to(&self, pods: u32, period: f64) -> f64 {
        let Supply { replicas, room, may_sleep } = self.supply;
        // While it sleeps, nothing says which nodes it could use.
        let has_room = pods <= room && period <= self.room_lasts && !may_sleep;
        let first = if has_room { self.usual } else { self.slow };
        let others = pods.saturating_sub(self.anyway).saturating_sub(1);
        let in_turn = if replicas.is_ordered { f64::from(others) * self.usual } else { 0.0 };
        // Pods that would be ordered again within seconds may as well stay.
        let staying = if replicas.due >= pods { tuning().settling } else { 0.0 };
        first + in_turn + staying
    }
}
