//! A Deployment's pods, and what their requests have come to. Times are milliseconds.

use std::ops::AddAssign;

use crate::engine::{Ended, Engine};
use crate::setup::Setup;
use crate::trace::Trace;

pub struct Pod {
    pub id: u64,
    pub ready_at: u64,
    /// `None` for the pods that were there at first.
    pub created: Option<u64>,
    pub engine: Engine,
    /// Its part of what a gateway holds.
    pub held: u32,
}

impl Pod {
    pub fn name(&self) -> String {
        format!("replay-{}", self.id)
    }

    /// As `requests_in_flight` has them.
    pub fn in_flight(&self) -> u32 {
        self.engine.running() + self.engine.waiting() + self.held
    }
}

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub gpu_hours: f64,
    pub late_percent: f64,
    pub cold_percent: f64,
    pub pod_starts: u64,
    /// For each request. See `Limits::strain`.
    pub strains: Vec<f32>,
    /// The positions of the requests that found no Ready pod.
    pub cold: Vec<u32>,
    /// For each second, the pods that are paid for.
    pub pods: Vec<u32>,
}

/// What a run has come to, from some time on.
#[derive(Clone, Copy, Default)]
pub struct Score {
    pub pod_seconds: u64,
    pub requests: usize,
    pub late: usize,
    pub cold: usize,
}

impl AddAssign for Score {
    fn add_assign(&mut self, other: Self) {
        self.pod_seconds += other.pod_seconds;
        self.requests += other.requests;
        self.late += other.late;
        self.cold += other.cold;
    }
}

impl Outcome {
    /// `trace` is the one that was run.
    pub fn score_from(&self, start: u64, trace: &Trace) -> Score {
        let first = trace.requests.partition_point(|request| request.time < start);
        let scored = &self.strains[first..];
        let paid = self.pods.iter().skip(start as usize / 1000);
        Score {
            pod_seconds: paid.copied().map(u64::from).sum(),
            requests: scored.len(),
            late: scored.iter().filter(|strain| **strain > 1.0).count(),
            cold: self.cold.iter().filter(|position| **position as usize >= first).count(),
        }
    }

    pub(super) fn note(&mut self, ended: &Ended, setup: &Setup) {
        self.strains[ended.id as usize] = setup.limits.strain(ended);
    }
}

pub struct Fleet<'a> {
    pub setup: &'a Setup,
    /// By id. Pods become Ready in that order.
    pub live: Vec<Pod>,
    pub terminating: Vec<Pod>,
    pub outcome: Outcome,
    last_id: u64,
    /// Starts count from then on.
    warm_up: u64,
}

impl<'a> Fleet<'a> {
    pub fn new(setup: &'a Setup, requests: usize, warm_up: u64) -> Self {
        let outcome = Outcome { strains: vec![0.0; requests], ..Outcome::default() };
        Self { setup, live: Vec::new(), terminating: Vec::new(), outcome, last_id: 0, warm_up }
    }

    /// `first_to_go` names pods.
    pub fn resize(&mut self, now: u64, wanted: usize, first_to_go: &[String]) {
        while self.live.len() < wanted {
            self.last_id += 1;
            self.outcome.pod_starts += u64::from(now >= self.warm_up);
            let created = (now > 0).then_some(now);
            self.live.push(Pod {
                id: self.last_id,
                ready_at: created.map_or(0, |now| now + self.setup.cold_start),
                created,
                engine: Engine::new(self.setup.model),
                held: 0,
            });
        }
        let excess = self.live.len() - wanted;
        let named = self.live.extract_if(.., |pod| first_to_go.contains(&pod.name()));
        self.terminating.extend(named.take(excess));
        // Like the ReplicaSet controller, the newest first. Such a pod is paid for until it is empty.
        self.terminating.extend(self.live.drain(wanted..));
    }

    pub fn pay_for_a_second(&mut self) {
        self.terminating.retain(|pod| pod.engine.in_flight() > 0);
        self.outcome.pods.push((self.live.len() + self.terminating.len()) as u32);
    }

    pub fn ready_at(&self, time: u64) -> usize {
        self.live.partition_point(|pod| pod.ready_at <= time)
    }
}
