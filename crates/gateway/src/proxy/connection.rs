//! One client's connection, and for how long it may do nothing. Times are whole seconds, counted by
//! one timer for each connection, so a request sets none.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};

use super::{Origin, Proxy};
use crate::wire::http1::{Arrival, Connection};
use crate::wire::http2::ClientStream;
use crate::wire::{Client, http2};

const SECOND: Duration = Duration::from_secs(1);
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
/// Any number of unfinished heads may have this size.
const SMALL_HEAD: usize = 4096;

impl Proxy {
    pub(super) async fn converse(self: Arc<Self>, socket: TcpStream, origin: Origin) {
        let mut connection = Connection::of_client(socket);
        let mut seconds = interval_at(Instant::now() + SECOND, SECOND);
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut longest_idle = LONGEST_SILENCE;
        loop {
            match self.next_arrival(&mut connection, &mut seconds, longest_idle).await {
                Arrival::Closed => return,
                Arrival::Http2 => {
                    return Box::pin(self.speak_http2(connection, seconds, origin)).await;
                }
                Arrival::Bad(fault) => {
                    Box::pin(self.refuse(&mut connection, &fault.into(), false)).await;
                }
                Arrival::Request(head) => {
                    if self.is_stopping() {
                        connection.close_after_answer();
                    }
                    self.answer(&mut connection, head, &origin).await;
                }
            }
            if !connection.is_reusable() || (self.is_finishing() && connection.unread() == 0) {
                return Box::pin(connection.part()).await;
            }
            longest_idle = LONGEST_IDLE;
        }
    }

    async fn next_arrival(
        &self,
        connection: &mut Connection,
        seconds: &mut Interval,
        longest_idle: u32,
    ) -> Arrival {
        let mut idle = 0;
        let mut in_head = 0;
        let mut large_head = None;
        poll_fn(|cx| {
            if let Poll::Ready(arrival) = connection.poll_request(cx) {
                return Poll::Ready(arrival);
            }
            if connection.unread() > SMALL_HEAD && large_head.is_none() {
                let Ok(place) = self.large_heads.try_acquire() else {
                    return Poll::Ready(Arrival::Closed);
                };
                large_head = Some(place);
            }
            while seconds.poll_tick(cx).is_ready() {
                let is_overdue = if connection.unread() > 0 {
                    self.count_second(&mut in_head, LONGEST_HEAD)
                } else {
                    self.count_second(&mut idle, longest_idle) || (self.is_finishing() && idle > 1)
                };
                if is_overdue {
                    return Poll::Ready(Arrival::Closed);
                }
            }
            Poll::Pending
        })
        .await
    }

    /// Counts a second, and says whether that was one too many.
    fn count_second(&self, seconds: &mut u32, limit: u32) -> bool {
        *seconds += 1;
        *seconds > if self.is_crowded() { WHILE_CROWDED } else { limit }
    }

    async fn speak_http2(
        self: Arc<Self>,
        begun: Connection,
        mut seconds: Interval,
        origin: Origin,
    ) {
        let (read, socket) = begun.into_parts();
        let handshake = timeout(LONGEST_HEAD * SECOND, http2::accept(read, socket));
        let Ok(Ok(mut connection)) = handshake.await else { return };
        let mut calls = JoinSet::new();
        let mut idle = 0;
        let mut is_closing = false;
        loop {
            tokio::select! {
                call = connection.accept() => {
                    let Some(Ok((request, respond))) = call else { return };
                    let (head, mut stream) = ClientStream::new(request, respond);
                    let (proxy, origin) = (self.clone(), origin.clone());
                    calls.spawn(async move { proxy.answer(&mut stream, head, &origin).await });
                }
                Some(_) = calls.join_next() => idle = 0,
                _ = seconds.tick() => {
                    let limit = if is_closing { WHILE_CLOSING } else { LONGEST_IDLE };
                    let is_overdue = calls.is_empty() && self.count_second(&mut idle, limit);
                    if is_closing && is_overdue {
                        return;
                    }
                    if !is_closing && (is_overdue || self.is_finishing()) {
                        connection.graceful_shutdown();
                        is_closing = true;
                        idle = 0;
                    }
                }
            }
        }
    }
}
