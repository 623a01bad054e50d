//! One trace in the world under one scaler, and what that comes to. Times are milliseconds.

use std::ops::{AddAssign, Range};
use std::time::Duration;

use gpuscale_api::autoscaler::Objective;
use gpuscale_sim::front::Front;
use gpuscale_sim::kubernetes::nodes::Tenancy;
use gpuscale_sim::kubernetes::{Kind, Kubernetes, Template, Workload};
use gpuscale_sim::scaler::{Leader, Scaler, Signal};
use gpuscale_sim::{SECOND, Timing, World};

use crate::setup::{BatchSetup, Setup};
use crate::trace::Trace;

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// These are of what is scored.
    pub gpu_hours: f64,
    /// Of the nodes, where there are such.
    pub billed_gpu_hours: Option<f64>,
    pub late_percent: f64,
    pub cold_percent: f64,
    /// Those that waited for longer than they may. The two before are then of the other requests.
    pub batch_late_percent: Option<f64>,
    pub pod_starts: u64,
    /// Where prompts share blocks: their tokens that the engines had cached, and by prefix routing the
    /// prompts that went to a warm pod.
    pub cached_percent: Option<f64>,
    pub warm_percent: Option<f64>,
    /// And these of the whole trace, as in the world's `Record`.
    pub strains: Vec<f32>,
    pub cold: Vec<u32>,
    pub batch: Vec<u32>,
    pub pods: Vec<u32>,
    pub bursts: Vec<Range<u64>>,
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
        let paid = self.pods.iter().skip((start / SECOND) as usize);
        Score {
            pod_seconds: paid.copied().map(u64::from).sum(),
            requests: scored.len() - self.batch.iter().filter(|it| **it as usize >= first).count(),
            late: scored.iter().filter(|strain| **strain > 1.0).count(),
            cold: self.cold.iter().filter(|position| **position as usize >= first).count(),
        }
    }
}

/// A world's counters at one time.
#[derive(Default)]
struct Counts {
    pod_starts: u32,
    prompt_tokens: f64,
    cached_tokens: f64,
    prompts: f64,
    warm_prompts: f64,
}

impl Counts {
    fn of(world: &World) -> Self {
        let warmth =
            world.front.gateway().into_iter().flat_map(|it| it.pools()).map(|it| it.warmth());
        let (prompts, warm_prompts) =
            warmth.fold((0.0, 0.0), |(all, warm), it| (all + it.prompts, warm + it.warm_prompts));
        Self {
            pod_starts: world.kubernetes.workload.created,
            prompt_tokens: world.record.prompt_tokens as f64,
            cached_tokens: world.record.cached_tokens as f64,
            prompts,
            warm_prompts,
        }
    }
}

/// gpuscale's own controller, on what vLLM publishes.
pub fn controller() -> Leader {
    Leader::new(Some(Signal::Requests))
}

pub fn simulate(trace: &Trace, setup: &Setup, scaler: &mut impl Scaler) -> Outcome {
    simulate_until(trace, trace.end(), setup, scaler)
}

