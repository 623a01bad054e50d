//! What one client's connection is doing, and for how long it may. Times are seconds, which one task
//! counts for all connections, so a request sets no timer.

use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;
use tokio::task::AbortHandle;

use super::head::Head;
use crate::backend::{Budget, Claim};

/// For a request's head, from its first byte.
const LONGEST_HEAD: u32 = 10;
/// Before the first request. Some load balancers connect ahead of need.
const LONGEST_SILENCE: u32 = 60;
/// Between two requests. Whatever is in front must close first, or it sends into a closing
/// connection. Google's load balancer waits longest, for 600 s.
const LONGEST_IDLE: u32 = 620;
/// In place of those three, while there are nearly too many connections.
const WHILE_CROWDED: u32 = 2;
/// Once it has been told to close. An HTTP/2 client that makes no call may not read that.
const WHILE_CLOSING: u32 = 5;
/// For a client that does not read its answer.
pub const LONGEST_STALL: u32 = 60;
/// For a connection that is being closed.
const LONGEST_PARTING: u32 = 3;
/// A head up to this size fits the buffer that every connection has.
const SMALL_HEAD: usize = 4096;

#[derive(Default)]
pub struct Activity(Mutex<State>);

#[derive(Default)]
struct State {
    phase: Phase,
    seconds: u32,
    /// For how long a write has been blocked.
    stalled: Option<u32>,
    requests: u32,
    protocol: Protocol,
    head: Head,
    claim: Claim,
    task: Option<AbortHandle>,
    waker: Option<Waker>,
    must_close: bool,
    is_closing: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    New,
    Head,
    Serving,
    Idle,
    Parting,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Protocol {
    #[default]
    Http1,
    Http2,
    Tunnel,
}

/// A request, until this is dropped.
pub struct InService(Arc<Activity>);

impl State {
    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.seconds = 0;
    }

    fn close_gracefully(&mut self) {
        self.must_close = true;
        self.is_closing = true;
        self.seconds = 0;
        self.waker.iter().for_each(Waker::wake_by_ref);
    }
}

impl Activity {
    pub fn set_task(&self, task: AbortHandle) {
        self.0.lock().task = Some(task);
    }

    /// Called by the connection's task when it starts.
    pub fn set_waker(&self, waker: &Waker) {
        self.0.lock().waker = Some(waker.clone());
    }

    /// It takes no further request, and ends once the present ones have.
    pub fn close_gracefully(&self) {
        self.0.lock().close_gracefully();
    }

    pub fn take_order_to_close(&self) -> bool {
        std::mem::take(&mut self.0.lock().must_close)
    }

    /// False if there is no memory for more of this head.
    pub fn note_read(&self, bytes: &[u8], budget: &Arc<Budget>) -> bool {
        let mut state = self.0.lock();
        if state.protocol != Protocol::Http1 || state.requests > 0 || bytes.is_empty() {
            return true;
        }
        if matches!(state.phase, Phase::New | Phase::Idle) {
            state.enter(Phase::Head);
        }
        state.head.add(bytes);
        if state.head.is_http2_preface() {
            state.protocol = Protocol::Http2;
            state.enter(Phase::Idle);
        } else if state.head.size() > SMALL_HEAD && !state.head.is_whole() {
            state.claim = budget.claim(state.head.size());
            return !budget.is_overdrawn();
        }
        true
    }

    pub fn note_write(&self, is_blocked: bool) {
        let mut state = self.0.lock();
        state.stalled = is_blocked.then(|| state.stalled.unwrap_or(0));
    }

    /// Says whether what the client still sends should be waited for.
    pub fn note_shutdown(&self) -> bool {
        let mut state = self.0.lock();
        if state.phase != Phase::Parting {
            state.enter(Phase::Parting);
        }
        state.protocol == Protocol::Http1
    }

    /// Gives what was seen of its head.
    pub fn begin_request(self: &Arc<Self>) -> (InService, Head) {
        let mut state = self.0.lock();
        state.requests += 1;
        state.enter(Phase::Serving);
        state.claim = Claim::default();
        (InService(self.clone()), std::mem::take(&mut state.head))
    }

    pub fn become_tunnel(&self, task: AbortHandle) {
        let mut state = self.0.lock();
        state.protocol = Protocol::Tunnel;
        state.task = Some(task);
    }

    pub fn count_second(&self, is_crowded: bool) {
        let mut state = self.0.lock();
        state.seconds += 1;
        state.stalled = state.stalled.map(|seconds| seconds + 1);
        let limit = match state.phase {
            Phase::Serving => u32::MAX,
            Phase::Parting => LONGEST_PARTING,
            _ if is_crowded => WHILE_CROWDED,
            Phase::New => LONGEST_SILENCE,
            Phase::Head => LONGEST_HEAD,
            Phase::Idle if state.is_closing => WHILE_CLOSING,
            Phase::Idle => LONGEST_IDLE,
        };
        // An answer's last bytes may still be on their way out.
        let is_overdue = state.stalled.map_or(state.seconds > limit, |it| it > LONGEST_STALL);
        if is_overdue && state.phase == Phase::Idle && state.stalled.is_none() {
            state.enter(Phase::Parting);
            state.close_gracefully();
        } else if is_overdue {
            state.task.iter().for_each(AbortHandle::abort);
        }
    }
}

impl Drop for InService {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.requests -= 1;
        if state.requests == 0 && state.phase == Phase::Serving {
            state.enter(Phase::Idle);
        }
    }
}
