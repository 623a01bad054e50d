//! Whose turn it is: the caller's that has the fewest slots, and of those the one's that has waited
//! longest since its last answer. So a flood holds another caller up for one answer.

use crate::request::{Caller, Class};
use crate::time::{Moment, SECOND};

/// Batch requests get one slot once they have had none for this long.
const LONGEST_STANDSTILL: Moment = 30 * SECOND;

/// The lowest is next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    running: u32,
    unserved_since: Moment,
    waiting_since: Moment,
}

/// Of all gateway pods' requests.
#[derive(Default)]
pub struct Turns {
    /// Those that have requests.
    callers: foldhash::HashMap<Caller, Usage>,
    batch: Usage,
    /// Since when batch requests wait, and none runs.
    standstill: Option<Moment>,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    requests: u32,
    /// Those of them that have a slot.
    running: u32,
    last_end: Moment,
}

impl Turns {
    pub fn add(&mut self, now: Moment, caller: Caller, has_slot: bool) {
        self.change(now, caller, |usage| {
            usage.requests += 1;
            usage.running += u32::from(has_slot);
        });
    }

    pub fn remove(&mut self, now: Moment, caller: Caller, had_slot: bool) {
        self.change(now, caller, |usage| {
            usage.requests -= 1;
            if had_slot {
                usage.running -= 1;
                usage.last_end = now;
            }
        });
    }

    pub fn rank(&self, caller: Caller, waiting_since: Moment) -> Rank {
        let Usage { running, last_end, .. } =
            self.callers.get(&caller).copied().unwrap_or_default();
        Rank { running, unserved_since: waiting_since.max(last_end), waiting_since }
    }

    pub fn is_batch_starving(&self, now: Moment) -> bool {
        self.standstill.is_some_and(|since| now - since >= LONGEST_STANDSTILL)
    }

    fn change(&mut self, now: Moment, caller: Caller, edit: impl Fn(&mut Usage)) {
        let usage = self.callers.entry(caller).or_default();
        edit(usage);
        if usage.requests == 0 {
            self.callers.remove(&caller);
        }
        if caller.class == Class::Batch {
            edit(&mut self.batch);
            let stands_still = self.batch.requests > 0 && self.batch.running == 0;
            self.standstill = stands_still.then(|| self.standstill.unwrap_or(now));
        }
    }
}
