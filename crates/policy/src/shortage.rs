//! Whether a workload lacks pods that it should have, or works off what that has left. Its queues
//! are then no sign of more load, nor of too small a margin.

use gpuscale_fleet::rates::Spell;
use gpuscale_fleet::{Ledger, State, tuning};

#[derive(Default)]
pub struct Shortage {
    /// The pods that it has had, and still needs.
    owed: u32,
    uncreated: Spell,
    /// The seconds until it is over.
    remaining: f64,
}

impl Shortage {
    /// A rollout is one too.
    pub fn begin(&mut self) {
        self.remaining = tuning().settling;
    }

    /// Says whether there is one.
    pub fn update(&mut self, ledger: &Ledger, needed: u32, has_queue: bool, seconds: f64) -> bool {
        let due = ledger.replicas.due;
        // A pod on a dead node goes unread long before it is lost.
        self.owed = self.owed.min(due).min(needed).max(ledger.working());
        let lacks_pods = self.uncreated.note(ledger.existing() < due, seconds) > tuning().moment
            || ledger.working() < self.owed
            || ledger.count(|state| state == State::Unplaced) > 0
            || !ledger.is_whole();
        let is_mending =
            has_queue || ledger.serving() < needed.max(due.saturating_sub(ledger.lost()));
        if lacks_pods || (self.remaining > 0.0 && is_mending) {
            self.begin();
        } else {
            self.remaining = (self.remaining - seconds).max(0.0);
        }
        self.remaining > 0.0
    }
}
