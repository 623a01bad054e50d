//! The limits on what a gateway pod holds, which all of its workloads share.

use std::collections::HashMap;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::refusal::Refusal;
use crate::request::Caller;
use crate::shares::{Amount, Holder, Measure, Shares};

/// Of one gateway pod.
#[derive(Clone, Copy)]
pub struct Limits {
    pub requests: usize,
    pub bytes: usize,
    pub time: Duration,
}

pub struct Hold {
    limits: Amount,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    shares: Shares,
    /// By the holder's number.
    refusals: HashMap<u64, oneshot::Sender<Refusal>>,
    last_number: u64,
}

/// One request's, until it is dropped.
pub struct Share<'a> {
    hold: &'a Hold,
    holder: Holder,
    amount: Amount,
    refusal: oneshot::Receiver<Refusal>,
}

impl Hold {
    pub fn new(Limits { requests, bytes, .. }: Limits) -> Self {
        Self { limits: Amount { requests, bytes }, state: Mutex::default() }
    }

    pub fn bytes(&self) -> usize {
        self.state.lock().shares.all().bytes
    }

    pub fn enter(&self, workload: u64, caller: Caller) -> Share<'_> {
        let (sender, refusal) = oneshot::channel();
        let mut state = self.state.lock();
        state.last_number += 1;
        let holder = Holder { workload, caller, number: state.last_number };
        state.refusals.insert(holder.number, sender);
        Share { hold: self, holder, amount: Amount::default(), refusal }
    }

    fn refusal(&self, measure: Measure) -> Refusal {
        match measure {
            Measure::Requests => Refusal::TooManyHeld(self.limits.requests),
            Measure::Bytes => Refusal::TooManyBytes(self.limits.bytes >> 20),
        }
    }
}

impl Share<'_> {
    pub fn caller(&self) -> Caller {
        self.holder.caller
    }

    /// Takes that much, at the cost of those who have more. It is ready once this request must go.
    pub fn poll_refusal(&mut self, cx: &mut Context<'_>, amount: Amount) -> Poll<Refusal> {
        if std::mem::replace(&mut self.amount, amount) != amount {
            self.grow();
        }
        match self.refusal.poll_unpin(cx) {
            Poll::Ready(Ok(refusal)) => Poll::Ready(refusal),
            _ => Poll::Pending,
        }
    }

    fn grow(&self) {
        let State { shares, refusals, .. } = &mut *self.hold.state.lock();
        if refusals.contains_key(&self.holder.number) {
            shares.set(self.holder, self.amount);
        }
        while let Some((holder, measure)) = shares.next_to_go(self.hold.limits, self.holder) {
            shares.set(holder, Amount::default());
            if let Some(sender) = refusals.remove(&holder.number) {
                let _ = sender.send(self.hold.refusal(measure));
            }
        }
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        let mut state = self.hold.state.lock();
        state.shares.set(self.holder, Amount::default());
        state.refusals.remove(&self.holder.number);
    }
}
