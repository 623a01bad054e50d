//! Carries out what the queue decides: wakes the requests that have a slot, and feeds the links.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::sleep;

use crate::backend::Backend;
use crate::queue::{Action, Dispatcher, LinkId, Message, Moment, PodName, RequestId};

const TICK: Duration = Duration::from_millis(100);
const REDIAL: Duration = Duration::from_millis(100);

pub struct Switchboard {
    began: Instant,
    state: Mutex<State>,
    /// Of any change that leaves requests held.
    holding: Notify,
}

struct State {
    queue: Dispatcher,
    backends: foldhash::HashMap<PodName, Known>,
    waiters: foldhash::HashMap<RequestId, oneshot::Sender<Arc<Backend>>>,
    links: foldhash::HashMap<LinkId, mpsc::UnboundedSender<Message>>,
    last_link: LinkId,
}

struct Known {
    backend: Arc<Backend>,
    /// Whether it is Ready, or passes its checks.
    is_fit: bool,
    is_reachable: bool,
}

/// Gives the pod once the request has a slot. It fails if the workload is paused.
pub type Turn = oneshot::Receiver<Arc<Backend>>;

/// A request's place in the queue and then its slot, until this is dropped.
pub struct Ticket {
    board: Arc<Switchboard>,
    request: RequestId,
    arrived: Moment,
}

impl Switchboard {
    pub fn new() -> Self {
        let state = State {
            queue: Dispatcher::new(0),
            backends: Default::default(),
            waiters: Default::default(),
            links: Default::default(),
            last_link: 0,
        };
        Self { began: Instant::now(), state: Mutex::new(state), holding: Notify::new() }
    }

    pub fn view<T>(&self, ask: impl FnOnce(&Dispatcher, Moment) -> T) -> T {
        ask(&self.state.lock().queue, self.now())
    }

    pub fn edit<T>(&self, change: impl FnOnce(&mut Dispatcher, Moment) -> T) -> T {
        self.change(|state, now| change(&mut state.queue, now))
    }

    fn now(&self) -> Moment {
        self.began.elapsed().as_nanos() as Moment
    }

    fn change<T>(&self, change: impl FnOnce(&mut State, Moment) -> T) -> T {
        let mut state = self.state.lock();
        let now = self.now();
        let outcome = change(&mut state, now);
        while let Some(action) = state.queue.next_action(now) {
            state.carry_out(action);
        }
        if state.queue.held() > 0 {
            self.holding.notify_waiters();
        }
        outcome
    }

    pub async fn keep_time(self: Arc<Self>) {
        loop {
            sleep(TICK).await;
            self.change(|state, now| {
                state.queue.tick(now);
                state.backends.values().for_each(|known| known.backend.close_old_connections());
            });
        }
    }

    /// Until it holds requests, and `holds` is true.
    pub async fn until_holding(&self, holds: impl Fn(&Dispatcher) -> bool) {
        loop {
            let changed = pin!(self.holding.notified());
            if self.view(|queue, _| queue.held() > 0 && holds(queue)) {
                return;
            }
            changed.await;
        }
    }

    pub fn enter(self: &Arc<Self>) -> (Ticket, Turn) {
        self.change(|state, now| {
            let request = state.queue.arrive(now);
            (Ticket { board: self.clone(), request, arrived: now }, state.turn_of(request))
        })
    }

    pub fn refuse_all_held(&self) {
        self.state.lock().waiters.clear();
    }
}

/// The pods.
impl Switchboard {
    /// It replaces one of the same name, and is not yet fit.
    pub fn add_backend(&self, backend: &Arc<Backend>) {
        self.change(|state, now| {
            let known = Known { backend: backend.clone(), is_fit: false, is_reachable: true };
            state.backends.insert(backend.name.clone(), known);
            state.queue.set_pod(now, &backend.name, false);
        });
    }

    pub fn remove_backend(&self, name: &str) {
        self.change(|state, now| {
            state.backends.remove(name);
            state.queue.remove_pod(now, name);
        });
    }

    pub fn set_fit(&self, backend: &Arc<Backend>, is_fit: bool) {
        self.edit_backend(backend, |known| known.is_fit = is_fit);
    }

