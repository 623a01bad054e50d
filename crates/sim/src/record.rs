//! What has happened in a world.

use std::ops::Range;

use crate::engine::Ended;
use crate::kubernetes::Stop;
use crate::limits::Limits;

#[derive(Clone, Debug, Default)]
pub struct Record {
    limits: Limits,
    /// For each request: see `Limits::strain`. It is infinite for one that has had no answer.
    pub strains: Vec<f32>,
    /// The positions of the requests that found no Ready pod.
    pub cold: Vec<u32>,
    /// The positions of the batch requests, in order, each with the seconds that it has waited.
    pub batch_waits: Vec<(u32, f32)>,
    /// Of the requests that have ended.
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    /// For each second, the pods that are paid for.
    pub pods: Vec<u32>,
    /// The same of the GPUs in nodes, where there are such.
    pub billed: Vec<u32>,
    pub scalings: Vec<Scaling>,
    /// Those that the controller has found.
    pub bursts: Vec<Range<u64>>,
    pub cuts: Vec<Cut>,
    /// When a gateway refused requests, since it took the workload for paused.
    pub refusals: Vec<u64>,
}

#[derive(Clone, Debug)]
pub struct Scaling {
    pub time: u64,
    pub from: u32,
    pub to: u32,
    pub why: String,
}

/// Requests that were on a pod when it stopped.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    pub time: u64,
    pub requests: u32,
    pub cause: Stop,
}

impl Record {
    pub fn new(limits: Limits) -> Self {
        Self { limits, ..Self::default() }
    }

    pub(crate) fn note(&mut self, ended: &Ended) {
        self.strains[ended.id as usize] = self.limits.strain(ended);
        if let Ok(at) = self.batch_waits.binary_search_by_key(&ended.id, |(id, _)| *id) {
            self.batch_waits[at].1 = ended.waited as f32;
        }
        self.prompt_tokens += u64::from(ended.prompt_tokens);
        self.cached_tokens += u64::from(ended.cached_tokens);
    }
}
