//! Routing through a gateway. A slot that is freed is filled at that very moment, so the events of
//! all pods are taken in order. Times are nanoseconds.

use std::collections::HashMap;

use fastrand::Rng;
use foldhash::fast::FixedState;
use gpuscale_core::parse::GatewayPage;
use gpuscale_gateway::outcome::{Answer, Ending, Tokens};
use gpuscale_gateway::pool::{AtZero, Orders, Pool, Scale};
use gpuscale_gateway::prompt::{Block, Prompt};
use gpuscale_gateway::request::PodName;
use gpuscale_gateway::time::{Moment, from_seconds};

use super::network::{Network, Ticket};
use super::watches::Watches;
use crate::engine::{Ended, Event, MILLISECOND, Request, seconds};
use crate::kubernetes::{Kubernetes, Pod};
use crate::outage::{Outage, Outages};
use crate::record::{Record, Scaling};
use crate::time::Timing;

/// The pool is not told this.
const TOKEN_BYTES: f64 = 3.7;

pub struct Gateway {
    reads_prompts: bool,
    network: Network,
    /// For each gateway pod.
    watches: Vec<Watches>,
    /// By the request's id.
    forwarded: HashMap<u32, Forwarded, FixedState>,
    /// The requests of gateway pods that have died, until their pods are told.
    orphaned: Vec<Forwarded>,
    random: Rng,
}

struct Forwarded {
    ticket: Ticket,
    pod: PodName,
    held_seconds: f64,
}

impl Gateway {
    pub(super) fn new(pods: usize, reads_prompts: bool, seed: u64) -> Self {
        Self {
            reads_prompts,
            network: Network::new(pods),
            watches: Vec::from_iter((0..pods).map(|_| Watches::default())),
            forwarded: HashMap::default(),
            orphaned: Vec::new(),
            random: Rng::with_seed(seed),
        }
    }

    pub fn size(&self) -> usize {
        self.network.size()
    }

    pub fn is_running(&self, pod: usize) -> bool {
        self.network.pool(pod).is_some()
    }

    /// `None` while that pod is down. `now` is in milliseconds.
    pub fn page(&self, pod: usize, now: u64) -> Option<GatewayPage> {
        Some(self.network.pool(pod)?.page((now * MILLISECOND) as Moment))
    }

    pub fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.network.pools()
    }

    pub fn held(&self) -> usize {
        self.pools().map(Pool::held).sum()
    }

    pub fn forwarded(&self) -> usize {
        self.forwarded.len()
    }
}

/// Its pods, and what they see. `time` is in milliseconds.
impl Gateway {
    pub(crate) fn watch(
        &mut self,
        time: u64,
        timing: &Timing,
        outages: &Outages,
        objects: &Kubernetes,
    ) {
        let now = time * MILLISECOND;
        let reaches_api = !outages.has(Outage::ApiServer);
        for pod in 0..self.size() {
            match (self.is_running(pod), outages.has(Outage::GatewayPod(pod))) {
                (true, true) => self.kill(now, pod),
                (false, false) if reaches_api => self.network.start(now, pod),
                _ => {}
            }
        }
        let running = self.pools().count();
        for (pod, watches) in self.watches.iter_mut().enumerate() {
            let lag = if watches.have_listed() { timing.gateway_lags[pod % 2] } else { 0 };
            let is_watching = reaches_api && !outages.has(Outage::GatewayWatch(pod));
            let shown = objects.as_it_was(time.saturating_sub(lag)).filter(|_| is_watching);
            watches.reach_api = reaches_api;
            self.network.edit(now, pod, |pool, now| {
                if let Some(shown) = shown {
                    watches.show(shown, pool, now);
                    pool.set_gateway_pods(now, running);
                }
                watches.redial(objects, pool, now);
                read_caches(objects, pool, now);
                pool.tick(now);
            });
        }
        // A pod that has not listed yet takes no follower, and is not sent to.
        let is_listing = |pod: usize| self.is_running(pod) && !self.watches[pod].have_listed();
        if outages.has(Outage::GatewayLink) {
            self.network.part(now);
        } else if !(0..self.size()).any(is_listing) {
            self.network.link_up(now);
        }
    }

