//! A fixed number of requests at once, none of which slows another.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::request::{Ended, Event, MILLISECOND, Request, seconds};
use super::tally::Tally;

pub(super) struct Slots {
    count: u32,
    running: BinaryHeap<Reverse<Started>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Started {
    ends: u64,
    request: Request,
    waited: u64,
}

impl Slots {
    pub fn new(count: u32) -> Self {
        Self { count, running: BinaryHeap::new() }
    }

    pub fn running(&self) -> u32 {
        self.running.len() as u32
    }

    pub fn next_end(&self) -> Option<u64> {
        self.running.peek().map(|next| next.0.ends)
    }

    pub fn fill(&mut self, now: u64, queue: &mut VecDeque<Request>) {
        while self.running() < self.count
            && let Some(request) = queue.pop_front()
        {
            let ends = now.saturating_add(u64::from(request.size.milliseconds) * MILLISECOND);
            let waited = now.saturating_sub(request.arrived);
            self.running.push(Reverse(Started { ends, request, waited }));
        }
    }

    pub fn advance(
        &mut self,
        now: u64,
        queue: &mut VecDeque<Request>,
        tally: &mut Tally,
        watch: &mut impl FnMut(Event),
    ) {
        while self.running.peek().is_some_and(|next| next.0.ends <= now)
            && let Some(Reverse(Started { ends, request, waited })) = self.running.pop()
        {
            let seen = Ended {
                id: request.id,
                waited: seconds(waited),
                first_token: 0.0,
                time_per_token: 0.0,
                took: seconds(ends.saturating_sub(request.arrived)),
                prompt_tokens: 0,
                cached_tokens: 0,
            };
            tally.ended(&seen);
            watch(Event::Ended(seen));
            self.fill(ends, queue);
        }
    }
}
