//! A workload, its bursts and its faults. Times are steps.

use std::ops::Range;

use fastrand::Rng;

/// Steps in a second.
pub const SECOND: u32 = 10;
pub const IDLE_TIMEOUT: u32 = 30 * SECOND;
/// Then all is quiet and well, until the end.
pub const LAST_EVENT: u32 = 1800 * SECOND;
pub const LENGTH: u32 = 2400 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Another leader takes over at its end.
    ServerDown,
    ApiDown,
    /// These three are of one gateway pod. It restarts at the end of the first.
    Killed(usize),
    Unheard(usize),
    FrozenWatch(usize),
    Parted,
    StatusWritesLost,
    /// A write to /scale is made, and its answer is an error.
    AnswersLost,
    PodDeleted,
    /// A user sets the replicas of the waking workload to 0, and to 1 at the end.
    Paused,
}

#[derive(Debug)]
pub struct Plan {
    pub seed: u64,
    pub slots: u32,
    pub cold_start: u32,
    pub is_ordered_stateful_set: bool,
    pub has_page: bool,
    pub has_objective: bool,
    /// How far each gateway pod's watches are behind.
    pub lags: [u32; 2],
    pub faults: Vec<(Kind, Range<u32>)>,
}

impl Plan {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let faults = Vec::from_iter((0..random.u8(..8)).map(|_| fault(&mut random)));
        Self {
            seed,
            slots: random.choice([1, 2, 8]).unwrap(),
            cold_start: random.choice([3, 10, 30]).unwrap(),
            is_ordered_stateful_set: random.u8(..4) == 0,
            has_page: random.bool(),
            has_objective: random.bool(),
            lags: [random.u32(..5), random.u32(..25)],
            faults,
        }
    }

    pub fn is_under(&self, kind: Kind, now: u32) -> bool {
        self.faults.iter().any(|(own, during)| *own == kind && during.contains(&now))
    }
}

fn fault(random: &mut Rng) -> (Kind, Range<u32>) {
    let pod = random.usize(..2);
    let kind = random.choice([
        Kind::ServerDown,
        Kind::ServerDown,
        Kind::ApiDown,
        Kind::Killed(pod),
        Kind::Unheard(pod),
        Kind::FrozenWatch(pod),
        Kind::Parted,
        Kind::StatusWritesLost,
        Kind::AnswersLost,
        Kind::PodDeleted,
        Kind::Paused,
    ]);
    let length = random.u32(SECOND..200 * SECOND);
    let start = random.u32(10 * SECOND..LAST_EVENT - length);
    (kind.unwrap(), start..start + length)
}