    pub(crate) fn share_out_held(&self, objects: &mut Kubernetes) {
        let held = self.held();
        let pods = &mut objects.workload.pods;
        let ready = pods.iter().filter(|pod| pod.is_ready()).count();
        for (position, pod) in pods.iter_mut().filter(|pod| pod.is_ready()).enumerate() {
            pod.held = ((held + position) / ready) as u32;
        }
    }

    fn kill(&mut self, now: u64, pod: usize) {
        self.network.kill(now, pod);
        self.watches[pod] = Watches::default();
        let its_own = self.forwarded.extract_if(|_, request| request.ticket.gateway_pod == pod);
        self.orphaned.extend(its_own.map(|(_, request)| request));
    }

    fn wake(&mut self, now: u64, pod: usize, objects: &mut Kubernetes, record: &mut Record) {
        let Some(pool) = self.network.pool(pod) else { return };
        if !self.watches[pod].reads_replicas(pool, now) {
            return;
        }
        let scale = match objects.workload.replicas {
            0 => Scale::Zero(Some(Orders::of(&objects.autoscaler))),
            replicas => Scale::Up(replicas),
        };
        let holds_some = pool.held() > 0;
        let mut at_zero = None;
        self.network.edit(now, pod, |pool, now| at_zero = pool.note_scale(now, now, &scale));
        let time = now / MILLISECOND;
        match at_zero {
            Some(AtZero::Wake) => {
                objects.workload.replicas = 1;
                record.scalings.push(Scaling { time, from: 0, to: 1, why: "the gateway".into() });
            }
            Some(AtZero::Refuse) if holds_some => {
                record.refusals.push(time);
                self.end_held(now, pod, u64::MAX);
            }
            _ => {}
        }
    }
}

/// The requests.
impl Gateway {
    pub(super) fn route(
        &mut self,
        request: Request,
        objects: &mut Kubernetes,
        record: &mut Record,
    ) {
        self.advance(request.arrived, objects, record);
        let mut ready = (0..self.watches.len()).filter(|pod| self.watches[*pod].have_listed());
        let position = self.random.choice(0..ready.clone().count());
        if let Some(pod) = position.and_then(|position| ready.nth(position)) {
            let now = request.arrived;
            let prompt = if self.reads_prompts { prompt_of(&request) } else { Prompt::default() };
            self.network.arrive(pod, request, prompt);
            self.dispatch(now, objects, record);
        }
    }

    pub(super) fn catch_up(&mut self, until: u64, objects: &mut Kubernetes, record: &mut Record) {
        self.advance(until, objects, record);
        // A batch goes on between two of its changes.
        objects.pods_mut().for_each(|pod| self.run_engine(pod, until, record));
    }

    fn advance(&mut self, until: u64, objects: &mut Kubernetes, record: &mut Record) {
        loop {
            let changes = objects.pods_mut().filter_map(|pod| Some((pod.next_change()?, pod)));
            let change = changes.min_by_key(|(time, _)| *time).filter(|(time, _)| *time <= until);
            let first = change.as_ref().map_or(until, |(time, _)| *time);
            let now = match (self.network.next_delivery().filter(|time| *time <= first), change) {
                (Some(time), _) => {
                    self.network.deliver_next();
                    time
                }
                (None, Some((time, pod))) => {
                    self.run_engine(pod, time, record);
                    time
                }
                (None, None) => return,
            };
            self.dispatch(now, objects, record);
        }
    }

    fn run_engine(&mut self, pod: &mut Pod, now: u64, record: &mut Record) {
        let mut answered = 0;
        pod.watch_until(now, |event| match event {
            Event::FirstToken(id) => {
                if let Some(request) = self.forwarded.get(&id) {
                    self.network.begin_answer(now, request.ticket);
                }
            }
            Event::Ended(ended) => answered += u32::from(self.answer(now, &ended, record)),
        });
        pod.connections -= answered;
    }

    /// Says whether its client was still there.
    fn answer(&mut self, now: u64, ended: &Ended, record: &mut Record) -> bool {
        let Some(Forwarded { ticket, held_seconds, .. }) = self.forwarded.remove(&ended.id) else {
            return false;
        };
        record.note(&Ended {
            waited: ended.waited + held_seconds,
            first_token: ended.first_token + held_seconds,
            ..*ended
        });
        // An engine with slots gives its answer whole.
        self.network.begin_answer(now, ticket);
        self.network.end(now, ticket, Answer { tokens: tokens(ended, now), ..Answer::whole(200) });
        true
    }

