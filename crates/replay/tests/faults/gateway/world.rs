//! Runs one plan, and judges it as it goes. Times are steps.

use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;
use gpuscale_control::{Outcome, Rescale};
use gpuscale_gateway::time::Moment;
use gpuscale_replay::engine::{self, Size};
use gpuscale_replay::gateway::{Gateway, Ticket};

use super::api_server::ApiServer;
use super::gateway_pods::{Waking, Watches, wake};
use super::leader::Leader;
use super::plan::{IDLE_TIMEOUT, Kind, LAST_EVENT, LENGTH, Plan, SECOND};
use crate::deployment::Conditions;

/// With no fault at work, a request has a pod within a cold start and this.
const LONGEST_STARVING: u32 = 16 * SECOND;

#[derive(Default)]
pub struct Run {
    /// The first thing that was.
    pub wrong: Option<String>,
    pub log: Vec<String>,
    pub sleeps: usize,
    pub shrinks: usize,
    /// Requests that came between the announcing of a sleep and the pods' end.
    pub close_calls: usize,
}

struct Request {
    ticket: Ticket,
    pod: Option<String>,
}

struct Burst {
    until: u32,
    /// Requests a step.
    rate: f64,
}

struct World<'a> {
    plan: &'a Plan,
    now: u32,
    random: Rng,
    api: ApiServer,
    leader: Option<Leader>,
    gateway: Gateway<u32>,
    watches: [Watches; 2],
    requests: BTreeMap<u32, Request>,
    last_request: u32,
    burst: Burst,
    next_burst: Option<u32>,
    /// The replicas as the leader has decided them, and when its write lands.
    write: Option<(u32, Rescale)>,
    is_paused: bool,
    /// When a request last had a pod, or a reason to have none. The same for a whole queue.
    last_fed: u32,
    last_parted: u32,
    run: Run,
}

pub fn run(plan: &Plan) -> Run {
    let api = ApiServer::new(plan);
    let mut world = World {
        plan,
        now: 0,
        random: Rng::with_seed(!plan.seed),
        leader: None,
        api,
        gateway: Gateway::new(2),
        watches: Default::default(),
        requests: BTreeMap::new(),
        last_request: 0,
        burst: Burst { until: 0, rate: 0.0 },
        next_burst: None,
        write: None,
        is_paused: false,
        last_fed: 0,
        last_parted: 0,
        run: Run::default(),
    };
    while world.now < LENGTH && world.run.wrong.is_none() {
        world.apply_faults();
        world.reconcile();
        world.run_gateway_pods();
        world.send_requests();
        world.serve_requests();
        world.lead();
        world.judge();
        world.api.end_step();
        world.now += 1;
    }
    world.require(world.requests.is_empty(), "requests are never answered");
    world.require(
        world.api.workload.replicas == 0 && world.api.has_mark(),
        "it is not asleep in the end",
    );
    world.run
}

