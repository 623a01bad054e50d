//! A Deployment that starts and removes pods, and a router before them. Times are milliseconds.

use crate::engine::{self, Ended, Engine, MILLISECOND};
use crate::setup::{Routing, Setup};
use crate::trace::{Request, Trace};

pub struct Pod {
    pub id: u64,
    pub ready_at: u64,
    /// `None` for the pods that were there at first.
    pub created: Option<u64>,
    pub engine: Engine,
}

impl Pod {
    /// As its page has them.
    pub fn in_flight(&self) -> u32 {
        self.engine.running() + self.engine.waiting()
    }
}

pub trait Scaler {
    /// Called each second, with the pods that are not terminating, oldest first. Gives the replicas
    /// from now on.
    fn replicas(&mut self, now: u64, pods: &[Pod]) -> u32;
}

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub gpu_hours: f64,
    pub late_percent: f64,
    pub pod_starts: u64,
    /// For each request. See `Limits::strain`.
    pub strains: Vec<f32>,
    /// For each second, the pods that are paid for.
    pub pods: Vec<u32>,
}

struct Simulator<'a> {
    setup: &'a Setup,
    /// By id. Pods become Ready in that order.
    live: Vec<Pod>,
    draining: Vec<Pod>,
    last_id: u64,
    random: fastrand::Rng,
    outcome: Outcome,
}

pub fn simulate(trace: &Trace, setup: &Setup, scaler: &mut impl Scaler) -> Outcome {
    let mut world = Simulator {
        setup,
        live: Vec::new(),
        draining: Vec::new(),
        last_id: 0,
        random: fastrand::Rng::with_seed(1),
        outcome: Outcome { strains: vec![0.0; trace.requests.len()], ..Outcome::default() },
    };
    let mut requests = trace.requests.iter().zip(0..).peekable();
    for now in (0..trace.end()).step_by(1000) {
        let wanted =
            if now == 0 { first_fleet(trace, setup) } else { scaler.replicas(now, &world.live) };
        let started = world.resize(now, wanted.clamp(1, setup.max_replicas) as usize);
        if now >= trace.warm_up() {
            world.outcome.pod_starts += started;
        }
        while let Some((request, id)) = requests.next_if(|(request, _)| request.time < now + 1000) {
            world.route(id, request);
        }
        world.advance_all((now + 999) * MILLISECOND);
    }
    // What is left runs to its end, and is not paid for.
    world.advance_all(u64::MAX);
    score(world.outcome, trace)
}

/// Every policy takes over a fleet that has 30% to spare in the first ten minutes.
fn first_fleet(trace: &Trace, setup: &Setup) -> u32 {
    let span = trace.end().min(600_000);
    let first = trace.requests.iter().take_while(|request| request.time < span);
    let work: f64 = first.map(|request| setup.work(request.size)).sum();
    (1.3 * work * 1000.0 / span as f64).ceil() as u32
}

fn score(outcome: Outcome, trace: &Trace) -> Outcome {
    let first = trace.requests.partition_point(|request| request.time < trace.warm_up());
    let scored = &outcome.strains[first..];
    let late = scored.iter().filter(|strain| **strain > 1.0).count();
    let paid = outcome.pods.iter().skip(trace.warm_up() as usize / 1000);
    Outcome {
        late_percent: 100.0 * late as f64 / scored.len().max(1) as f64,
        gpu_hours: paid.map(|count| f64::from(*count)).sum::<f64>() / 3600.0,
        ..outcome
    }
}

impl Simulator<'_> {
    /// Gives the pods that it has started.
    fn resize(&mut self, now: u64, wanted: usize) -> u64 {
        let missing = wanted.saturating_sub(self.live.len()) as u64;
        for _ in 0..missing {
            self.last_id += 1;
            let created = (now > 0).then_some(now);
            self.live.push(Pod {
                id: self.last_id,
                ready_at: created.map_or(0, |now| now + self.setup.cold_start),
                created,
                engine: Engine::new(self.setup.model),
            });
        }
        // Like the ReplicaSet controller, the newest first. Such a pod is paid for until it has
        // drained.
        self.draining.extend(self.live.drain(wanted..));
        self.draining.retain(|pod| pod.engine.in_flight() > 0);
        self.outcome.pods.push((self.live.len() + self.draining.len()) as u32);
        missing
    }

    fn route(&mut self, id: u32, request: &Request) {
        let arrived = request.time * MILLISECOND;
        let ready = self.live.partition_point(|pod| pod.ready_at <= request.time);
        let candidates = match self.setup.routing {
            Routing::LeastRequests => &mut self.live[..ready],
            Routing::Random => &mut self.live[self.random.usize(..ready)..][..1],
        };
        for pod in candidates.iter_mut() {
            pod.engine.advance(arrived, |ended| self.outcome.note(ended, self.setup));
        }
        if let Some(pod) = candidates.iter_mut().min_by_key(|pod| pod.engine.in_flight()) {
            pod.engine.accept(engine::Request { id, arrived, size: request.size });
        }
    }

    fn advance_all(&mut self, nanoseconds: u64) {
        for pod in self.live.iter_mut().chain(&mut self.draining) {
            pod.engine.advance(nanoseconds, |ended| self.outcome.note(ended, self.setup));
        }
    }
}

impl Outcome {
    fn note(&mut self, ended: &Ended, setup: &Setup) {
        self.strains[ended.id as usize] = setup.limits.strain(ended);
    }
}
