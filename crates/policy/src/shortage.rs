//! Whether a workload lacks pods that it should have, or works off what that has left. Its queues
//! are then no sign of more load, nor of too small a margin.

use gpuscale_fleet::rates::Spell;
use gpuscale_fleet::{Ledger, tuning};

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

    pub fn update(
        &mut self,
        ledger: &Ledger,
        are_gpus_overdue: bool,
        needed: u32,
        has_queue: bool,
        seconds: f64,
    ) -> Option<Shortage> {
        let tuning = tuning();
        let due = ledger.replicas.due;
        // A pod on a dead node goes unread long before it is lost.
        self.owed = self.owed.min(due).min(needed).max(ledger.working());
        let is_uncreated = self.uncreated.note(ledger.existing() < due, seconds) > tuning.moment;
        if ledger.working() < self.owed || !ledger.is_whole() {
            self.begin(Shortage::Loss);
        } else if is_uncreated || are_gpus_overdue {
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
