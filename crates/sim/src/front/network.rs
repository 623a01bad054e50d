//! A gateway's pods, each with the real pool, and the links between them. Times are nanoseconds.

use std::collections::{BTreeMap, VecDeque};

use gpuscale_gateway::outcome::Answer;
use gpuscale_gateway::pool::{Action, LinkId, Message, Pool};
use gpuscale_gateway::prompt::Prompt;
use gpuscale_gateway::request::{self, Caller, Class, PodName, RequestId};
use gpuscale_gateway::time::Moment;

use crate::engine::Request;

/// From one pod to another.
const LATENCY: u64 = 500_000;

pub(super) struct Network {
    /// The oldest first. One that is down is `None`.
    pods: Vec<Option<GatewayPod>>,
    links: Vec<Link>,
    last_link: LinkId,
    on_the_wire: VecDeque<Delivery>,
    granted: VecDeque<Granted>,
}

struct GatewayPod {
    pool: Pool,
    held: BTreeMap<RequestId, Request>,
}

struct Link {
    id: LinkId,
    ends: [usize; 2],
}

struct Delivery {
    time: u64,
    link: LinkId,
    to: usize,
    message: Message,
}

/// A request at one of the gateway's pods.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    pub gateway_pod: usize,
    request: RequestId,
}

/// A request that has its slot.
pub(super) struct Granted {
    pub ticket: Ticket,
    pub request: Request,
    pub pod: PodName,
}

impl Network {
    /// All of its pods are down.
    pub fn new(pods: usize) -> Self {
        Self {
            pods: Vec::from_iter((0..pods).map(|_| None)),
            links: Vec::new(),
            last_link: 0,
            on_the_wire: VecDeque::new(),
            granted: VecDeque::new(),
        }
    }

    pub fn size(&self) -> usize {
        self.pods.len()
    }

    pub fn pool(&self, pod: usize) -> Option<&Pool> {
        Some(&self.pods[pod].as_ref()?.pool)
    }

    pub fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.pods.iter().flatten().map(|pod| &pod.pool)
    }

    /// A pod that is down is left alone.
    pub fn edit(&mut self, now: u64, pod: usize, change: impl FnOnce(&mut Pool, Moment)) {
        let Some(GatewayPod { pool, held }) = &mut self.pods[pod] else { return };
        change(pool, now as Moment);
        while let Some(action) = pool.next_action(now as Moment) {
            match action {
                Action::Start { request, pod: backend } => {
                    let ticket = Ticket { gateway_pod: pod, request };
                    let grant = |request: &Request| Granted {
                        ticket,
                        request: request.clone(),
                        pod: backend,
                    };
                    self.granted.extend(held.get(&request).map(grant));
                }
                Action::Send { link, message } => {
                    let ends = self.links.iter().filter(|it| it.id == link).flat_map(|it| it.ends);
                    let to = ends.filter(|end| *end != pod);
                    let deliver =
                        |to| Delivery { time: now + LATENCY, link, to, message: message.clone() };
                    self.on_the_wire.extend(to.map(deliver));
                }
            }
        }
    }

    pub fn edit_all(&mut self, now: u64, change: impl Fn(&mut Pool, Moment)) {
        (0..self.size()).for_each(|pod| self.edit(now, pod, &change));
    }

    pub fn next_delivery(&self) -> Option<u64> {
        self.on_the_wire.front().map(|delivery| delivery.time)
    }

    pub fn deliver_next(&mut self) {
        if let Some(Delivery { time, link, to, message }) = self.on_the_wire.pop_front() {
            self.edit(time, to, |pool, now| pool.receive(now, link, message));
        }
    }
}

/// A request's phases.
impl Network {
    pub fn arrive(&mut self, gateway_pod: usize, request: Request, prompt: Prompt) {
        let Some(GatewayPod { pool, held }) = &mut self.pods[gateway_pod] else { return };
        let now = request.arrived;
        let class = if request.is_batch { Class::Batch } else { Class::Interactive };
        let caller = Caller { class, credentials: 0 };
        let id =
            pool.arrive(now as Moment, request::Request { caller, prompt, ..Default::default() });
        held.insert(id, request);
        self.edit(now, gateway_pod, |pool, now| pool.line_up(now, id));
    }

    /// The oldest first.
    pub fn held_at(&self, gateway_pod: usize) -> impl Iterator<Item = (Ticket, &Request)> {
        let held = self.pods[gateway_pod].iter().flat_map(|pod| &pod.held);
        held.map(move |(id, request)| (Ticket { gateway_pod, request: *id }, request))
    }

    /// Each is to be forwarded or put back.
    pub fn take_granted(&mut self) -> Option<Granted> {
        self.granted.pop_front()
    }

    pub fn forward(&mut self, now: u64, ticket: Ticket) {
        self.forget(ticket);
        self.edit(now, ticket.gateway_pod, |pool, now| pool.send(now, ticket.request));
    }

    /// Its pod cannot be reached.
    pub fn put_back(&mut self, now: u64, Granted { ticket, pod, .. }: &Granted) {
        self.edit(now, ticket.gateway_pod, |pool, now| {
            pool.set_pod(now, pod, false);
            pool.line_up(now, ticket.request);
        });
    }

    pub fn begin_answer(&mut self, now: u64, ticket: Ticket) {
        self.edit(now, ticket.gateway_pod, |pool, now| pool.begin_answer(now, ticket.request, 200));
    }

    pub fn end(&mut self, now: u64, ticket: Ticket, answer: Answer) {
        self.forget(ticket);
        let is_its = |it: &Granted| {
            (it.ticket.gateway_pod, it.ticket.request) == (ticket.gateway_pod, ticket.request)
        };
        self.granted.retain(|granted| !is_its(granted));
        self.edit(now, ticket.gateway_pod, |pool, now| drop(pool.end(now, ticket.request, answer)));
    }

    fn forget(&mut self, ticket: Ticket) {
        if let Some(pod) = &mut self.pods[ticket.gateway_pod] {
            pod.held.remove(&ticket.request);
        }
    }
}

/// What can happen to its pods.
impl Network {
    pub fn kill(&mut self, now: u64, pod: usize) {
        self.pods[pod] = None;
        self.granted.retain(|granted| granted.ticket.gateway_pod != pod);
        self.part(now);
    }

    /// It knows nothing yet, and has no link.
    pub fn start(&mut self, now: u64, pod: usize) {
        self.pods[pod] = Some(GatewayPod { pool: Pool::new(now as Moment), held: BTreeMap::new() });
    }

    /// Ends every link, with what is on it.
    pub fn part(&mut self, now: u64) {
        self.on_the_wire.clear();
        for Link { id, .. } in std::mem::take(&mut self.links) {
            self.edit_all(now, |pool, now| pool.end_link(now, id));
        }
    }

    /// Each pod that has no link follows the oldest.
    pub fn link_up(&mut self, now: u64) {
        let Some(granter) = self.pods.iter().position(Option::is_some) else { return };
        for follower in granter + 1..self.size() {
            let is_linked = self.links.iter().any(|link| link.ends.contains(&follower));
            if is_linked || self.pods[follower].is_none() {
                continue;
            }
            self.last_link += 1;
            let id = self.last_link;
            self.links.push(Link { id, ends: [granter, follower] });
            self.edit(now, granter, |pool, now| pool.add_follower(now, id));
            self.edit(now, follower, |pool, now| pool.follow(now, id));
        }
    }
}
