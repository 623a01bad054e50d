//! Runs several policies side by side, as far as cores and memory allow.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crate::search::{PolicyName, Run};
use crate::setup::Setup;
use crate::trace::Trace;

/// In bytes, of one policy while it runs. At its worst all requests wait, in queues that are twice
/// as long as they need be.
const RUNNING: Room = Room { fixed: 96 << 20, per_request: 96, per_second: 24 };
/// The same where they wait in a gateway's pool.
const AT_GATEWAY: Room = Room { per_request: 600, ..RUNNING };
/// Of its outcome.
const KEPT: Room = Room { fixed: 0, per_request: 8, per_second: 8 };
/// A container's limit does not show when memory is reserved, so it keeps within this where it can.
const MOST_AT_ONCE: usize = 2 << 30;

struct Room {
    fixed: usize,
    per_request: usize,
    per_second: usize,
}

impl Room {
    fn bytes(&self, trace: &Trace) -> usize {
        let seconds = (trace.end() / 1000) as usize;
        self.fixed + self.per_request * trace.requests.len() + self.per_second * seconds
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RunError {
    #[error(
        "there is not enough memory to simulate {requests} requests, which may take {mib} MiB; \
         take a shorter part of the trace"
    )]
    NoMemory { requests: usize, mib: usize },
    #[error("a simulation failed")]
    Failed,
}

/// In the order of `policies`. `tick` is called after each simulation.
pub fn run_all(
    policies: &[PolicyName],
    trace: &Trace,
    setup: &Setup,
    tick: &(dyn Fn() + Sync),
) -> Result<Vec<Run>, RunError> {
    let taken = AtomicUsize::new(0);
    // The last is the slowest.
    let next = || policies.iter().rev().nth(taken.fetch_add(1, Ordering::Relaxed));
    let work = || Vec::from_iter(std::iter::from_fn(next).map(|it| it.run(trace, setup, tick)));
    let threads = threads(policies.len(), trace, setup)?;
    let done: Result<Vec<Vec<Run>>, _> = thread::scope(|scope| {
        let threads = Vec::from_iter((0..threads).map(|_| scope.spawn(work)));
        threads.into_iter().map(|thread| thread.join()).collect()
    });
    let mut runs = Vec::from_iter(done.map_err(|_| RunError::Failed)?.into_iter().flatten());
    runs.sort_by_key(|run| policies.iter().position(|it| *it == run.policy));
    Ok(runs)
}

fn threads(policies: usize, trace: &Trace, setup: &Setup) -> Result<usize, RunError> {
    let each = if setup.routing.has_gateway() { AT_GATEWAY } else { RUNNING }.bytes(trace);
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let most = policies.min(cores).min(MOST_AT_ONCE / each).max(1);
    let bytes = |threads: usize| threads * each + policies * KEPT.bytes(trace);
    let can_be_had = |threads: &usize| {
        let mut room = Vec::<u8>::new();
        let is_reserved = room.try_reserve_exact(bytes(*threads)).is_ok();
        // Memory that is never used would else not be asked for.
        std::hint::black_box(room);
        is_reserved
    };
    let lack = RunError::NoMemory { requests: trace.requests.len(), mib: bytes(1) >> 20 };
    (1..=most).rev().find(can_be_had).ok_or(lack)
}
