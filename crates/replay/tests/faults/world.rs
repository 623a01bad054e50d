//! Runs one scenario, a second at a time.

use fastrand::Rng;
use gpuscale_core::parse::Counters;
use gpuscale_replay::engine::{Request, SECOND};
use gpuscale_replay::setup::Routing;

use crate::deployment::{Conditions, Deployment, Life, Pod, Template};
use crate::fault::{Fault, Kind, SLOW_START};
use crate::scaler::Scaler;
use crate::scenario::{Goal, LENGTH, Scenario, Signal};
use crate::server::{Figures, Server};

const CANARIES: u32 = 2;
const STICKY_PODS: usize = 3;

#[derive(Default)]
pub struct Run {
    /// For each second.
    pub replicas: Vec<u32>,
    pub scalings: Vec<Scaling>,
    /// The pods that a fault took out of service.
    pub lost: u32,
    /// The last second at which a fault was at work, a rollout under way, or a lost pod of an
    /// ordered StatefulSet waiting for its turn.
    pub last_fault: u32,
}

pub struct Scaling {
    pub time: u32,
    pub from: u32,
    pub to: u32,
    /// The pods that the load then took at the least.
    pub need: f64,
    pub why: String,
}

struct World<'a> {
    scenario: &'a Scenario,
    faults: &'a [Fault],
    now: u32,
    workload: Deployment,
    canary: Option<Deployment>,
    server: Server,
    scaler: Scaler,
    /// The requests are the same in a run and its twin. The rest of chance is not.
    traffic: Rng,
    chance: Rng,
    next_request: f64,
    /// By fault: the names of the pods that it struck.
    struck: Vec<Vec<String>>,
    /// At the first fault.
    replicas_before: u32,
    run: Run,
}

pub fn run(scenario: &Scenario, faults: &[Fault]) -> Run {
    let mut world = World::new(scenario, faults);
    for now in 0..LENGTH {
        world.now = now;
        world.apply_faults();
        world.reconcile();
        world.serve_requests();
        world.watch();
        world.read_pages();
        world.scale();
    }
    world.run
}

fn template(scenario: &Scenario, revision: u32, size: u32) -> Template {
    Template { revision, model: scenario.model(size), size, can_start: true, clock_ahead: 0 }
}

fn fleet(scenario: &Scenario, name: &'static str, size: u32) -> Deployment {
    let replicas = (1.3 * scenario.need(scenario.load(0), scenario.slots * size)).ceil() as u32;
    Deployment::new(name, scenario.is_ordered_stateful_set, replicas, template(scenario, 1, size))
}

/// Every count, as a function makes it of the true one.
fn recount(counters: &mut Counters, count: impl Fn(f64) -> f64) {
    counters.completed = counters.completed.map(&count);
    for histogram in
        [&mut counters.waits, &mut counters.first_tokens, &mut counters.times_per_token]
    {
        histogram.iter_mut().for_each(|(_, requests)| *requests = count(*requests));
    }
    if let Some(sum) = &mut counters.token_times {
        sum.count = count(sum.count);
        sum.seconds = count(sum.seconds);
    }
}

impl<'a> World<'a> {
    fn new(scenario: &'a Scenario, faults: &'a [Fault]) -> Self {
        let size = faults.iter().map(|fault| fault.kind.first_size()).max().unwrap_or(1);
        let workload = fleet(scenario, "llm", size);
        let mut server = Server::new();
        Self {
            scenario,
            faults,
            now: 0,
            scaler: Scaler::new(scenario, workload.reference(), &mut server),
            workload,
            canary: None,
            server,
            traffic: Rng::with_seed(scenario.seed),
            chance: Rng::with_seed(!scenario.seed),
            next_request: 0.0,
            struck: vec![Vec::new(); faults.len()],
            replicas_before: 0,
            run: Run::default(),
        }
    }

    fn is_under(&self, kind: Kind) -> bool {
        self.faults.iter().any(|fault| fault.kind == kind && fault.during.contains(&self.now))
    }

    fn apply_faults(&mut self) {
        for (number, fault) in self.faults.iter().enumerate() {
            if self.now == fault.during.start {
                self.struck[number] = self.victims(fault);
                self.begin(number);
            } else if self.now == fault.during.end {
                self.end(number);
            }
        }
        let is_at_work = self.faults.iter().any(|fault| fault.during.contains(&self.now));
        if self.faults.iter().map(|fault| fault.during.start).min() == Some(self.now) {
            self.replicas_before = self.workload.replicas;
        }
        let goes_on = self.run.last_fault + 1 == self.now
            && self.workload.keeps_a_pod_waiting(self.replicas_before);
        if is_at_work || goes_on || self.workload.is_rolling_out() {
            self.run.last_fault = self.now;
        }
    }