    /// It gets no request until a connection of the gateway's own has succeeded.
    pub fn set_unreachable(self: &Arc<Self>, backend: &Arc<Backend>) -> bool {
        let close = |known: &mut Known| std::mem::replace(&mut known.is_reachable, false);
        let is_news = self.edit_backend(backend, close) == Some(true);
        if is_news {
            tokio::spawn(self.clone().redial(Arc::downgrade(backend)));
        }
        is_news
    }

    /// For a request that takes no slot. A pod that is draining will do, if there is no other.
    pub fn any_backend(&self) -> Option<Arc<Backend>> {
        let state = self.state.lock();
        let open = state.queue.open_pods().next().and_then(|pod| state.backends.get(pod));
        let known = open.or_else(|| state.backends.values().find(|known| known.answers()))?;
        Some(known.backend.clone())
    }

    async fn redial(self: Arc<Self>, backend: Weak<Backend>) {
        loop {
            sleep(REDIAL).await;
            let Some(backend) = backend.upgrade() else { return };
            if backend.listens_beside(None).await {
                self.edit_backend(&backend, |known| known.is_reachable = true);
                return;
            }
        }
    }

    /// `None` if it has been removed or replaced.
    fn edit_backend<T>(
        &self,
        backend: &Arc<Backend>,
        edit: impl FnOnce(&mut Known) -> T,
    ) -> Option<T> {
        self.change(|state, now| {
            let known = state.backends.get_mut(&backend.name);
            let known = known.filter(|known| Arc::ptr_eq(&known.backend, backend))?;
            let outcome = edit(known);
            state.queue.set_pod(now, &backend.name, known.answers());
            Some(outcome)
        })
    }
}

/// The links to other gateway pods.
impl Switchboard {
    /// `join` tells the queue of it. The channel has what to send, and closes if the queue has no
    /// more use for the link.
    pub fn open_link(
        &self,
        join: impl FnOnce(&mut Dispatcher, Moment, LinkId),
    ) -> (LinkId, mpsc::UnboundedReceiver<Message>) {
        let (sender, outbox) = mpsc::unbounded_channel();
        self.change(|State { queue, links, last_link, .. }, now| {
            *last_link += 1;
            links.insert(*last_link, sender);
            join(queue, now, *last_link);
            links.retain(|link, _| queue.has_link(*link));
            (*last_link, outbox)
        })
    }

    pub fn close_link(&self, link: LinkId) {
        self.change(|state, now| {
            state.links.remove(&link);
            state.queue.end_link(now, link);
        });
    }

    pub fn links(&self) -> usize {
        self.state.lock().links.len()
    }
}

impl Known {
    fn answers(&self) -> bool {
        self.is_fit && self.is_reachable
    }
}

impl State {
    fn turn_of(&mut self, request: RequestId) -> Turn {
        let (waiter, turn) = oneshot::channel();
        self.waiters.insert(request, waiter);
        turn
    }

    /// Whoever no longer listens is about to say so to the queue.
    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Start { request, pod } => {
                if let Some((waiter, known)) =
                    self.waiters.remove(&request).zip(self.backends.get(&pod))
                {
                    let _ = waiter.send(known.backend.clone());
                }
            }
            Action::Send { link, message } => {
                if let Some(outbox) = self.links.get(&link) {
                    let _ = outbox.send(message);
                }
            }
        }
    }
}

impl Ticket {
    pub fn arrived(&self) -> Instant {
        self.board.began + Duration::from_nanos(self.arrived.unsigned_abs())
    }

    /// Gives its slot back, and waits again.
    pub fn requeue(&self) -> Turn {
        self.board.change(|state, now| {
            state.queue.requeue(now, self.request);
            state.turn_of(self.request)
        })
    }

    pub fn note_forwarded(&self) {
        self.board.state.lock().queue.forward(self.board.now(), self.request);
    }

    pub fn note_refused(&self) {
        self.board.edit(|queue, now| queue.refuse(now, self.request));
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.board.change(|state, now| {
            state.waiters.remove(&self.request);
            state.queue.end(now, self.request);
        });
    }
}
