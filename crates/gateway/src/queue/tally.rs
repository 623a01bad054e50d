//! What a gateway pod has counted since it started.

use gpuscale_core::parse::Histogram;

use super::slots::{Moment, PodName, SECOND};

/// In seconds. An objective's limit is mostly one of these.
const BOUNDS: [f64; 22] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 5.0, 7.5, 10.0, 15.0, 20.0,
    30.0, 60.0, 120.0, 300.0, 600.0,
];

#[derive(Default)]
pub struct Tally {
    pub arrived: u64,
    pub forwarded: u64,
    pub completed: foldhash::HashMap<PodName, u64>,
    /// For each bound, and for the rest.
    waits: [u64; BOUNDS.len() + 1],
    pub wait_seconds: f64,
}

impl Tally {
    pub fn add_wait(&mut self, wait: Moment) {
        let seconds = wait as f64 / SECOND as f64;
        self.waits[BOUNDS.partition_point(|bound| *bound < seconds)] += 1;
        self.wait_seconds += seconds;
    }

    /// It is late under any objective.
    pub fn add_refusal(&mut self) {
        self.waits[BOUNDS.len()] += 1;
    }

    pub fn waits(&self) -> Histogram {
        let up_to_each = self.waits.iter().scan(0, |sum, count| {
            *sum += count;
            Some(*sum as f64)
        });
        BOUNDS.into_iter().chain([f64::INFINITY]).zip(up_to_each).collect()
    }
}
