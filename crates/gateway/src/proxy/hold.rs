//! A request's wait for its slot, within the limits on requests, bytes and time.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, Sleep, sleep};

use super::{Call, Proxy, Stop};
use crate::refusal::Refusal;
use crate::switchboard::Ticket;
use crate::upstream::Backend;

/// For a client whose leaving lies behind bytes that there is no room to read.
pub const CHECK_PERIOD: Duration = Duration::from_secs(1);

/// Of one gateway pod.
#[derive(Clone, Copy)]
pub struct Limits {
    pub requests: usize,
    pub bytes: usize,
    pub time: Duration,
}

impl Call<'_> {
    pub fn size(&self) -> usize {
        let request = &self.head.message;
        let headers = request.headers().iter().map(|(name, it)| name.as_str().len() + it.len());
        let target = request.uri().path_and_query().map_or(0, |it| it.as_str().len());
        headers.sum::<usize>() + target + self.upload.size() + self.client.unread()
    }
}

impl Proxy {
    /// Before a request asks for a slot: for its prompt, or so that a slow client keeps none of a limited
    /// number idle. Any other body of no stated length may be one side of a dialogue, and is not waited for.
    pub(super) async fn receive(
        &self,
        call: &mut Call<'_>,
        ticket: &Ticket<'_>,
    ) -> Result<(), Stop> {
        self.room.offer(&mut call.upload);
        if call.head.length.is_none() && !call.awaits_prompt {
            return Ok(());
        }
        poll_fn(|cx| {
            while call.upload.poll_ahead(cx, call.client)?.is_ready() {
                if !self.room.offer(&mut call.upload) {
                    return Poll::Ready(Ok(()));
                }
            }
            let may_wait = (call.awaits_prompt || self.board.view(|pool| pool.has_limit()))
                && self.count_bytes(call, ticket).is_ok();
            if may_wait { Poll::Pending } else { Poll::Ready(Ok(())) }
        })
        .await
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
        if self.board.view(|pool| pool.held()) > self.limits.requests {
            return Err(Refusal::TooManyHeld(self.limits.requests).into());
        }
        let waited = Duration::from_nanos((self.board.now() - ticket.arrived).unsigned_abs());
        let mut deadline = pin!(sleep(self.limits.time.saturating_sub(waited)));
        let mut reader = Reader::default();
        let mut counted = 0;
        poll_fn(|cx| {
            if let Poll::Ready(turn) = ticket.poll_turn(Some(cx)) {
                return Poll::Ready(Ok(turn?));
            }
            if let Poll::Ready(stop) = reader.poll(cx, self, call) {
                return Poll::Ready(Err(stop));
            }
            // Its body has had to wait for room. It keeps its place.
            if self.read_prompt(call, ticket) {
                ticket.line_up();
                cx.waker().wake_by_ref();
            }
            // The request that goes over the limit is refused, and the earlier ones stay.
            if std::mem::replace(&mut counted, call.size()) < counted {
                self.count_bytes(call, ticket)?;
            }
            ready!(deadline.as_mut().poll(cx));
            Poll::Ready(Err(Refusal::HeldTooLong(self.limits.time).into()))
        })
        .await
    }

    /// Tells the pool what the request takes. It fails if that passes the limit.
    fn count_bytes(&self, call: &Call<'_>, ticket: &Ticket<'_>) -> Result<(), Refusal> {
        ticket.edit(|request| request.size = call.size());
        if self.board.view(|pool| pool.held_bytes()) > self.limits.bytes {
            return Err(Refusal::TooManyBytes(self.limits.bytes >> 20));
        }
        Ok(())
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
