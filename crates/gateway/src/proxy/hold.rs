//! A request's wait for its slot, within the limits on requests, bytes and time.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, Sleep, sleep, sleep_until};

use super::{Call, Proxy, Stop};
use crate::refusal::Refusal;
use crate::request::Class;
use crate::shares::Amount;
use crate::switchboard::Ticket;
use crate::upstream::Backend;

/// For a client whose leaving lies behind bytes that there is no room to read.
pub const CHECK_PERIOD: Duration = Duration::from_secs(1);

impl Proxy {
    /// Before a request asks for a slot: for its prompt and its class, and so that a slow client keeps
    /// none of a limited number idle.
    pub(super) async fn receive(
        &self,
        call: &mut Call<'_>,
        ticket: &Ticket<'_>,
    ) -> Result<(), Stop> {
        self.offer_room(call, ticket);
        if !call.will_body_end() {
            return Ok(());
        }
        let mut share = None;
        poll_fn(|cx| {
            while call.upload.poll_ahead(cx, call.client)?.is_ready() {
                if !self.offer_room(call, ticket) {
                    return Poll::Ready(Ok(()));
                }
            }
            if !call.awaits_prompt && !ticket.board.view(|pool| pool.has_limit()) {
                return Poll::Ready(Ok(()));
            }
            // With no room for it in the hold, it may still find a slot at once.
            let share =
                share.get_or_insert_with(|| self.hold.enter(ticket.board.id, call.request.caller));
            share.poll_refusal(cx, Amount { requests: 0, bytes: call.size() }).map(|_| Ok(()))
        })
        .await
    }

    /// Another model's held bodies may have all of the usual room.
    fn offer_room(&self, call: &mut Call<'_>, ticket: &Ticket<'_>) -> bool {
        let is_innocent = || self.directory.is_shared && ticket.board.view(|it| it.held() == 0);
        self.room.offer(&mut call.upload)
            || (self.room.is_wanted_by(&call.upload)
                && is_innocent()
                && self.reception.offer_with_reserve(&mut call.upload))
    }

    /// Only a request that must wait meets a limit.
    pub(super) async fn hold(
        &self,
        call: &mut Call<'_>,
        ticket: &Ticket<'_>,
    ) -> Result<Arc<Backend>, Stop> {
        match ticket.poll_turn(None) {
            Poll::Ready(turn) => Ok(turn?),
            Poll::Pending => Box::pin(self.wait(call, ticket)).await,
        }
    }

    async fn wait(&self, call: &mut Call<'_>, ticket: &Ticket<'_>) -> Result<Arc<Backend>, Stop> {
        let mut share = self.hold.enter(ticket.board.id, call.request.caller);
        let mut deadline = pin!(sleep_until(self.deadline(call, ticket)));
        let mut reader = Reader::default();
        poll_fn(|cx| {
            if let Poll::Ready(turn) = ticket.poll_turn(Some(cx)) {
                return Poll::Ready(Ok(turn?));
            }
            if let Poll::Ready(stop) = reader.poll(cx, self, call) {
                return Poll::Ready(Err(stop));
            }
            // Its body has had to wait for room. It keeps its place.
            if self.read_body(call, ticket) {
                ticket.line_up();
                cx.waker().wake_by_ref();
            }
            if share.caller() != call.request.caller {
                share = self.hold.enter(ticket.board.id, call.request.caller);
                deadline.as_mut().reset(self.deadline(call, ticket));
            }
            self.reception.take_back(&mut call.upload);
            let amount = Amount { requests: 1, bytes: call.size() };
            if let Poll::Ready(refusal) = share.poll_refusal(cx, amount) {
                return Poll::Ready(Err(refusal.into()));
            }
            ready!(deadline.as_mut().poll(cx));
            Poll::Ready(Err(Refusal::HeldTooLong(self.longest_hold(call, ticket)).into()))
        })
        .await
    }

    fn deadline(&self, call: &Call<'_>, ticket: &Ticket<'_>) -> Instant {
        let waited = Duration::from_nanos((ticket.board.now() - ticket.arrived).unsigned_abs());
        Instant::now() + self.longest_hold(call, ticket).saturating_sub(waited)
    }

    fn longest_hold(&self, call: &Call<'_>, ticket: &Ticket<'_>) -> Duration {
        let planned = match call.request.caller.class {
            Class::Batch => ticket.board.view(|pool| pool.batch_wait()),
            Class::Interactive => 0,
        };
        self.limits.time + Duration::from_nanos(planned.unsigned_abs())
    }
}

/// Reads a held request's body, to see its client leave.
#[derive(Default)]
struct Reader {
    room: Option<BoxFuture<'static, Option<OwnedSemaphorePermit>>>,
    next_check: Option<Pin<Box<Sleep>>>,
}

impl Reader {
    fn poll(&mut self, cx: &mut Context<'_>, proxy: &Proxy, call: &mut Call<'_>) -> Poll<Stop> {
        let Call { client, upload, .. } = call;
        loop {
            if let Poll::Ready(Err(stop)) = upload.poll_ahead(cx, *client) {
                return Poll::Ready(stop);
            }
            if self.room.is_none() {
                self.room = proxy.room.wait_for(upload);
            }
            let Some(Poll::Ready(room)) = self.room.as_mut().map(|it| it.as_mut().poll(cx)) else {
                break;
            };
            self.room = None;
            upload.take_room(room);
        }
        if client.poll_left(cx).is_ready() {
            return Poll::Ready(Stop::ClientLeft);
        }
        while !upload.is_read() {
            let check = self.next_check.get_or_insert_with(|| Box::pin(sleep(CHECK_PERIOD)));
            ready!(check.as_mut().poll(cx));
            if client.has_left() {
                return Poll::Ready(Stop::ClientLeft);
            }
            check.as_mut().reset(Instant::now() + CHECK_PERIOD);
        }
        Poll::Pending
    }
}
