//! One workload's pods and requests: which request goes to which pod, and when. There is no I/O and
//! no clock, so the gateway, `replay` and the simulations run this same code.
//!
//! ```text
//! prefixes, cost ─► choice, turns ─► waiting, message ─► peers ─┐      where each goes, and one queue for all
//!                                               batch ─► roster ─┤      the pods, and what the controller says
//!                                                        health ─┼─► Pool ─► page
//!                                                       retries ─┤
//!                                          phases, hidden_queue ─┘
//! ```

mod batch;
mod choice;
mod cost;
mod health;
mod hidden_queue;
mod message;
mod page;
mod peers;
mod phases;
mod prefixes;
mod retries;
mod roster;
mod turns;
mod waiting;

use gpuscale_core::parse::{KvCache, Warmth};

use self::batch::BatchLength;
pub use self::batch::BatchTerms;
use self::health::Health;
use self::hidden_queue::HiddenQueue;
pub use self::message::Message;
use self::peers::SharedQueue;
pub use self::peers::{Action, LinkId};
use self::phases::Phases;
use self::retries::Retries;
use self::roster::Roster;
pub use self::roster::{AtZero, Orders, Scale};
use crate::outcome::{Answer, Deadlines, Fate, Outcome};
use crate::request::{Class, Phase, PodName, Request, RequestId};
use crate::tally::Tally;
use crate::time::{Moment, SECOND};

/// A pod that has no other request and still answers 429 is limiting the caller, who must learn of that.
const LONGEST_RATE_LIMIT: Moment = 30 * SECOND;
/// With no objective, the longest that a request waits for its warm pod while another has room.
const USUAL_PATIENCE: Moment = 2 * SECOND;
/// A pod that has prompts to read may be silent for this much longer. An A100 takes a quarter of that.
const TIME_FOR_BYTE: Moment = 50_000;
const LONGEST_READING: Moment = 20 * SECOND;

pub struct Pool {
    queue: SharedQueue,
    roster: Roster,
    health: Health,
    hidden_queue: HiddenQueue,
    retries: Retries,
    phases: Phases,
    tally: Tally,
    deadlines: Option<Deadlines>,
    batch: BatchTerms,
    batch_length: BatchLength,
    /// The longest that batch requests may wait once this gateway pod is stopping.
    last_batch_wait: Moment,
    last_busy: Moment,
}

/// The pods, and the orders.
impl Pool {
    pub fn new(now: Moment) -> Self {
        Self {
            queue: SharedQueue::default(),
            roster: Roster::default(),
            health: Health::default(),
            hidden_queue: HiddenQueue::default(),
            retries: Retries::default(),
            phases: Phases::default(),
            tally: Tally::default(),
            deadlines: None,
            batch: BatchTerms::default(),
            batch_length: BatchLength::default(),
            last_batch_wait: Moment::MAX,
            last_busy: now,
        }
    }

    /// Adds a pod that is not terminating, or changes whether it answers.
    pub fn set_pod(&mut self, now: Moment, pod: &PodName, answers: bool) {
        self.roster.set_pod(pod, answers);
        self.health.add_pod(pod);
        self.hidden_queue.add_pod(pod);
        self.tally.completed.entry(pod.clone()).or_default();
        self.judge_pods(now);
    }

    pub fn remove_pod(&mut self, now: Moment, pod: &str) {
        self.roster.remove_pod(pod);
        self.health.remove_pod(pod);
        self.hidden_queue.remove_pod(pod);
        self.tally.completed.remove(pod);
        self.judge_pods(now);
    }

    pub fn set_orders(&mut self, now: Moment, orders: &Orders) {
        if self.roster.has_newer_than(now, orders) {
            return;
        }
        self.queue.set_limits(orders.limit, orders.batch.limit);
        self.batch = orders.batch;
        self.deadlines = orders.deadlines;
        self.roster.set_orders(now, orders);
        self.judge_pods(now);
    }

    /// This gateway pod will be gone before a long `batchWait` is over.
    pub fn shorten_batch_wait(&mut self, at_most: Moment) {
        self.last_batch_wait = at_most;
    }

