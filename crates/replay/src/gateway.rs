//! A gateway's pods, each with the real queue, and the network between them. Times are nanoseconds.

use std::collections::VecDeque;

use gpuscale_gateway::outcome::{Answer, Tokens};
use gpuscale_gateway::pool::{Action, LinkId, Message, Pool};
use gpuscale_gateway::request::{PodName, Request, RequestId};
use gpuscale_gateway::time::Moment;

/// From one pod to another.
const LATENCY: u64 = 500_000;

/// `R` is what the caller knows a request by.
pub struct Gateway<R> {
    /// The oldest first. One that is down is `None`.
    pods: Vec<Option<GatewayPod<R>>>,
    links: Vec<Link>,
    last_link: LinkId,
    on_the_wire: VecDeque<Delivery>,
    started: VecDeque<Started<R>>,
}

struct GatewayPod<R> {
    queue: Pool,
    held: foldhash::HashMap<RequestId, R>,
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
pub struct Ticket {
    pub gateway_pod: usize,
    request: RequestId,
}

/// A request that has its slot.
pub struct Started<R> {
    pub ticket: Ticket,
    pub request: R,
    pub pod: PodName,
}

impl<R: Clone> Gateway<R> {
    pub fn new(pods: usize) -> Self {
        let mut gateway = Self {
            pods: Vec::from_iter((0..pods).map(|_| None)),
            links: Vec::new(),
            last_link: 0,
            on_the_wire: VecDeque::new(),
            started: VecDeque::new(),
        };
        (0..pods).for_each(|pod| gateway.restart(0, pod));
        gateway.link_up(0);
        gateway
    }

    pub fn size(&self) -> usize {
        self.pods.len()
    }

    pub fn queue(&self, pod: usize) -> Option<&Pool> {
        Some(&self.pods[pod].as_ref()?.queue)
    }

    pub fn queues(&self) -> impl Iterator<Item = &Pool> {
        self.pods.iter().flatten().map(|pod| &pod.queue)
    }

    /// A pod that is down is left alone.
    pub fn edit(&mut self, now: u64, pod: usize, change: impl FnOnce(&mut Pool, Moment)) {
        let Some(GatewayPod { queue, held }) = &mut self.pods[pod] else { return };
        change(queue, now as Moment);
        while let Some(action) = queue.next_action(now as Moment) {
            match action {
                Action::Start { request, pod: backend } => {
                    let ticket = Ticket { gateway_pod: pod, request };
                    let request = held.get(&request).cloned();
                    self.started.extend(request.map(|request| Started {
                        ticket,
                        request,
                        pod: backend,
                    }));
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

    /// `None` if that pod is down.
    pub fn arrive(&mut self, now: u64, gateway_pod: usize, request: R) -> Option<Ticket> {
        let GatewayPod { queue, held } = self.pods[gateway_pod].as_mut()?;
        let id = queue.arrive(now as Moment, Request::default());
        held.insert(id, request);
        self.edit(now, gateway_pod, |queue, now| queue.line_up(now, id));
        Some(Ticket { gateway_pod, request: id })
    }

    /// Each is to be forwarded or put back.
    pub fn take_started(&mut self) -> Option<Started<R>> {
        self.started.pop_front()
    }

    pub fn forward(&mut self, now: u64, ticket: Ticket) {
        self.forget(ticket);
        self.edit(now, ticket.gateway_pod, |queue, now| queue.send(now, ticket.request));
    }

    /// Its pod cannot be reached.
    pub fn put_back(&mut self, now: u64, Started { ticket, pod, .. }: &Started<R>) {
        self.edit(now, ticket.gateway_pod, |queue, now| {
            queue.set_pod(now, pod, false);
            queue.line_up(now, ticket.request);
        });
    }

    /// Its client has left.
    pub fn end(&mut self, now: u64, ticket: Ticket) {
        self.end_with(now, ticket, Answer::default());
    }

    pub fn complete(&mut self, now: u64, ticket: Ticket, tokens: Option<Tokens>) {
        self.edit(now, ticket.gateway_pod, |queue, now| queue.begin_answer(now, ticket.request));
        self.end_with(now, ticket, Answer { tokens, ..Answer::whole(200) });
    }

    fn end_with(&mut self, now: u64, ticket: Ticket, answer: Answer) {
        self.forget(ticket);
        self.edit(now, ticket.gateway_pod, |queue, now| {
            drop(queue.end(now, ticket.request, answer))
        });
    }

    fn forget(&mut self, ticket: Ticket) {
        if let Some(pod) = &mut self.pods[ticket.gateway_pod] {
            pod.held.remove(&ticket.request);
        }
    }

    /// Whether a pod would now raise 0 replicas to 1.
    pub fn wakes(&self) -> bool {
        self.queues().any(|queue| queue.is_starved() && queue.would_wake())
    }

    pub fn next_delivery(&self) -> Option<u64> {
        self.on_the_wire.front().map(|delivery| delivery.time)
    }

    pub fn deliver_next(&mut self) {
        if let Some(Delivery { time, link, to, message }) = self.on_the_wire.pop_front() {
            self.edit(time, to, |queue, now| queue.receive(now, link, message));
        }
    }
}

/// What can happen to its pods.
impl<R: Clone> Gateway<R> {
    pub fn kill(&mut self, now: u64, pod: usize) {
        self.pods[pod] = None;
        self.started.retain(|started| started.ticket.gateway_pod != pod);
        self.part(now);
    }

    /// It knows nothing yet, and has no link.
    pub fn restart(&mut self, now: u64, pod: usize) {
        self.pods[pod] =
            Some(GatewayPod { queue: Pool::new(now as Moment), held: Default::default() });
    }

    /// Ends every link, with what is on it.
    pub fn part(&mut self, now: u64) {
        self.on_the_wire.clear();
        for Link { id, .. } in std::mem::take(&mut self.links) {
            self.edit_all(now, |queue, now| queue.end_link(now, id));
        }
    }

    /// Each pod that has no link follows the oldest.
    pub fn link_up(&mut self, now: u64) {
        let running = Vec::from_iter((0..self.size()).filter(|pod| self.pods[*pod].is_some()));
        let [granter, followers @ ..] = running.as_slice() else { return };
        for follower in followers {
            if self.links.iter().any(|link| link.ends.contains(follower)) {
                continue;
            }
            self.last_link += 1;
            let id = self.last_link;
            self.links.push(Link { id, ends: [*granter, *follower] });
            self.edit(now, *granter, |queue, _| queue.add_follower(id));
            self.edit(now, *follower, |queue, now| queue.follow(now, id));
        }
    }
}
