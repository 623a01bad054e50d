//! All that one gateway pod knows and decides.

use gpuscale_core::parse::GatewayPage;

use super::message::Message;
use super::roster::{Orders, Roster};
use super::sharing::{Action, LinkId, SharedQueue};
use super::slots::{Moment, Place, PodName, RequestId, SECOND};
use super::tally::Tally;

/// A request that comes while all pods are draining has the controller call the sleep off, within 3
/// s. If it has not after this long, it is gone, and has not written the 0: it does that only within
/// 6 s of a page with no request on it.
const OVERRULE_AFTER: Moment = 10 * SECOND;

pub struct Dispatcher {
    queue: SharedQueue,
    roster: Roster,
    tally: Tally,
    requests: foldhash::HashMap<RequestId, Request>,
    last_request: RequestId,
    last_busy: Moment,
}

struct Request {
    arrived: Moment,
    is_forwarded: bool,
}

impl Dispatcher {
    pub fn new(now: Moment) -> Self {
        Self {
            queue: SharedQueue::default(),
            roster: Roster::default(),
            tally: Tally::default(),
            requests: Default::default(),
            last_request: 0,
            last_busy: now,
        }
    }

    /// Adds a pod that is not terminating, or changes whether it answers.
    pub fn set_pod(&mut self, now: Moment, pod: &PodName, answers: bool) {
        self.roster.set_pod(pod, answers);
        self.tally.completed.entry(pod.clone()).or_default();
        self.tick(now);
    }

    pub fn remove_pod(&mut self, now: Moment, pod: &str) {
        self.roster.remove_pod(pod);
        self.tally.completed.remove(pod);
        self.tick(now);
    }

    pub fn set_orders(&mut self, now: Moment, orders: &Orders) {
        self.queue.set_limit(orders.limit);
        self.roster.set_orders(now, orders);
        self.tick(now);
    }

    /// To be called at least once a second.
    pub fn tick(&mut self, now: Moment) {
        let has_held_long = self.queue.held_since().is_some_and(|it| now - it >= OVERRULE_AFTER);
        if has_held_long && self.is_starved() {
            self.roster.overrule_drains();
        }
        self.queue.set_open_pods(&self.roster.open_pods(now));
    }

    /// To be called after every change, until there is none.
    pub fn next_action(&mut self, now: Moment) -> Option<Action> {
        self.queue.next_action(now)
    }

    pub fn arrive(&mut self, now: Moment) -> RequestId {
        self.last_request += 1;
        self.tally.arrived += 1;
        self.requests.insert(self.last_request, Request { arrived: now, is_forwarded: false });
        self.queue.wait(now, self.last_request, now);
        self.last_request
    }

    /// Its pod could not be reached. It keeps its place among the others.
    pub fn requeue(&mut self, now: Moment, request: RequestId) {
        if let Some(Request { arrived, .. }) = self.requests.get(&request) {
            self.queue.wait(now, request, *arrived);
        }
    }

    /// Its wait is over: there is a connection to its pod.
    pub fn forward(&mut self, now: Moment, request: RequestId) {
        if let Some(request) = self.requests.get_mut(&request).filter(|it| !it.is_forwarded) {
            request.is_forwarded = true;
            self.tally.forwarded += 1;
            self.tally.add_wait(now - request.arrived);
        }
    }

    /// It is answered, or its client has left.
    pub fn end(&mut self, now: Moment, request: RequestId) {
        if let Some(unserved) = self.remove(now, request) {
            self.tally.add_wait(now - unserved.arrived);
        }
    }

    pub fn refuse(&mut self, now: Moment, request: RequestId) {
        if self.remove(now, request).is_some() {
            self.tally.add_refusal();
        }
    }

    /// Gives it back if it was never forwarded.
    fn remove(&mut self, now: Moment, id: RequestId) -> Option<Request> {
        let request = self.requests.remove(&id)?;
        if let Some(Place::At(pod)) = self.queue.place(id)
            && let Some(completed) = self.tally.completed.get_mut(pod)
        {
            *completed += u64::from(request.is_forwarded);
        }
        self.queue.end(id);
        self.last_busy = now;
        Some(request).filter(|request| !request.is_forwarded)
    }

    pub fn held(&self) -> usize {
        self.queue.held()
    }

    pub fn has_limit(&self) -> bool {
        self.queue.has_limit()
    }

    pub fn open_pods(&self) -> impl Iterator<Item = &PodName> {
        self.queue.open_pods()
    }

    /// Whether it holds requests, and has no pod to give them to.
    pub fn is_starved(&self) -> bool {
        self.held() > 0 && self.open_pods().next().is_none()
    }

    /// Whether a request can hope for a pod.
    pub fn expects_pods(&self) -> bool {
        self.would_wake() || self.roster.pods().next().is_some()
    }

    /// Whether 0 replicas would be a sleep, and no user's pause.
    pub fn would_wake(&self) -> bool {
        self.roster.would_wake()
    }

    /// The target's scale has been read as 0.
    pub fn note_no_replicas(&mut self) {
        self.roster.note_no_replicas();
    }

    pub fn page(&self, now: Moment) -> GatewayPage {
        let idle = if self.requests.is_empty() { now - self.last_busy } else { 0 };
        let mut page = GatewayPage {
            held: self.held() as f64,
            arrived: self.tally.arrived as f64,
            forwarded: self.tally.forwarded as f64,
            waits: self.tally.waits(),
            wait_seconds: self.tally.wait_seconds,
            idle_seconds: idle as f64 / SECOND as f64,
            would_wake: self.would_wake(),
            backends: Default::default(),
        };
        for (pod, completed) in &self.tally.completed {
            page.backends.entry(pod.to_string()).or_default().completed = *completed as f64;
        }
        for (_, place) in self.queue.places() {
            if let Place::At(pod) = place {
                page.backends.entry(pod.to_string()).or_default().in_flight += 1.0;
            }
        }
        for pod in self.roster.draining_pods(now) {
            page.backends.entry(pod.to_string()).or_default().is_draining = true;
        }
        page
    }
}

/// The links to the other gateway pods.
impl Dispatcher {
    pub fn follow(&mut self, now: Moment, link: LinkId) {
        self.queue.follow(now, link);
    }

    pub fn add_follower(&mut self, link: LinkId) {
        self.queue.add_follower(link);
    }

    pub fn is_granter(&self) -> bool {
        self.queue.is_granter()
    }

    pub fn has_link(&self, link: LinkId) -> bool {
        self.queue.has_link(link)
    }

    pub fn receive(&mut self, now: Moment, link: LinkId, message: Message) {
        self.queue.receive(now, link, message);
    }

    pub fn end_link(&mut self, now: Moment, link: LinkId) {
        self.queue.end_link(now, link);
    }
}