    /// To be called ten times a second.
    pub fn tick(&mut self, now: Moment) {
        let reading = |pod: &str| {
            (TIME_FOR_BYTE * self.queue.pending_at(pod).cast_signed()).min(LONGEST_READING)
        };
        let unanswered = self.phases.unanswered().map(|(pod, sent)| (pod, sent + reading(pod)));
        self.health.look_for_hangs(now, unanswered);
        for request in self.retries.take_due(now) {
            self.line_up(now, request);
        }
        self.judge_pods(now);
        self.roster.reconsider(now, self.is_starved());
    }

    /// To be called after every change, until there is none.
    pub fn next_action(&mut self, now: Moment) -> Option<Action> {
        if self.health.take_news() {
            self.judge_pods(now);
        }
        let patience = self.deadlines.and_then(|it| it.held).map_or(USUAL_PATIENCE, |it| it / 2);
        let action = self.queue.next_action(now, patience)?;
        if let Action::Start { request, pod } = &action {
            self.phases.enter(now, *request, Phase::Granted(pod.clone()));
            self.health.note_grant(now, pod);
        }
        Some(action)
    }

    fn judge_pods(&mut self, now: Moment) {
        let standings = self.health.standings(now, &self.roster.open_pods());
        self.queue.set_standings(&standings);
        self.queue.clear_indexes(|pod| !self.roster.is_open(pod) || self.health.is_failing(pod));
    }
}

/// A request's phases, in their order.
impl Pool {
    pub fn arrive(&mut self, now: Moment, request: Request) -> RequestId {
        self.tally.arrived += 1;
        self.tally.count_class(Class::default(), request.caller.class);
        self.phases.add(now, request)
    }

    /// For when more of it is known.
    pub fn edit(&mut self, request: RequestId, change: impl FnOnce(&mut Request)) {
        self.phases.edit(request, |request| {
            let before = request.caller.class;
            change(request);
            self.tally.count_class(before, request.caller.class);
        });
    }

    /// It asks for a slot. One that had a slot gives it back, and has its old place among the others.
    pub fn line_up(&mut self, now: Moment, request: RequestId) {
        let Some(record) = self.phases.get(request) else { return };
        let Request { caller, prompt, .. } = &record.request;
        self.queue.wait(now, request, *caller, record.arrived, prompt.clone());
        self.phases.enter(now, request, Phase::Held);
    }

    /// There is a connection to its pod.
    pub fn send(&mut self, now: Moment, request: RequestId) {
        let Some(record) = self.phases.get(request) else { return };
        let Phase::Granted(pod) = record.phase.clone() else { return };
        self.tally.forwarded += u64::from(record.sent.is_none());
        self.phases.enter(now, request, Phase::Sent(pod));
    }

    /// Its pod has answered 429 or 503, and it could be sent again. False if it should not be: that
    /// answer is then the client's.
    pub fn take_back(&mut self, now: Moment, request: RequestId, status: u16) -> bool {
        let Some(record) = self.phases.get(request) else { return false };
        let Phase::Sent(pod) = record.phase.clone() else { return false };
        let is_not_for_room = status == 429 && self.queue.requests_at(&pod) == 1;
        if is_not_for_room && self.retries.refused_for(now, request) > LONGEST_RATE_LIMIT {
            return false;
        }
        let Some(tries) = self.retries.note_refusal(now, request) else { return false };
        self.health.note_refusal(&pod);
        self.phases.enter(now, request, Phase::Refused);
        if tries < self.queue.open_pods().count() {
            self.line_up(now, request);
        } else {
            self.queue.end(now, request, true);
            self.retries.put_off(now, request);
        }
        true
    }

    /// The first byte of its answer's body has come.
    pub fn begin_answer(&mut self, now: Moment, request: RequestId, status: u16) {
        let Some(record) = self.phases.get(request) else { return };
        let (Phase::Sent(pod), Some(sent)) = (record.phase.clone(), record.sent) else { return };
        self.health.note_first_byte(now, &pod, now - sent);
        self.hidden_queue.note_first_byte(now, &pod, sent);
        self.phases.enter(now, request, Phase::Answering(pod));
        if status < 300 {
            self.queue.note_answer(now, request);
        }
    }

    pub fn end(&mut self, now: Moment, request: RequestId, answer: Answer) -> Option<Outcome> {
        let outcome = self.phases.end(now, request, answer)?;
        self.queue.end(now, request, self.health.note_outcome(&outcome));
        self.retries.forget(request);
        self.hidden_queue.note_outcome(now, &outcome);
        self.tally.add(&outcome, self.deadlines.as_ref());
        self.last_busy = now;
        if outcome.request.caller.class == Class::Batch && outcome.fate() == Fate::Served {
            self.batch_length.note(outcome.duration - outcome.held);
        }
        if outcome.fate() == Fate::Served
            && let Some(next) = self.retries.note_served()
        {
            self.line_up(now, next);
        }
        Some(outcome)
    }

