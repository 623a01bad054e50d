//! An engine with a fixed number of slots and a queue. Times are milliseconds.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use gpuscale_core::parse::Counters;

/// Some of vLLM's, in seconds.
const BOUNDS: [f64; 5] = [0.3, 1.0, 2.0, 5.0, f64::INFINITY];
/// A client that has waited this long gives up.
const PATIENCE: u64 = 120_000;

#[derive(Clone, Copy)]
pub struct Request {
    pub time: u64,
    pub duration: u64,
}

#[derive(Default)]
pub struct Engine {
    pub slots: u32,
    pub is_hung: bool,
    /// When each ends, and how long it waited.
    running: BinaryHeap<Reverse<(u64, u64)>>,
    queue: VecDeque<Request>,
    /// As in vLLM, a wait is counted when its request ends.
    ended: [f64; BOUNDS.len()],
}

impl Engine {
    pub fn new(slots: u32) -> Self {
        Self { slots, ..Self::default() }
    }

    /// One that has served for long.
    pub fn old(slots: u32) -> Self {
        Self { ended: [100_000.0; BOUNDS.len()], ..Self::new(slots) }
    }

    pub fn running(&self) -> u32 {
        self.running.len() as u32
    }

    pub fn waiting(&self) -> u32 {
        self.queue.len() as u32
    }

    pub fn in_flight(&self) -> u32 {
        self.running() + self.waiting()
    }

    pub fn counters(&self) -> Counters {
        Counters {
            completed: self.ended.last().copied(),
            waits: BOUNDS.into_iter().zip(self.ended).collect(),
        }
    }

    pub fn accept(&mut self, request: Request) {
        self.queue.push_back(request);
        self.start_next(request.time);
    }

    pub fn advance(&mut self, now: u64) {
        while !self.is_hung
            && let Some(Reverse((end, waited))) = self.running.peek().copied()
            && end <= now
        {
            self.running.pop();
            for (count, bound) in self.ended.iter_mut().zip(BOUNDS) {
                *count += f64::from(waited as f64 <= bound * 1000.0);
            }
            self.start_next(end);
        }
        while self.queue.pop_front_if(|request| request.time + PATIENCE < now).is_some() {}
    }

    fn start_next(&mut self, now: u64) {
        if self.running() < self.slots
            && let Some(request) = self.queue.pop_front()
        {
            let waited = now.saturating_sub(request.time);
            self.running.push(Reverse((now + request.duration, waited)));
        }
    }
}
