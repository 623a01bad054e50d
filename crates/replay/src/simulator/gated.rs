//! Routing through a gateway. A slot that is freed is filled at that very moment, so the events of
//! all pods are taken in order. Times are nanoseconds, unless a pod's.

use gpuscale_core::parse::GatewayPage;
use gpuscale_gateway::outcome::Tokens;
use gpuscale_gateway::pool::Orders;
use gpuscale_gateway::request::PodName;
use gpuscale_gateway::time::{Moment, from_seconds};

use super::fleet::Fleet;
use super::router::Router;
use crate::engine::{self, Ended, MILLISECOND, seconds};
use crate::gateway::{Gateway, Started, Ticket};
use crate::setup::Setup;
use crate::trace::Request;

pub struct Gated {
    gateway: Gateway<engine::Request>,
    /// The pods that the gateway knows.
    known: Vec<Known>,
    /// By the request's position: its ticket, and the seconds for which it was held.
    forwarded: foldhash::HashMap<u32, (Ticket, f64)>,
    random: fastrand::Rng,
}

struct Known {
    id: u64,
    name: PodName,
    /// `None` once it is.
    ready_at: Option<u64>,
}

enum Event {
    Delivery,
    /// With a position among the known pods.
    Ready(usize),
    /// With a position among the live and the terminating pods.
    Engine(usize),
}

impl Gated {
    pub fn new(setup: &Setup) -> Self {
        let mut gateway = Gateway::new(setup.gateway.pods);
        let orders = Orders { limit: setup.concurrency(), ..Orders::default() };
        gateway.edit_all(0, |queue, now| queue.set_orders(now, &orders));
        Self {
            gateway,
            known: Vec::new(),
            forwarded: Default::default(),
            random: fastrand::Rng::with_seed(1),
        }
    }

    fn watch_pods(&mut self, fleet: &Fleet<'_>, now: u64) {
        let is_gone = |known: &mut Known| !fleet.live.iter().any(|pod| pod.id == known.id);
        for gone in self.known.extract_if(.., is_gone) {
            self.gateway.edit_all(now, |queue, now| queue.remove_pod(now, &gone.name));
        }
        for pod in &fleet.live[self.known.len()..] {
            let name = PodName::from(pod.name());
            self.gateway.edit_all(now, |queue, now| queue.set_pod(now, &name, false));
            self.known.push(Known { id: pod.id, name, ready_at: Some(pod.ready_at * MILLISECOND) });
        }
    }

    fn next_event(&self, fleet: &Fleet<'_>) -> Option<(u64, Event)> {
        let delivery = self.gateway.next_delivery().map(|time| (time, Event::Delivery));
        let ready = self
            .known
            .iter()
            .enumerate()
            .find_map(|(at, it)| Some((it.ready_at?, Event::Ready(at))));
        let engines = fleet.live.iter().chain(&fleet.terminating).enumerate();
        let engines =
            engines.filter_map(|(at, pod)| Some((pod.engine.next_change()?, Event::Engine(at))));
        delivery.into_iter().chain(ready).chain(engines).min_by_key(|(time, _)| *time)
    }

    fn run_engine(&mut self, fleet: &mut Fleet<'_>, position: usize, now: u64) {
        let Some(pod) = fleet.live.iter_mut().chain(&mut fleet.terminating).nth(position) else {
            return;
        };
        pod.engine.advance(now, |ended| {
            let Some((ticket, held)) = self.forwarded.remove(&ended.id) else { return };
            let seen = Ended {
                waited: ended.waited + held,
                first_token: ended.first_token + held,
                ..*ended
            };
            fleet.outcome.note(&seen, fleet.setup);
            self.gateway.complete(now, ticket, tokens(ended, now));
        });
    }

    /// Hands the requests that have a slot to their pods, and wakes the workload if need be.
    fn act(&mut self, fleet: &mut Fleet<'_>, now: u64) {
        while let Some(Started { ticket, request, pod }) = self.gateway.take_started() {
            // It knows the live pods in their order, and no request goes to another.
            let Some(position) = self.known.iter().position(|known| known.name == pod) else {
                continue;
            };
            self.run_engine(fleet, position, now);
            self.gateway.forward(now, ticket);
            self.forwarded.insert(request.id, (ticket, seconds(now - request.arrived)));
            fleet.live[position].engine.accept(engine::Request { arrived: now, ..request });
        }
        if fleet.live.is_empty() && self.gateway.wakes() {
            fleet.resize(now / MILLISECOND, 1, &[]);
            self.watch_pods(fleet, now);
        }
    }
}

/// As two that are one mean time apart. An engine with slots has none.
fn tokens(ended: &Ended, now: u64) -> Option<Tokens> {
    let first = now as Moment - from_seconds(ended.took - ended.first_token);
    let last = first + from_seconds(ended.time_per_token);
    (ended.first_token > 0.0).then_some(Tokens { first, last, count: 2 })
}

impl Router for Gated {
    fn route(&mut self, fleet: &mut Fleet<'_>, id: u32, request: &Request) {
        let arrived = request.time * MILLISECOND;
        self.advance(fleet, arrived);
        if fleet.ready_at(request.time) == 0 {
            fleet.outcome.cold.push(id);
        }
        // Until it is answered.
        fleet.outcome.strains[id as usize] = f32::INFINITY;
        let gateway_pod = self.random.usize(..self.gateway.size());
        self.gateway.arrive(
            arrived,
            gateway_pod,
            engine::Request { id, arrived, size: request.size },
        );
        self.act(fleet, arrived);
    }

    fn advance(&mut self, fleet: &mut Fleet<'_>, until: u64) {
        while let Some((now, event)) = self.next_event(fleet).filter(|(time, _)| *time <= until) {
            match event {
                Event::Delivery => self.gateway.deliver_next(),
                Event::Engine(position) => self.run_engine(fleet, position, now),
                Event::Ready(position) => {
                    let known = &mut self.known[position];
                    known.ready_at = None;
                    self.gateway.edit_all(now, |queue, now| queue.set_pod(now, &known.name, true));
                }
            }
            self.act(fleet, now);
        }
        // A batch goes on between two of its changes.
        if until < u64::MAX {
            (0..fleet.live.len()).for_each(|position| self.run_engine(fleet, position, until));
        }
        let held: usize = self.gateway.queues().map(|queue| queue.held()).sum();
        let ready = fleet.ready_at(until / MILLISECOND);
        for (position, pod) in fleet.live[..ready].iter_mut().enumerate() {
            pod.held = ((held + position) / ready) as u32;
        }
    }

    fn catch_up(&mut self, fleet: &mut Fleet<'_>, now: u64) {
        self.advance(fleet, now * MILLISECOND);
    }

    fn pages(&self, now: u64) -> Vec<GatewayPage> {
        self.gateway.queues().map(|queue| queue.page((now * MILLISECOND) as Moment)).collect()
    }

    fn follow(&mut self, fleet: &mut Fleet<'_>, now: u64, orders: Option<Orders>) {
        let now = now * MILLISECOND;
        self.watch_pods(fleet, now);
        if let Some(orders) = orders {
            self.gateway.edit_all(now, |queue, now| queue.set_orders(now, &orders));
        }
        self.act(fleet, now);
    }
}