impl World<'_> {
    fn is_under(&self, kind: Kind) -> bool {
        self.plan.is_under(kind, self.now)
    }

    fn nanoseconds(&self) -> u64 {
        u64::from(self.now) * engine::SECOND / u64::from(SECOND)
    }

    fn note(&mut self, what: impl AsRef<str>) {
        self.run.log.push(format!("{:6}  {}", self.now, what.as_ref()));
    }

    fn require(&mut self, holds: bool, otherwise: &str) {
        if !holds {
            self.run.wrong.get_or_insert(format!("at step {}, {otherwise}", self.now));
        }
    }

    fn apply_faults(&mut self) {
        let now = self.nanoseconds();
        match self.is_under(Kind::ServerDown) {
            true => self.leader = None,
            false => drop(self.leader.get_or_insert_with(|| Leader::new(&self.api))),
        }
        for pod in 0..2 {
            let is_running = self.gateway.queue(pod).is_some();
            if is_running && self.is_under(Kind::Killed(pod)) {
                self.kill_gateway_pod(pod);
            } else if !is_running
                && !self.is_under(Kind::Killed(pod))
                && !self.is_under(Kind::ApiDown)
            {
                self.gateway.restart(now, pod);
            }
        }
        if self.is_under(Kind::Parted) {
            self.gateway.part(now);
            self.last_parted = self.now;
        } else {
            self.gateway.link_up(now);
        }
        let begins = |(kind, during): &(Kind, std::ops::Range<u32>)| {
            *kind == Kind::PodDeleted && during.start == self.now
        };
        if self.plan.faults.iter().any(begins) && self.api.workload.pods.pop().is_some() {
            self.note("a pod is deleted");
            self.end_requests_of_gone_pods();
        }
        self.pause_or_resume();
    }

    fn kill_gateway_pod(&mut self, pod: usize) {
        self.gateway.kill(self.nanoseconds(), pod);
        self.watches[pod] = Watches::default();
        self.requests.retain(|_, request| request.ticket.gateway_pod != pod);
    }

    /// A 0 that is set while the status has a mark cannot be told from a sleep.
    fn pause_or_resume(&mut self) {
        let is_seen_awake =
            !self.api.has_mark() && self.gateway.queues().all(|queue| !queue.would_wake());
        let may_pause = is_seen_awake && self.write.is_none() && self.api.workload.replicas > 0;
        let is_wanted = self.is_under(Kind::Paused);
        if !self.is_under(Kind::ApiDown) && is_wanted != self.is_paused && (may_pause || !is_wanted)
        {
            self.is_paused = is_wanted;
            self.api.workload.replicas = u32::from(!is_wanted);
            self.note(format!("paused: {is_wanted}"));
        }
    }

    fn reconcile(&mut self) {
        if !self.now.is_multiple_of(SECOND) || self.is_under(Kind::ApiDown) {
            return;
        }
        let conditions = Conditions {
            now: self.now / SECOND,
            cold_start: self.plan.cold_start,
            has_free_gpus: true,
            may_create: true,
        };
        self.api.workload.reconcile(conditions);
        let cut = self.end_requests_of_gone_pods();
        let follows_pause = (0..10 * SECOND)
            .any(|ago| self.plan.is_under(Kind::Paused, self.now.saturating_sub(ago)));
        self.require(cut == 0 || follows_pause, "a pod went with requests on it");
    }

    /// Gives their number.
    fn end_requests_of_gone_pods(&mut self) -> usize {
        let now = self.nanoseconds();
        let pods = &self.api.workload.pods;
        let is_gone = |name: &String| !pods.iter().any(|pod| pod.object.name == *name);
        let cut =
            self.requests.extract_if(.., |_, request| request.pod.as_ref().is_some_and(is_gone));
        cut.map(|(_, request)| self.gateway.end(now, request.ticket)).count()
    }

    fn run_gateway_pods(&mut self) {
        let now = self.nanoseconds();
        let reaches_api = !self.is_under(Kind::ApiDown);
        for pod in 0..2 {
            let is_watching = reaches_api && !self.is_under(Kind::FrozenWatch(pod));
            let mut waking = Waking::Nothing;
            self.gateway.edit(now, pod, |queue, now| {
                let watches = &mut self.watches[pod];
                let lag = if watches.has_listed() { self.plan.lags[pod] } else { 0 };
                let pods = &self.api.workload.pods;
                let answers =
                    |name: &str| pods.iter().any(|it| it.object.name == name && it.gets_requests());
                watches.show(self.api.as_it_was(lag).filter(|_| is_watching), queue, now, answers);
                if reaches_api {
                    waking = wake(&mut self.api, queue, now);
                }
            });
            match waking {
                Waking::Nothing => {}
                Waking::Woken => self.note(format!("gateway pod {pod} wakes it")),
                Waking::Paused => self.refuse_held(pod),
            }
        }
    }

    fn refuse_held(&mut self, pod: usize) {
        self.require(self.is_paused, "a sleep was taken for a pause");
        let now = self.nanoseconds();
        let is_held =
            |request: &Request| request.ticket.gateway_pod == pod && request.pod.is_none();
        for (_, request) in self.requests.extract_if(.., |_, request| is_held(request)) {
            self.gateway.end(now, request.ticket);
        }
    }

    /// A burst fades, so that the workload also shrinks while it has requests.
    fn send_requests(&mut self) {
        if self.now >= self.burst.until && self.requests.is_empty() && self.next_burst.is_none() {
            let pause = IDLE_TIMEOUT
                + self
                    .random
                    .choice([8, 8, 60])
                    .map(|most| self.random.u32(..most * SECOND))
                    .unwrap();
            self.next_burst = Some(self.now + pause);
        }
        let begins = self.next_burst.take_if(|time| self.now >= *time).is_some();
        if begins {
            let length = self.random.choice([1, 1, 20 * SECOND, 300 * SECOND]).unwrap();
            self.burst =
                Burst { until: self.now + length, rate: 0.05 * f64::from(self.plan.slots) };
        }
        self.burst.rate *= 0.999;
        let is_due = begins || (self.now < self.burst.until && self.random.f64() < self.burst.rate);
        let ready = Vec::from_iter((0..2).filter(|pod| self.watches[*pod].has_listed()));
        if let Some(pod) = self.random.choice(ready).filter(|_| is_due && self.now < LAST_EVENT) {
            self.last_request += 1;
            let ticket = self.gateway.arrive(self.nanoseconds(), pod, self.last_request).unwrap();
            self.requests.insert(self.last_request, Request { ticket, pod: None });
            let is_going =
                self.api.has_mark() && self.api.workload.pods.iter().any(|it| it.gets_requests());
            self.run.close_calls += usize::from(begins && is_going);
        }
    }

    fn serve_requests(&mut self) {
        let now = self.nanoseconds();
        for pod in &mut self.api.workload.pods {
            pod.engine.advance(now, |ended| {
                self.requests
                    .remove(&ended.id)
                    .inspect(|request| self.gateway.complete(now, request.ticket, None));
            });
        }
        while self.gateway.next_delivery().is_some() {
            self.gateway.deliver_next();
        }
        while let Some(started) = self.gateway.take_started() {
            let Some(request) = self.requests.get_mut(&started.request) else { continue };
            let mut pods = self.api.workload.pods.iter_mut();
            let Some(pod) =
                pods.find(|pod| *pod.object.name == *started.pod && pod.gets_requests())
            else {
                self.gateway.put_back(now, &started);
                continue;
            };
            request.pod = Some(pod.object.name.clone());
            self.gateway.forward(now, started.ticket);
            let size = Size::lasting(1.0 + 20.0 * self.random.f64().powi(3));
            pod.engine.accept(engine::Request { id: started.request, arrived: now, size });
        }
    }

    /// It reads early in each second, decides late in it, and its write takes half of one.
    fn lead(&mut self) {
        let reaches_api = !self.is_under(Kind::ApiDown);
        if let Some((_, rescale)) =
            self.write.take_if(|(time, _)| self.now >= *time).filter(|_| reaches_api)
        {
            self.land(&rescale);
        }
        let Some(mut leader) = self.leader.take() else { return };
        match self.now % SECOND {
            1 => self.read(&mut leader),
            8 if reaches_api => self.decide(&mut leader),
            _ => {}
        }
        self.leader = Some(leader);
    }

    fn read(&self, leader: &mut Leader) {
        if !self.is_under(Kind::ApiDown) {
            leader.watch(self.now, &self.api, [0, 1].map(|pod| self.gateway.queue(pod).is_some()));
        }
        if self.plan.has_page {
            leader.read_engines(self.now, &self.api);
        }
        for pod in (0..2).filter(|pod| !self.is_under(Kind::Unheard(*pod))) {
            if let Some(queue) = self.gateway.queue(pod) {
                leader.read_gateway(self.now, pod, &queue.page(self.nanoseconds() as Moment));
            }
        }
    }

    fn decide(&mut self, leader: &mut Leader) {
        let will_land = !self.plan.is_under(Kind::ApiDown, self.now + 5);
        let is_told = will_land && !self.is_under(Kind::AnswersLost);
        let outcome = if is_told { Outcome::Written } else { Outcome::Refused("timeout".into()) };
        let (rescale, report) = leader.step(self.now, &self.api, outcome);
        self.write = rescale.map(|rescale| (self.now + 5, rescale));
        if let Some(status) = report.status.filter(|_| !self.is_under(Kind::StatusWritesLost)) {
            let before = self.api.autoscaler.status.clone().unwrap_or_default();
            if (&before.draining, &before.asleep_since) != (&status.draining, &status.asleep_since)
            {
                self.note(format!("status: {:?} {:?}", status.draining, status.asleep_since));
            }
            Rc::make_mut(&mut self.api.autoscaler).status = Some(status);
        }
    }

    fn land(&mut self, rescale: &Rescale) {
        if self.api.workload.replicas != rescale.from {
            return;
        }
        for change in &rescale.cost_changes {
            let pod = self.api.workload.pods.iter_mut().find(|pod| pod.object.name == change.pod);
            pod.into_iter().for_each(|pod| pod.edit(|it| it.deletion_cost = change.cost));
        }
        self.api.workload.replicas = rescale.to();
        self.note(format!("from {}, {}", rescale.from, rescale.decision));
        if rescale.to() == 0 {
            self.run.sleeps += 1;
            let is_unheard = |pod: usize| {
                let has_been = (0..5 * SECOND).all(|ago| {
                    self.plan.is_under(Kind::Unheard(pod), self.now.saturating_sub(ago))
                });
                has_been
                    && self.watches[pod].has_listed()
                    && !self.plan.is_under(Kind::Killed(pod), self.now - 2 * SECOND)
            };
            self.require(
                !is_unheard(0) && !is_unheard(1),
                "it slept while a gateway pod was unheard",
            );
        } else if rescale.to() < rescale.from {
            self.run.shrinks += 1;
        }
    }

    fn judge(&mut self) {
        self.require(!self.is_paused || self.api.workload.replicas == 0, "a pause was ended");

        let at = |name: &str| {
            self.requests.values().filter(|it| it.pod.as_deref() == Some(name)).count()
        };
        let is_overfilled = self
            .api
            .workload
            .pods
            .iter()
            .any(|pod| at(&pod.object.name) > self.plan.slots as usize);
        let was_parted = self.now < self.last_parted + 60 * SECOND;
        self.require(!is_overfilled || was_parted, "a pod got more than its concurrency");

        let hinders = |(kind, during): &(Kind, std::ops::Range<u32>)| {
            during.contains(&self.now)
                && matches!(
                    kind,
                    Kind::ApiDown | Kind::FrozenWatch(_) | Kind::Parted | Kind::PodDeleted
                )
        };
        let is_fed =
            self.requests.is_empty() || self.requests.values().any(|request| request.pod.is_some());
        if is_fed || self.is_paused || self.plan.faults.iter().any(hinders) {
            self.last_fed = self.now;
        }
        self.require(
            self.now - self.last_fed <= self.plan.cold_start * SECOND + LONGEST_STARVING,
            "requests are stranded",
        );
    }
}