    fn victims(&mut self, fault: &Fault) -> Vec<String> {
        let mut pods: Vec<&Pod> =
            self.workload.pods.iter().filter(|it| it.gets_requests()).collect();
        self.chance.shuffle(&mut pods);
        let some = (pods.len() as f64 * fault.share).ceil() as usize;
        let count = match fault.kind {
            Kind::PodsLost | Kind::CrashLoop | Kind::Restart | Kind::NodeDies => some,
            Kind::StaysUnready => some.div_ceil(2),
            Kind::BusiestPagesStall => {
                pods.sort_by_key(|pod| std::cmp::Reverse(pod.engine.in_flight()));
                some
            }
            _ => 1,
        };
        pods.iter().take(count).map(|pod| pod.object.name.clone()).collect()
    }

    fn begin(&mut self, number: usize) {
        let Fault { kind, during, .. } = &self.faults[number];
        let (now, until, struck) = (during.start, during.end, &self.struck[number]);
        let is_struck = |pod: &Pod| struck.contains(&pod.object.name);
        let pods = self.workload.pods.iter_mut().filter(|pod| is_struck(pod));
        let next = template(self.scenario, 2, 1);
        match (kind, &mut self.scaler) {
            (Kind::Rollout { .. }, _) => self.workload.template = next,
            (Kind::BadImage, _) => self.workload.template = Template { can_start: false, ..next },
            (Kind::ClockAhead, _) => {
                self.workload.template = Template { clock_ahead: 600_000, ..next }
            }
            (Kind::PodsLost | Kind::Quota | Kind::SlowStart, _) => {
                self.workload.pods.retain(|pod| !is_struck(pod));
                self.workload.next_start = (*kind == Kind::SlowStart).then_some(SLOW_START);
            }
            (Kind::CrashLoop | Kind::Restart, _) => pods.for_each(|pod| pod.crash(now, until)),
            (Kind::NodeDies, _) => {
                pods.for_each(|pod| pod.life = Life::NodeDead { since: now, until })
            }
            (Kind::Hang, _) => pods.for_each(|pod| pod.is_hung = true),
            (Kind::ReadinessFlap | Kind::StaysUnready, _) => {
                pods.for_each(|pod| pod.fail_probe(now, until))
            }
            (Kind::Canary, _) => {
                self.canary = Some(Deployment::new("canary", false, CANARIES, next))
            }
            (Kind::Edit, Scaler::Ours(ours)) => ours.edit(|it| it.spec.max_replicas += 1),
            (Kind::Failover, Scaler::Ours(ours)) => ours.fail_over(now),
            (Kind::NewTarget, Scaler::Ours(ours)) => {
                self.workload = fleet(self.scenario, "next", 1);
                self.workload.show_starts_of(self.scenario.cold_start);
                ours.edit(|it| it.spec.scale_target_ref.name = "next".into());
            }
            _ => {}
        }
        use Kind::*;
        match kind {
            PodsLost | Quota | SlowStart | CrashLoop | Restart | NodeDies | Hang | StaysUnready => {
                self.run.lost += struck.len() as u32;
            }
            // It takes a quarter of the pods away, and as many more than that cannot start.
            BadImage => {
                self.run.lost += self.workload.replicas / 4 + self.workload.replicas.div_ceil(4)
            }
            _ => {}
        }
    }

    fn end(&mut self, number: usize) {
        match self.faults[number].kind {
            Kind::BadImage => self.workload.template = template(self.scenario, 1, 1),
            Kind::Canary => self.canary = None,
            Kind::Hang => {
                let hung = self.workload.pods.iter_mut().filter(|pod| pod.is_hung);
                hung.filter(|pod| pod.has_page()).for_each(|pod| pod.crash(self.now, self.now + 1));
            }
            _ => {}
        }
    }

    fn reconcile(&mut self) {
        self.workload.reconcile(Conditions {
            now: self.now,
            cold_start: self.scenario.cold_start,
            has_free_gpus: !self.is_under(Kind::PodsLost),
            may_create: !self.is_under(Kind::Quota),
        });
    }