    /// Hands the requests that have a slot to their pods, and wakes the workload if need be.
    pub(crate) fn dispatch(&mut self, now: u64, objects: &mut Kubernetes, record: &mut Record) {
        for orphan in self.orphaned.drain(..) {
            disconnect(&orphan, objects);
        }
        while let Some(granted) = self.network.take_granted() {
            let is_meant = |pod: &&mut Pod| *pod.object.name == *granted.pod && pod.listens();
            let Some(pod) = objects.pods_mut().find(is_meant) else {
                self.network.put_back(now, &granted);
                continue;
            };
            self.run_engine(pod, now, record);
            self.network.forward(now, granted.ticket);
            pod.connections += 1;
            let held_seconds = seconds(now - granted.request.arrived);
            let forwarded = Forwarded { ticket: granted.ticket, pod: granted.pod, held_seconds };
            self.forwarded.insert(granted.request.id, forwarded);
            pod.engine.accept(Request { arrived: now, ..granted.request });
        }
        (0..self.size()).for_each(|pod| self.wake(now, pod, objects, record));
    }

    pub(super) fn give_up(&mut self, now: u64, arrived_before: u64, objects: &mut Kubernetes) {
        (0..self.size()).for_each(|pod| self.end_held(now, pod, arrived_before));
        for pod in objects.pods_mut() {
            pod.engine.give_up(arrived_before, |request| {
                if let Some(Forwarded { ticket, .. }) = self.forwarded.remove(&request.id) {
                    pod.connections -= 1;
                    self.network.end(now, ticket, Answer::default());
                }
            });
        }
    }

    /// Gives the number of the requests.
    pub(super) fn cut(&mut self, now: u64, pod: &str, objects: &mut Kubernetes) -> u32 {
        let cut = Vec::from_iter(self.forwarded.extract_if(|_, request| *request.pod == *pod));
        for (_, request) in &cut {
            disconnect(request, objects);
            self.network.end(
                now,
                request.ticket,
                Answer { ending: Ending::Cut, ..Answer::whole(502) },
            );
        }
        cut.len() as u32
    }

    /// No pod stays closed.
    pub(super) fn finish(&mut self, now: u64, objects: &mut Kubernetes, record: &mut Record) {
        self.advance(now, objects, record);
        let Orders { author, limit, batch, .. } = Orders::of(&objects.autoscaler);
        let orders = Orders { author, limit, batch, ..Orders::default() };
        self.network.edit_all(now, |pool, now| pool.set_orders(now, &orders));
        self.dispatch(now, objects, record);
        self.advance(u64::MAX, objects, record);
    }

    fn end_held(&mut self, now: u64, pod: usize, arrived_before: u64) {
        let old = self.network.held_at(pod).take_while(|(_, it)| it.arrived < arrived_before);
        for ticket in Vec::from_iter(old.map(|(ticket, _)| ticket)) {
            self.network.end(now, ticket, Answer::default());
        }
    }
}

fn prompt_of(request: &Request) -> Prompt {
    let bytes = |tokens: u32| (f64::from(tokens) * TOKEN_BYTES) as u32;
    let blocks = request.blocks().scan(0, |end, (hash, tokens)| {
        *end += tokens;
        Some(Block { hash, end: bytes(*end) })
    });
    Prompt { size: bytes(request.size.input_tokens), blocks: blocks.collect() }
}

fn read_caches(objects: &Kubernetes, pool: &mut Pool, now: Moment) {
    for name in pool.take_pods_to_read(now) {
        let pod = objects.pods().find(|pod| *pod.object.name == *name);
        if let Some(cache) = pod.and_then(|pod| pod.engine.kv_cache()) {
            pool.note_cache(&name, cache);
        }
    }
}

fn disconnect(request: &Forwarded, objects: &mut Kubernetes) {
    if let Some(pod) = objects.pods_mut().find(|pod| *pod.object.name == *request.pod) {
        pod.connections = pod.connections.saturating_sub(1);
    }
}

/// As two that are one mean time apart. An engine with slots has none.
fn tokens(ended: &Ended, now: u64) -> Option<Tokens> {
    let first = now as Moment - from_seconds(ended.took - ended.first_token);
    let last = first + from_seconds(ended.time_per_token);
    (ended.first_token > 0.0).then_some(Tokens { first, last, count: 2 })
}