    /// For a request that keeps the workload awake, and takes no slot.
    pub fn note_visit(&mut self, now: Moment) {
        self.last_busy = now;
    }
}

/// What it knows.
impl Pool {
    pub fn held(&self) -> usize {
        self.queue.held() + self.retries.put_off_count()
    }

    pub fn is_empty(&self) -> bool {
        self.phases.is_empty()
    }

    pub fn batch_wait(&self) -> Moment {
        self.batch.wait.min(self.last_batch_wait)
    }

    /// For either class.
    pub fn has_limit(&self) -> bool {
        self.queue.has_limit()
    }

    pub fn open_pods(&self) -> impl Iterator<Item = &PodName> {
        self.queue.open_pods()
    }

    pub fn is_open(&self, pod: &str) -> bool {
        self.queue.is_open(pod)
    }

    /// Whether it holds requests, and has no pod to give them to.
    pub fn is_starved(&self) -> bool {
        self.held() > 0 && self.open_pods().next().is_none()
    }

    /// Whether a request can hope for a pod.
    pub fn expects_pods(&self) -> bool {
        self.would_wake() || self.roster.has_pods()
    }

    /// Whether 0 replicas would be a sleep, and no user's pause.
    pub fn would_wake(&self) -> bool {
        self.roster.would_wake()
    }

    /// Whether the target's replicas are worth reading now and then. With no pods and no sleep, only
    /// they tell a pause from a rollout.
    pub fn awaits_replicas(&self) -> bool {
        self.roster.awaits_replicas()
    }

    /// Whether they are worth reading at once, since a request may be waiting for a waking.
    pub fn needs_replicas(&self) -> bool {
        self.is_starved() && (self.would_wake() || !self.roster.has_pods())
    }

    /// By a reading that began at that time.
    pub fn note_scale(&mut self, asked_at: Moment, now: Moment, scale: &Scale) -> Option<AtZero> {
        if let Scale::Zero(Some(orders)) = scale {
            self.set_orders(now, orders);
        }
        let replicas = if let Scale::Up(replicas) = scale { *replicas } else { 0 };
        self.roster.note_replicas(asked_at, replicas);
        self.judge_pods(now);
        match scale {
            Scale::Up(_) => None,
            Scale::Zero(_) if self.would_wake() => self.is_starved().then_some(AtZero::Wake),
            Scale::Zero(_) => Some(AtZero::Refuse),
        }
    }

    pub fn arrival_of(&self, request: RequestId) -> Option<Moment> {
        Some(self.phases.get(request)?.arrived)
    }

    pub fn tally(&self) -> &Tally {
        &self.tally
    }
}

/// The prompts, and the pods' caches.
impl Pool {
    pub fn warmth(&self) -> Warmth {
        self.queue.warmth
    }

    /// Those whose pages should now be read, for `note_cache`. Only the granter knows all that they were sent.
    pub fn take_pods_to_read(&mut self, now: Moment) -> Vec<PodName> {
        let is_granter = self.is_granter();
        let indexes = self.queue.indexes().filter(|_| is_granter);
        indexes.filter_map(|(pod, index)| index.ask_for_page(now).then(|| pod.clone())).collect()
    }

    pub fn note_cache(&mut self, pod: &PodName, cache: KvCache) {
        if let Some((_, index)) = self.queue.indexes().find(|(name, _)| *name == pod) {
            index.note_page(cache);
        }
    }
}

/// The other gateway pods.
impl Pool {
    /// How many the Service sends to, with this one.
    pub fn set_gateway_pods(&mut self, now: Moment, count: usize) {
        self.queue.set_gateway_pods(now, count);
    }

    pub fn follow(&mut self, now: Moment, link: LinkId) {
        self.queue.follow(now, link);
    }

    pub fn add_follower(&mut self, now: Moment, link: LinkId) {
        self.queue.add_follower(now, link);
    }

    pub fn is_granter(&self) -> bool {
        self.queue.is_granter()
    }

    pub fn holds_for_others(&self) -> bool {
        self.queue.held_for_followers() > 0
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
