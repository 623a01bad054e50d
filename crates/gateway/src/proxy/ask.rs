//! One try of a request at a pod, until the head of its answer.

use std::future::poll_fn;
use std::io;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::hold::CHECK_PERIOD;
use super::relay::Relay;
use super::{Call, Proxy, Stop};
use crate::shares::Amount;
use crate::switchboard::Ticket;
use crate::wire::{AnswerHead, socket};

/// Well within the limit on unacknowledged data.
const PROBE_PERIOD: Duration = Duration::from_secs(20);

/// The inner error is the pod's.
pub async fn ask(
    relay: &mut Relay<'_>,
    call: &mut Call<'_>,
    ticket: &Ticket<'_>,
    proxy: &Proxy,
) -> Result<io::Result<AnswerHead>, Stop> {
    if let Err(error) = relay.line.ask(&call.head) {
        return Ok(Err(error));
    }
    if call.upload.is_large() {
        return Box::pin(ask_patiently(relay, call, ticket, proxy)).await;
    }
    until_answer(relay, call, ticket).await
}

async fn until_answer(
    relay: &mut Relay<'_>,
    call: &mut Call<'_>,
    ticket: &Ticket<'_>,
) -> Result<io::Result<AnswerHead>, Stop> {
    let mut told = None;
    poll_fn(|cx| {
        let answer = relay.poll_answer(cx, call.client, &mut call.upload);
        let is_awaited = call.upload.is_awaited();
        if told.replace(is_awaited) != Some(is_awaited) {
            ticket.edit(|request| request.is_body_awaited = is_awaited);
        }
        answer
    })
    .await
}

/// A busy pod may leave a large body unread for long, and the client's leaving then lies behind it. The
/// socket cannot tell such a pod from a lost node, so it has no limit while the pod takes new connections.
async fn ask_patiently(
    relay: &mut Relay<'_>,
    call: &mut Call<'_>,
    ticket: &Ticket<'_>,
    proxy: &Proxy,
) -> Result<io::Result<AnswerHead>, Stop> {
    let mut probed_at = Instant::now();
    let mut is_limited = true;
    let mut share = None;
    loop {
        if let Ok(answer) = timeout(CHECK_PERIOD, until_answer(relay, call, ticket)).await {
            if !is_limited {
                relay.line.limit_unacknowledged(true);
            }
            return answer;
        }
        if call.client.has_left() {
            return Err(Stop::ClientLeft);
        }
        if relay.is_sending() && proxy.reception.is_missed() {
            proxy.reception.take_back(&mut call.upload);
        }
        if relay.is_sending() && call.upload.has_given_up_room() {
            let share =
                share.get_or_insert_with(|| proxy.hold.enter(ticket.board.id, call.request.caller));
            let amount = Amount { requests: 0, bytes: call.upload.size() };
            if let Poll::Ready(refusal) =
                poll_fn(|cx| Poll::Ready(share.poll_refusal(cx, amount))).await
            {
                return Err(refusal.into());
            }
        }
        // Most pods that refuse a request do so at once, so its copy is of less use by now.
        if !relay.is_sending() && (proxy.is_room_missed() || call.upload.has_given_up_room()) {
            call.upload.let_go();
            share = None;
        }
        if probed_at.elapsed() >= PROBE_PERIOD {
            is_limited = socket::connect(relay.line.address(), None).await.is_err();
            relay.line.limit_unacknowledged(is_limited);
            probed_at = Instant::now();
        }
    }
}
