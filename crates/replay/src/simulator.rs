//! Pods that queue requests, and a Deployment that starts and removes them. Times are milliseconds.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use crate::trace::Trace;

/// vLLM's, in seconds.
const BOUNDS: [f64; 16] = [
    0.3,
    0.5,
    0.8,
    1.0,
    1.5,
    2.0,
    2.5,
    5.0,
    10.0,
    15.0,
    20.0,
    30.0,
    40.0,
    50.0,
    60.0,
    f64::INFINITY,
];

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames, strum::Display,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Routing {
    LeastRequests,
    Random,
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// The requests that a pod runs at once.
    pub slots: u32,
    pub cold_start: u64,
    pub queue_wait: u64,
    pub percentile: f64,
    pub max_replicas: u32,
    pub routing: Routing,
}

pub struct Pod {
    pub id: u64,
    pub ready_at: u64,
    /// `None` for the pods that were there at first.
    pub created: Option<u64>,
    pub running: u32,
    queue: VecDeque<u32>,
    /// As in vLLM, a wait is counted when its request ends.
    pub waits: [(f64, f64); BOUNDS.len()],
}

impl Pod {
    pub fn waiting(&self) -> u32 {
        self.queue.len() as u32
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
    /// For each request. One that never began has the time until the trace's end.
    pub waits: Vec<u32>,
    /// For each second, the pods that are paid for.
    pub pods: Vec<u32>,
}

struct Simulator<'a> {
    trace: &'a Trace,
    slots: u32,
    /// Both by id. Pods become Ready in that order.
    live: Vec<Pod>,
    draining: Vec<Pod>,
    /// When a request ends, with its pod and itself.
    ends: BinaryHeap<Reverse<(u64, u64, u32)>>,
    waits: Vec<u32>,
}

pub fn simulate(trace: &Trace, setup: &Setup, scaler: &mut impl Scaler) -> Outcome {
    let (end, scored_from, requests) = (trace.end(), trace.warm_up(), &trace.requests);
    let waits = requests.iter().map(|it| (end - it.time).try_into().unwrap_or(u32::MAX)).collect();
    let mut it = Simulator {
        trace,
        slots: setup.slots,
        live: Vec::new(),
        draining: Vec::new(),
        ends: BinaryHeap::new(),
        waits,
    };
    let (mut outcome, mut random, mut next, mut last_id) =
        (Outcome::default(), fastrand::Rng::with_seed(1), 0, 0);
    for now in (0..end).step_by(1000) {
        let wanted =
            if now == 0 { first_fleet(trace, setup) } else { scaler.replicas(now, &it.live) };
        let wanted = wanted.clamp(1, setup.max_replicas) as usize;
        while it.live.len() < wanted {
            last_id += 1;
            let created = (now > 0).then_some(now);
            let (ready_at, waits) =
                (created.map_or(0, |now| now + setup.cold_start), BOUNDS.map(|bound| (bound, 0.0)));
            it.live.push(Pod {
                id: last_id,
                ready_at,
                created,
                running: 0,
                queue: VecDeque::new(),
                waits,
            });
            outcome.pod_starts += u64::from(now >= scored_from);
        }
        // Like the ReplicaSet controller, the newest first. Such a pod is paid for until it has
        // drained.
        it.draining.extend(it.live.drain(wanted..));
        it.draining.retain(|pod| pod.running > 0);
        outcome.pods.push((it.live.len() + it.draining.len()) as u32);

        while let Some(request) = requests.get(next).filter(|request| request.time < now + 1000) {
            it.finish_until(request.time);
            let ready = it.live.partition_point(|pod| pod.ready_at <= request.time);
            let chosen = match setup.routing {
                Routing::Random => random.usize(..ready),
                Routing::LeastRequests => (0..ready)
                    .min_by_key(|at| it.live[*at].running + it.live[*at].waiting())
                    .unwrap_or_default(),
            };
            it.live[chosen].queue.push_back(next as u32);
            it.start(it.live[chosen].id, request.time);
            next += 1;
        }
        it.finish_until(now + 999);
    }
    let scored = &it.waits[requests.partition_point(|request| request.time < scored_from)..];
    let late = scored.iter().filter(|wait| u64::from(**wait) > setup.queue_wait).count();
    outcome.late_percent = 100.0 * late as f64 / scored.len().max(1) as f64;
    outcome.gpu_hours =
        outcome.pods.iter().skip(scored_from as usize / 1000).map(|n| f64::from(*n)).sum::<f64>()
            / 3600.0;
    Outcome { waits: it.waits, ..outcome }
}

/// Every policy takes over a fleet that has 30% to spare in the first ten minutes.
fn first_fleet(trace: &Trace, setup: &Setup) -> u32 {
    let span = trace.end().min(600_000);
    let work: u64 = trace
        .requests
        .iter()
        .take_while(|it| it.time < span)
        .map(|it| u64::from(it.duration))
        .sum();
    (1.3 * work as f64 / span as f64 / f64::from(setup.slots)).ceil() as u32
}

fn find<'a>(live: &'a mut [Pod], draining: &'a mut [Pod], id: u64) -> Option<&'a mut Pod> {
    match live.binary_search_by_key(&id, |pod| pod.id) {
        Ok(at) => live.get_mut(at),
        Err(_) => draining.iter_mut().find(|pod| pod.id == id),
    }
}

impl Simulator<'_> {
    fn start(&mut self, id: u64, now: u64) {
        let Some(pod) =
            find(&mut self.live, &mut self.draining, id).filter(|pod| pod.running < self.slots)
        else {
            return;
        };
        let Some(index) = pod.queue.pop_front() else { return };
        let request = &self.trace.requests[index as usize];
        pod.running += 1;
        self.waits[index as usize] = (now - request.time).try_into().unwrap_or(u32::MAX);
        self.ends.push(Reverse((now + u64::from(request.duration), id, index)));
    }

    fn finish_until(&mut self, time: u64) {
        while let Some(Reverse((end, id, index))) =
            self.ends.peek().copied().filter(|next| next.0.0 <= time)
        {
            self.ends.pop();
            let wait = f64::from(self.waits[index as usize]) / 1000.0;
            if let Some(pod) = find(&mut self.live, &mut self.draining, id) {
                pod.running -= 1;
                pod.waits.iter_mut().for_each(|(bound, count)| *count += f64::from(wait <= *bound));
            }
            self.start(id, end);
        }
    }
}
