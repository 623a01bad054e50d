//! What pods are ordered ahead for, in either kind of world. Times are seconds.

use std::ops::Range;

use fastrand::Rng;
use gpuscale_api::autoscaler::Schedule;
use gpuscale_sim::{SECOND, wall};
use jiff::Timestamp;

const FIRST_RUN: u32 = 90;

#[derive(Clone, Debug)]
pub struct Floor {
    pub during: Range<u32>,
    pub replicas: u32,
}

/// A burst in each period.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub period: u32,
    pub seconds: u32,
}

impl Floor {
    /// Of a few whole minutes, from a time within this span.
    pub fn new(random: &mut Rng, starts: Range<u32>, replicas: u32) -> Self {
        let start = random.u32(starts);
        let start = start - time(start).as_second().rem_euclid(60) as u32;
        Self { during: start..start + 60 * random.u32(1..8), replicas }
    }

    pub fn schedule(&self) -> Schedule {
        let cron = |second| time(second).strftime("%M %H * * *").to_string();
        Schedule {
            start: cron(self.during.start),
            end: cron(self.during.end),
            time_zone: None,
            min_replicas: self.replicas as i32,
        }
    }
}

impl Job {
    pub fn new(random: &mut Rng) -> Self {
        Self { period: random.u32(200..230), seconds: random.u32(5..15) }
    }

    pub fn runs_at(&self, time: u32) -> bool {
        time >= FIRST_RUN && (time - FIRST_RUN) % self.period < self.seconds
    }
}

fn time(second: u32) -> Timestamp {
    Timestamp::from_millisecond(wall(u64::from(second) * SECOND)).unwrap()
}
