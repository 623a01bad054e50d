//! The pool with a clock and a lock. It carries out what the pool decides: wakes the requests that
//! have a slot, and feeds the links.

mod backends;
mod ticket;

use std::pin::pin;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;

use self::backends::Known;
pub use self::ticket::Ticket;
use crate::access_log::AccessLog;
use crate::pool::{Action, LinkId, Message, Pool};
use crate::refusal::Refusal;
use crate::request::{PodName, RequestId};
use crate::time::Moment;
use crate::upstream::Backend;

/// Takes what is to be sent on a link.
pub type Outbox = Box<dyn Fn(Message) + Send>;

pub struct Switchboard {
    /// Among this gateway pod's. None is 0.
    pub id: u64,
    began: Instant,
    state: Mutex<State>,
    /// Of any change that leaves requests held.
    holding: Notify,
    access_log: Option<Arc<AccessLog>>,
}

struct State {
    pool: Pool,
    backends: foldhash::HashMap<PodName, Known>,
    /// Of the requests that have asked for a slot, and have not taken it.
    turns: foldhash::HashMap<RequestId, Turn>,
    /// Why no pod will come, unless someone mends the workload.
    failure: Option<Arc<str>>,
    /// Whether the replicas were 0, and not for a sleep, when they were last read.
    is_paused: bool,
    passive_requests: usize,
    links: foldhash::HashMap<LinkId, Outbox>,
    last_link: LinkId,
}

enum Turn {
    Awaited(Option<Waker>),
    Over(Result<Arc<Backend>, Refusal>),
}

impl Switchboard {
    pub fn new(id: u64, access_log: Option<Arc<AccessLog>>) -> Self {
        let state = State {
            pool: Pool::new(0),
            backends: Default::default(),
            turns: Default::default(),
            failure: None,
            is_paused: false,
            passive_requests: 0,
            links: Default::default(),
            last_link: 0,
        };
        Self {
            id,
            began: Instant::now(),
            state: Mutex::new(state),
            holding: Notify::new(),
            access_log,
        }
    }

    pub fn view<T>(&self, ask: impl FnOnce(&Pool) -> T) -> T {
        ask(&self.state.lock().pool)
    }

    pub fn edit<T>(&self, change: impl FnOnce(&mut Pool, Moment) -> T) -> T {
        self.change(|state, now| change(&mut state.pool, now))
    }

    pub fn now(&self) -> Moment {
        self.began.elapsed().as_nanos() as Moment
    }

    fn change<T>(&self, change: impl FnOnce(&mut State, Moment) -> T) -> T {
        let mut state = self.state.lock();
        let now = self.now();
        let outcome = change(&mut state, now);
        while let Some(action) = state.pool.next_action(now) {
            state.carry_out(action);
        }
        if state.pool.held() > 0 {
            self.holding.notify_waiters();
        }
        outcome
    }

    /// Of this gateway pod, or waiting at one that follows it.
    pub fn has_requests(&self) -> bool {
        self.view(|pool| !pool.is_empty() || pool.holds_for_others())
    }

    /// To be called ten times a second while it has requests, and else once.
    pub fn tick(&self) {
        self.change(|state, now| {
            state.pool.tick(now);
            state.backends.values().for_each(|known| known.backend.close_old_connections());
            if let Some(failure) = state.failure() {
                state.refuse_held(now, &failure);
            }
        });
    }

    /// Until it holds requests, and `holds` is true.
    pub async fn until_holding(&self, holds: impl Fn(&Pool) -> bool) {
        loop {
            let changed = pin!(self.holding.notified());
            if self.view(|pool| pool.held() > 0 && holds(pool)) {
                return;
            }
            changed.await;
        }
    }
}

/// Whether a request can hope for a pod.
impl Switchboard {
    pub fn set_failure(&self, failure: Option<String>) {
        self.state.lock().failure = failure.map(Arc::from);
    }

    /// With when the reading began that has shown a pause. A later request may have come after its end.
    pub fn set_paused(&self, as_of: Option<Moment>) {
        let mut state = self.state.lock();
        state.is_paused = as_of.is_some();
        if let Some(as_of) = as_of {
            state.refuse_held(as_of, &Refusal::Paused);
        }
    }

    /// Why it cannot.
    pub fn obstacle(&self) -> Option<Refusal> {
        let state = self.state.lock();
        let is_paused = state.is_paused && !state.pool.expects_pods();
        state.failure().or(is_paused.then_some(Refusal::Paused))
    }
}

/// The links to other gateway pods.
impl Switchboard {
    /// `join` tells the pool of it.
    pub fn open_link(&self, outbox: Outbox, join: fn(&mut Pool, Moment, LinkId)) -> LinkId {
        self.change(|State { pool, links, last_link, .. }, now| {
            *last_link += 1;
            links.insert(*last_link, outbox);
            join(pool, now, *last_link);
            *last_link
        })
    }

    pub fn close_link(&self, link: LinkId) {
        self.change(|state, now| {
            state.links.remove(&link);
            state.pool.end_link(now, link);
        });
    }
}

impl State {
    fn failure(&self) -> Option<Refusal> {
        let cause = self.failure.clone().filter(|_| !self.backends.values().any(Known::answers))?;
        Some(Refusal::CannotStart(cause))
    }

    fn refuse_held(&mut self, arrived_by: Moment, refusal: &Refusal) {
        for (request, turn) in &mut self.turns {
            let is_meant = self.pool.arrival_of(*request).is_some_and(|time| time <= arrived_by);
            if is_meant && matches!(turn, Turn::Awaited(_)) {
                turn.end(Err(refusal.clone()));
            }
        }
    }

    /// Whoever no longer listens is about to say so to the pool.
    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Start { request, pod } => {
                if let Some((turn, known)) =
                    self.turns.get_mut(&request).zip(self.backends.get(&pod))
                {
                    turn.end(Ok(known.backend.clone()));
                }
            }
            Action::Send { link, message } => {
                if let Some(outbox) = self.links.get(&link) {
                    outbox(message);
                }
            }
        }
    }
}

impl Turn {
    fn end(&mut self, outcome: Result<Arc<Backend>, Refusal>) {
        if let Self::Awaited(Some(waker)) = std::mem::replace(self, Self::Over(outcome)) {
            waker.wake();
        }
    }
}
