//! Whether pods have lately been lost or replaced. The queues that this leaves are no sign of more
//! load, nor of too small a margin.

use crate::input::Look;

/// The pods that are asked for exist within this many seconds.
const CREATION: f64 = 5.0;
/// After the last sign, and the cold start of the pods that mend it.
const AFTERMATH: f64 = 30.0;

#[derive(Default)]
pub struct Disturbance {
    last_read: u32,
    /// The failed pods, and those of other templates. Either can stay for days, so only a change is a sign.
    last_odd: (u32, usize),
    missing_for: f64,
    /// The seconds until it is over.
    remaining: f64,
}

impl Disturbance {
    /// Says whether there is one.
    pub fn look(&mut self, look: &Look<'_>, cold_start: f64, has_lasting_queue: bool) -> bool {
        let census = &look.census;
        // A pod of a dead node goes unread long before it is marked as lost.
        let last_read = std::mem::replace(&mut self.last_read, census.read);
        let has_lost_one = census.read < last_read.min(look.pods_due);
        let is_blind = census.read * 2 <= census.serving;
        let is_missing_one = census.all < look.pods_due;
        self.missing_for = if is_missing_one { self.missing_for + look.seconds() } else { 0.0 };
        let odd = (census.failed, look.pods.iter().filter(|pod| pod.is_of_other_template).count());
        let has_changed = std::mem::replace(&mut self.last_odd, odd) != odd;
        let is_starting_one = census.serving + census.failed < look.pods_due;
        let has_sign = has_lost_one
            || self.missing_for > CREATION
            || census.unplaced > 0
            || look.is_incomplete
            || has_changed;
        if has_sign {
            self.remaining = cold_start + AFTERMATH;
        } else if self.remaining > 0.0 && (has_lasting_queue || is_starting_one || is_blind) {
            self.remaining = self.remaining.max(AFTERMATH);
        } else {
            self.remaining = (self.remaining - look.seconds()).max(0.0);
        }
        self.remaining > 0.0
    }
}
