//! One request's hold on the pool. However its task ends, the pool is told how the request did.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::{Switchboard, Turn};
use crate::outcome::Answer;
use crate::refusal::Refusal;
use crate::request::{Request, RequestId};
use crate::time::Moment;
use crate::upstream::Backend;

pub struct Ticket<'a> {
    pub board: &'a Arc<Switchboard>,
    request: RequestId,
    pub arrived: Moment,
    /// As far as it has got.
    pub answer: Answer,
}

impl Switchboard {
    pub fn arrive(self: &Arc<Self>, request: Request) -> Ticket<'_> {
        let arrived = self.now();
        let request = self.state.lock().pool.arrive(arrived, request);
        Ticket { board: self, request, arrived, answer: Answer::default() }
    }
}

/// These are the pool's steps of the same names.
impl Ticket<'_> {
    pub fn edit(&self, change: impl FnOnce(&mut Request)) {
        self.board.state.lock().pool.edit(self.request, change);
    }

    pub fn line_up(&self) {
        self.board.change(|state, now| {
            state.turns.insert(self.request, Turn::Awaited(None));
            state.pool.line_up(now, self.request);
        });
    }

    pub fn send(&self) {
        self.board.state.lock().pool.send(self.board.now(), self.request);
    }

    pub fn take_back(&self, status: u16) -> bool {
        self.board.change(|state, now| {
            state.turns.insert(self.request, Turn::Awaited(None));
            state.pool.take_back(now, self.request, status)
        })
    }

    pub fn begin_answer(&self, status: u16) {
        self.board.edit(|pool, now| pool.begin_answer(now, self.request, status));
    }
}

impl Ticket<'_> {
    /// Gives its pod once it has a slot. With no `cx` it only looks.
    pub fn poll_turn(&self, cx: Option<&Context<'_>>) -> Poll<Result<Arc<Backend>, Refusal>> {
        let mut state = self.board.state.lock();
        let Entry::Occupied(mut entry) = state.turns.entry(self.request) else {
            return Poll::Pending;
        };
        match entry.insert(Turn::Awaited(cx.map(|cx| cx.waker().clone()))) {
            Turn::Awaited(_) => Poll::Pending,
            Turn::Over(outcome) => {
                entry.remove();
                Poll::Ready(outcome)
            }
        }
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let outcome = self.board.change(|state, now| {
            state.turns.remove(&self.request);
            state.pool.end(now, self.request, self.answer)
        });
        if let Some((log, outcome)) = self.board.access_log.as_ref().zip(outcome) {
            log.add(outcome);
        }
    }
}
