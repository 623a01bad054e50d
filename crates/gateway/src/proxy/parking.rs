//! A request in a long queue waits as its bare bytes.
//!
//! hyper keeps 20 KiB for an HTTP/1 connection. So where nothing has been written to one yet, hyper's
//! part is dropped while its request waits, and a new one reads the same bytes again once the wait is
//! over. With 5,000 requests held, that takes 31 MiB and not 128.

use std::sync::Arc;

use parking_lot::Mutex;

use super::hold::Wait;
use super::refusal::Refusal;
use crate::backend::Backend;
use crate::switchboard::Ticket;

/// Between one connection's task and its request, which that task polls.
#[derive(Default)]
pub struct Parking(Mutex<Option<Handover>>);

enum Handover {
    Parked(Ticket, Wait),
    Resumed(Ticket, Result<Arc<Backend>, Refusal>),
}

impl Parking {
    /// The request then does nothing more, and is dropped.
    pub fn park(&self, ticket: Ticket, wait: Wait) {
        *self.0.lock() = Some(Handover::Parked(ticket, wait));
    }

    pub fn take_parked(&self) -> Option<(Ticket, Wait)> {
        match self.0.lock().take_if(|it| matches!(it, Handover::Parked(..)))? {
            Handover::Parked(ticket, wait) => Some((ticket, wait)),
            Handover::Resumed(..) => None,
        }
    }

    pub fn resume(&self, ticket: Ticket, outcome: Result<Arc<Backend>, Refusal>) {
        *self.0.lock() = Some(Handover::Resumed(ticket, outcome));
    }

    pub fn take_resumed(&self) -> Option<(Ticket, Result<Arc<Backend>, Refusal>)> {
        match self.0.lock().take()? {
            Handover::Resumed(ticket, outcome) => Some((ticket, outcome)),
            Handover::Parked(..) => None,
        }
    }
}
