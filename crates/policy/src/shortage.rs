//! Whether a workload lacks pods that it should have, or works off what that has left. Its queues
//! are then no sign of more load, nor of too small a margin.

use gpuscale_fleet::rates::Spell;
use gpuscale_fleet::{Ledger, State, tuning};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Shortage {
    /// Pods that were asked for do not come.
    Wait,
    /// Pods that it had have gone, or are being replaced.
    Loss,
}

#[derive(Default)]
pub struct ShortageWatch {
    present: Option<Shortage>,
    /// The pods that it has had, and still needs.
    owed: u32,
    uncreated: Spell,
    unplaced: Spell,
    /// Since it last lacked pods, and since it last showed what that has left.
    aftermath: f64,
    calm: Spell,
}

impl ShortageWatch {
    pub fn begin(&mut self, shortage: Shortage) {
        self.present = self.present.filter(|present| *present > shortage).or(Some(shortage));
        self.aftermath = 0.0;
        self.calm = Spell::default();
    }

    pub fn present(&self) -> Option<Shortage> {
        self.present
    }

    /// A pod that waits for a node no longer than `new_node_start` is only starting.
    pub fn update(
        &mut self,
        ledger: &Ledger,
        new_node_start: f64,
        needed: u32,
        has_queue: bool,
        seconds: f64,
    ) -> Option<Shortage> {
        let tuning = tuning();
        let due = ledger.replicas.due;
        // A pod on a dead node goes unread long before it is lost.
        self.owed = self.owed.min(due).min(needed).max(ledger.working());
        let is_uncreated = self.uncreated.note(ledger.existing() < due, seconds) > tuning.moment;
        let lacks_gpus = ledger.count(|state| state == State::Unplaced) > 0;
        let is_unplaced = self.unplaced.note(lacks_gpus, seconds) > new_node_start;
        if ledger.working() < self.owed || !ledger.is_whole() {
            self.begin(Shortage::Loss);
        } else if is_uncreated || is_unplaced {
            self.present = self.present.map(|_| Shortage::Wait);
            self.begin(Shortage::Wait);
        }
        // A queue that outlasts the new pods by minutes is the load's own.
        let is_starting = ledger.serving() + ledger.lost() < due;
        self.aftermath += if is_starting { 0.0 } else { seconds };
        let is_mending = is_starting || has_queue || ledger.read() < needed.max(ledger.serving());
        let is_calm = self.calm.note(!is_mending, seconds) >= tuning.settling;
        self.present.take_if(|_| is_calm || self.aftermath >= 2.0 * tuning.recent);
        self.present
    }
}
