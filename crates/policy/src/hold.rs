//! Which of the present replicas stay, though the load does not need them now.

use std::collections::VecDeque;

use crate::input::Look;

/// A replica goes only after it has been spare for this many cold starts, since getting it back
/// would cost one.
const HOLD_IN_COLD_STARTS: f64 = 2.5;
const SHORTEST_HOLD: f64 = 60.0;
/// After a longer time between two looks, what the load was in between is not known.
const LONGEST_GAP: f64 = 10.0;
/// After a doubt, the averages need this long to show the load as it is.
const RECOVERY: f64 = 20.0;

#[derive(Default)]
pub struct Hold {
    /// The seconds that count toward a hold. It stands still in doubt.
    clock: f64,
    last_doubt: Option<f64>,
    of_use: Peaks,
    of_use_lately: Peaks,
    /// While there is a disturbance, what was held when it began.
    held_before: Option<u32>,
}

/// What one look says of the load.
pub struct Sighting {
    /// The most replicas that suit it.
    pub of_use: u32,
    pub is_in_doubt: bool,
    pub is_disturbed: bool,
}

pub fn seconds(cold_start: f64) -> f64 {
    (HOLD_IN_COLD_STARTS * cold_start).max(SHORTEST_HOLD)
}

impl Hold {
    /// The most replicas that have been of use within the hold. `None` says to keep them all.
    pub fn look(&mut self, look: &Look<'_>, sighting: &Sighting, hold: f64) -> Option<u32> {
        let step = look.elapsed.filter(|elapsed| *elapsed <= LONGEST_GAP);
        if sighting.is_in_doubt {
            self.last_doubt = Some(self.clock);
        } else {
            self.clock += step.unwrap_or(0.0);
        }
        let of_use = sighting.of_use.max(if step.is_none() { look.replicas } else { 0 });
        self.of_use_lately.add(self.clock, of_use, RECOVERY);
        self.of_use.add(self.clock, of_use, hold);
        if step.is_none() {
            self.held_before = None;
        }
        self.forget_backlog(sighting.is_disturbed);

        let is_recovering = self.last_doubt.is_some_and(|time| self.clock - time < RECOVERY);
        (!is_recovering).then(|| self.of_use.highest())
    }

    /// What a fault's backlog took will not be needed again once it is over.
    fn forget_backlog(&mut self, is_disturbed: bool) {
        if is_disturbed {
            self.held_before.get_or_insert(self.of_use.highest());
        } else if let Some(before) = self.held_before.take() {
            self.of_use.limit_to(before.max(self.of_use_lately.highest()));
        }
    }
}

/// The highest count in a trailing window. It keeps only the counts that can still be the highest,
/// so they fall from first to last.
#[derive(Default)]
struct Peaks(VecDeque<Peak>);

struct Peak {
    time: f64,
    count: u32,
}

impl Peaks {
    fn add(&mut self, now: f64, count: u32, window: f64) {
        while self.0.pop_back_if(|peak| peak.count <= count).is_some() {}
        while self.0.pop_front_if(|peak| now - peak.time > window).is_some() {}
        self.0.push_back(Peak { time: now, count });
    }

    fn highest(&self) -> u32 {
        self.0.front().map_or(0, |peak| peak.count)
    }

    fn limit_to(&mut self, most: u32) {
        self.0.iter_mut().for_each(|peak| peak.count = peak.count.min(most));
    }
}
