//! The requests that pods have refused with 429 or 503, and when each is sent again.
//!
//! A pod refuses while it loads, while it is full, or because of the caller. Its answer does not say
//! which. So it is the refused request that waits, and new ones are still tried: one caller's
//! refusals hold up no other.

use std::collections::BTreeMap;

use crate::request::RequestId;
use crate::time::{MILLISECOND, Moment, SECOND};

/// A request that is refused this often while others are served is itself the cause.
const MOST_REFUSALS_AMONG_SERVED: u32 = 8;
/// Each pause is twice as long as the last.
const FIRST_PAUSE: Moment = 50 * MILLISECOND;
const LONGEST_PAUSE: Moment = SECOND;

#[derive(Default)]
pub struct Retries {
    refused: foldhash::HashMap<RequestId, Refusals>,
    /// Those that are out of the queue, oldest first, each with the end of its pause.
    put_off: BTreeMap<RequestId, Moment>,
    /// How many went back into the queue at the last tick. It is 0 after a refusal.
    batch: usize,
    /// The requests that have been served.
    served: u64,
}

#[derive(Default)]
struct Refusals {
    first: Moment,
    count: usize,
    among_served: u32,
    /// `Retries::served`, at the last one.
    served_then: u64,
}

impl Retries {
    /// Gives how often it has been refused, or `None` if that is too often.
    pub fn note_refusal(&mut self, now: Moment, request: RequestId) -> Option<usize> {
        self.batch = 0;
        let refusals =
            self.refused.entry(request).or_insert(Refusals { first: now, ..Refusals::default() });
        let served_then = std::mem::replace(&mut refusals.served_then, self.served);
        refusals.among_served += u32::from(served_then < self.served);
        refusals.count += 1;
        (refusals.among_served < MOST_REFUSALS_AMONG_SERVED).then_some(refusals.count)
    }

    /// Since its first refusal.
    pub fn refused_for(&self, now: Moment, request: RequestId) -> Moment {
        self.refused.get(&request).map_or(0, |refusals| now - refusals.first)
    }

    pub fn put_off(&mut self, now: Moment, request: RequestId) {
        let count = self.refused.get(&request).map_or(0, |refusals| refusals.count);
        self.put_off.insert(request, now + (FIRST_PAUSE << count.min(10)).min(LONGEST_PAUSE));
    }

    pub fn put_off_count(&self) -> usize {
        self.put_off.len()
    }

    /// One at each tick, and twice as many after each tick with no refusal. They take turns, so those
    /// that are always refused keep no other waiting.
    pub fn take_due(&mut self, now: Moment) -> Vec<RequestId> {
        let all = self.put_off.iter().map(|(request, until)| (*until, *request));
        let mut due = Vec::from_iter(all.filter(|(until, _)| *until <= now));
        due.sort_unstable();
        due.truncate((2 * self.batch).max(1));
        self.batch = due.len();
        due.iter().filter_map(|(_, request)| Some(self.put_off.remove_entry(request)?.0)).collect()
    }

    /// A pod has served a request, so it may have room. Gives the oldest, to take that.
    pub fn note_served(&mut self) -> Option<RequestId> {
        self.served += 1;
        self.put_off.pop_first().map(|(request, _)| request)
    }

    pub fn forget(&mut self, request: RequestId) {
        if !self.refused.is_empty() {
            self.refused.remove(&request);
            self.put_off.remove(&request);
        }
    }
}
