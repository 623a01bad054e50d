//! Finds a request's workload by the model that it names. That may stand at the end of its body.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::Uri;
use tokio::time::{Instant, Sleep, sleep};

use super::limits::Share;
use super::upload::LONGEST_PAUSE;
use super::{Call, Proxy, Stop};
use crate::refusal::Refusal;
use crate::shares::Amount;
use crate::workload::Workload;

/// Bodies take room as it is found, and not in their order, so that a large one holds up no small one.
const ROOM_PERIOD: Duration = Duration::from_millis(50);
/// In the hold, for the requests whose workload is not known yet.
const NO_WORKLOAD: u64 = 0;

/// Of a body that has not come at once.
struct Wait<'a> {
    began: Instant,
    /// When it last had no room.
    last_lack: Instant,
    share: Share<'a>,
    next_check: Pin<Box<Sleep>>,
}

impl Proxy {
    pub(super) async fn route(&self, call: &mut Call<'_>) -> Result<Arc<Workload>, Stop> {
        if let Some(only) = self.directory.only() {
            return Ok(only);
        }
        call.request.model = model_in_query(call.head.message.uri());
        if call.request.model.is_none() && call.has_readable_body() {
            let mut wait = None;
            poll_fn(|cx| self.poll_body(cx, call, &mut wait)).await?;
            call.read_body(self.directory.key());
        }
        let model = call.request.model.as_deref();
        self.directory.find(model).ok_or_else(|| {
            Stop::Refused(match model {
                Some(name) => Refusal::ModelNotFound(name.into()),
                None if call.is_body_known && !call.upload.is_read() => {
                    Refusal::BodyTooLarge(self.room.largest_body() >> 10)
                }
                None => Refusal::ModelRequired,
            })
        })
    }

    /// Until it has all, or the start of one that is too large to hold.
    fn poll_body<'a>(
        &'a self,
        cx: &mut Context<'_>,
        call: &mut Call<'_>,
        wait: &mut Option<Wait<'a>>,
    ) -> Poll<Result<(), Stop>> {
        loop {
            let is_at_limit = call.upload.poll_ahead(cx, call.client)?.is_ready();
            let lacks_room = is_at_limit && self.room.is_wanted_by(&call.upload);
            if lacks_room && self.room.offer(&mut call.upload) {
                continue;
            } else if lacks_room {
                self.room.note_unread_prompt();
            } else if is_at_limit && call.upload.poll_start(cx, call.client)?.is_ready() {
                return Poll::Ready(Ok(()));
            }
            let wait = wait.get_or_insert_with(|| Wait {
                began: Instant::now(),
                last_lack: Instant::now(),
                share: self.hold.enter(NO_WORKLOAD, call.request.caller),
                next_check: Box::pin(sleep(ROOM_PERIOD)),
            });
            let bytes = call.size_of_head() + call.upload.size_without_room();
            if let Poll::Ready(refusal) = wait.share.poll_refusal(cx, Amount { requests: 0, bytes })
            {
                return Poll::Ready(Err(refusal.into()));
            }
            ready!(wait.next_check.as_mut().poll(cx));
            wait.next_check.as_mut().reset(Instant::now() + ROOM_PERIOD);
            self.check_wait(call, wait, lacks_room)?;
        }
    }

    /// A slow client keeps its room only while nobody else needs that.
    fn check_wait(
        &self,
        call: &mut Call<'_>,
        wait: &mut Wait<'_>,
        lacks_room: bool,
    ) -> Result<(), Stop> {
        if !lacks_room {
            let is_slow = call.upload.is_large() && wait.last_lack.elapsed() > LONGEST_PAUSE;
            let must_go = is_slow && self.room.is_missed_by_prompts();
            return if must_go { Err(Refusal::SlowBody.into()) } else { Ok(()) };
        }
        wait.last_lack = Instant::now();
        if call.client.has_left() {
            Err(Stop::ClientLeft)
        } else if wait.began.elapsed() > self.limits.time {
            Err(Refusal::HeldTooLong(self.limits.time).into())
        } else {
            Ok(())
        }
    }
}

pub fn model_in_query(uri: &Uri) -> Option<Box<str>> {
    let mut pairs = form_urlencoded::parse(uri.query()?.as_bytes());
    pairs.find(|(key, _)| key == "model").map(|(_, name)| name.into())
}