/// For a time that may go on after its last request.
pub fn simulate_until(trace: &Trace, end: u64, setup: &Setup, scaler: &mut impl Scaler) -> Outcome {
    let mut world = new_world(setup, trace.beginning, first_fleet(trace, end, setup));
    world.record.strains.reserve_exact(trace.requests.len());
    let mut requests = trace.requests.iter().enumerate().peekable();
    let mut unscored = Counts::default();
    loop {
        if world.now < trace.warm_up() {
            unscored = Counts::of(&world);
        }
        while let Some((position, request)) =
            requests.next_if(|(_, it)| it.time < world.next_tick())
        {
            let blocks = request.prompt.map(|prompt| trace.prefixes.blocks(prompt));
            let is_batch = setup.gateway.batch.is_some_and(|batch| batch.includes(position));
            world.send_prompt(request.time, request.size, blocks, is_batch);
        }
        if world.next_tick() >= end {
            break;
        }
        world.tick(scaler);
    }
    let all = Counts::of(&world);
    let percent = |part: fn(&Counts) -> f64, whole: fn(&Counts) -> f64| {
        let whole = Some(whole(&all) - whole(&unscored)).filter(|whole| *whole > 0.0)?;
        (!trace.prefixes.is_empty()).then(|| 100.0 * (part(&all) - part(&unscored)) / whole)
    };
    // Work that has been put off beyond the end is not free.
    let unanswered = world.record.batch_waits.iter().filter(|(_, waited)| waited.is_infinite());
    let put_off: f64 =
        unanswered.map(|(at, _)| setup.work(trace.requests[*at as usize].size)).sum();
    let mut record = world.finish();
    let batch = Vec::from_iter(record.batch_waits.iter().map(|(position, _)| *position));
    batch.iter().for_each(|position| record.strains[*position as usize] = 0.0);
    let batch_late_percent = setup.gateway.batch.map(|BatchSetup { wait, .. }| {
        let late = record.batch_waits.iter().filter(|(_, waited)| *waited > wait.as_secs_f32());
        100.0 * late.count() as f64 / batch.len().max(1) as f64
    });
    let billed = record.billed.iter().skip((trace.warm_up() / SECOND) as usize);
    let billed: f64 = billed.copied().map(f64::from).sum();
    let outcome = Outcome {
        billed_gpu_hours: setup.nodes.map(|_| (billed + put_off) / 3600.0),
        pod_starts: (all.pod_starts - unscored.pod_starts).into(),
        cached_percent: percent(|it| it.cached_tokens, |it| it.prompt_tokens),
        warm_percent: percent(|it| it.warm_prompts, |it| it.prompts),
        batch_late_percent,
        batch,
        strains: record.strains,
        cold: record.cold,
        pods: record.pods,
        bursts: record.bursts,
        ..Outcome::default()
    };
    let Score { pod_seconds, requests, late, cold } = outcome.score_from(trace.warm_up(), trace);
    Outcome {
        late_percent: 100.0 * late as f64 / requests.max(1) as f64,
        cold_percent: 100.0 * cold as f64 / requests.max(1) as f64,
        gpu_hours: (pod_seconds as f64 + put_off) / 3600.0,
        ..outcome
    }
}

/// Every policy takes over a fleet that has 30% to spare in the first ten minutes.
fn first_fleet(trace: &Trace, end: u64, setup: &Setup) -> u32 {
    let span = end.min(600 * SECOND);
    let first = trace.requests.iter().take_while(|request| request.time < span);
    let work: f64 = first.map(|request| setup.work(request.size)).sum();
    let replicas = (1.3 * work * 1000.0 / span as f64).ceil() as u32;
    replicas.max(setup.min_replicas.max(1)).min(setup.max_replicas)
}

fn new_world(setup: &Setup, beginning: i64, replicas: u32) -> World {
    let template = Template { beginning, ..Template::new(setup.model, setup.cold_start) };
    let mut workload = Workload::new("replay", Kind::Deployment, replicas, template);
    if !setup.schedules.is_empty() {
        // Or the first window would come before any start has been watched.
        workload.show_cold_starts();
    }
    let text = |limit: Option<Duration>| limit.map(|it| format!("{}s", it.as_secs_f64()));
    let count = |count: u32| count.try_into().unwrap_or(i32::MAX);
    let kubernetes = Kubernetes::new(workload, |spec| {
        spec.min_replicas = count(setup.min_replicas);
        spec.max_replicas = count(setup.max_replicas);
        spec.schedules = setup.schedules.clone();
        spec.objective = Some(Objective {
            queue_wait: text(setup.limits.queue_wait),
            first_token: text(setup.limits.first_token),
            time_per_token: text(setup.limits.time_per_token),
            batch_wait: text(setup.gateway.batch.map(|batch| batch.wait)),
            percentile: setup.percentile,
        });
        spec.idle_timeout = text(Some(setup.gateway.idle_timeout));
        spec.concurrency = setup.concurrency().map(count);
    });
    let kubernetes = kubernetes.on_nodes(setup.nodes.map(Tenancy::new));
    let front = Front::new(setup.routing, setup.gateway.pods, 1);
    World::new(kubernetes, front, Timing { tick: setup.step, ..Timing::PROMPT }, setup.limits)
}