    /// The requests of the second that ends now.
    fn serve_requests(&mut self) {
        let Scenario { request_seconds, routing, has_long_tail, sticky_share, .. } = *self.scenario;
        let rate = self.scenario.load(self.now) / request_seconds;
        let canary = self.canary.iter_mut().flat_map(|canary| &mut canary.pods);
        let mut pods: Vec<&mut Pod> = self.workload.pods.iter_mut().chain(canary).collect();
        pods.sort_by_key(|pod| !pod.gets_requests());
        let ready = pods.partition_point(|pod| pod.gets_requests());
        while self.next_request < f64::from(self.now) {
            let mut exponential = || -(1.0 - self.traffic.f64()).ln();
            let time = (self.next_request * SECOND as f64) as u64;
            self.next_request += exponential() / rate;
            let length = if has_long_tail { exponential() } else { 0.5 + self.traffic.f64() };
            if ready == 0 {
                continue;
            }
            let mut chosen = self.chance.usize(..ready);
            if sticky_share > 0.0 && self.chance.f64() < sticky_share {
                chosen = self.chance.usize(..ready.min(STICKY_PODS));
            } else if routing == Routing::LeastRequests {
                pods[..ready].iter_mut().for_each(|pod| pod.advance(time));
                let in_turn = (0..ready).map(|step| (chosen + step) % ready);
                chosen = in_turn.min_by_key(|at| pods[*at].engine.in_flight()).unwrap();
            }
            pods[chosen].advance(time);
            let size = self.scenario.request_size(length);
            pods[chosen].engine.accept(Request { id: 0, arrived: time, size });
        }
        pods.iter_mut().for_each(|pod| pod.advance(u64::from(self.now) * SECOND));
    }

    fn watch(&mut self) {
        if self.is_under(Kind::ApiPause) {
            return;
        }
        let workloads = [&self.workload].into_iter().chain(&self.canary);
        workloads.clone().for_each(|workload| self.server.watch_workload(workload));
        if !self.is_under(Kind::FrozenPodWatch) {
            self.server.watch_pods(self.now, workloads.flat_map(|workload| &workload.pods));
        }
    }

    fn read_pages(&mut self) {
        let reads_gpus =
            matches!(self.scenario.goal, Goal::Target(Signal::Gpu) | Goal::Hpa(Signal::Gpu));
        let canary = self.canary.iter().flat_map(|canary| &canary.pods);
        for pod in self.workload.pods.iter().chain(canary).filter(|pod| pod.has_page()) {
            match self.figures(pod) {
                Some(figures) if reads_gpus => self.server.read_gpu(self.now, pod, figures),
                Some(figures) => self.server.read_engine(self.now, pod, figures),
                None => {}
            }
        }
    }

    /// `None` if its page stalls.
    fn figures(&self, pod: &Pod) -> Option<Figures> {
        let engine = &pod.engine;
        let (running, waiting) = (engine.running().into(), engine.waiting().into());
        let mut figures = Figures { running, waiting, counters: engine.counters().clone() };
        recount(&mut figures.counters, |count| count + pod.ended_before);
        let faults = self.faults.iter().zip(&self.struck);
        for (fault, struck) in faults.filter(|(fault, _)| fault.during.contains(&self.now)) {
            match fault.kind {
                Kind::PagesStall => return None,
                _ if !struck.contains(&pod.object.name) => {}
                Kind::BusiestPagesStall => return None,
                Kind::WrongRunning(count) => figures.running = count,
                Kind::WrongWaiting(count) => figures.waiting = count,
                Kind::WrongCounter(count) => recount(&mut figures.counters, |_| count),
                _ => {}
            }
        }
        Some(figures)
    }

    fn scale(&mut self) {
        let can_write = !self.is_under(Kind::ApiPause);
        if can_write
            && let Some((to, why)) = self.scaler.decide(self.now, &mut self.server, &self.workload)
        {
            let from = std::mem::replace(&mut self.workload.replicas, to);
            self.run.scalings.push(Scaling { time: self.now, from, to, need: self.need(), why });
        }
        self.run.replicas.push(self.workload.replicas);
    }

    /// In pods like the largest that it has, for its own share of the load.
    fn need(&self) -> f64 {
        let size = self.workload.pods.iter().map(|pod| pod.template.size).max();
        let slots = self.scenario.slots * size.unwrap_or(self.workload.template.size);
        let need = self.scenario.need(self.scenario.load(self.now), slots);
        // The load that a canary gives back is a rise, which the readings take a while to show.
        let shares_load = |fault: &Fault| {
            fault.kind == Kind::Canary
                && (fault.during.start..fault.during.end + 15).contains(&self.now)
        };
        if self.faults.iter().any(shares_load) { need - f64::from(CANARIES) } else { need }
    }
}
