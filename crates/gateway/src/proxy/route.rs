//! Finds a request's workload by the model that it names. That may stand at the end of its body.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::Uri;
use percent_encoding::percent_decode_str;
use tokio::time::{Instant, timeout};

use super::limits::Share;
use super::{Call, Proxy, Stop};
use crate::refusal::Refusal;
use crate::shares::Amount;
use crate::workload::Workload;

/// Bodies take room as it is found, and not in their order, so that a large one holds up no small one.
const ROOM_PERIOD: Duration = Duration::from_millis(50);
/// In the hold, for the requests whose workload is not known yet.
const NO_WORKLOAD: u64 = 0;

impl Proxy {
    pub(super) async fn route(&self, call: &mut Call<'_>) -> Result<Arc<Workload>, Stop> {
        if let Some(only) = self.directory.only() {
            return Ok(only);
        }
        call.request.model = model_in(call.head.message.uri());
        if call.request.model.is_none() && call.has_readable_body() {
            self.read_model(call).await?;
        }
        let model = call.request.model.as_deref();
        self.directory.find(model).ok_or_else(|| {
            Stop::Refused(match model {
                Some(name) => Refusal::ModelNotFound(name.into()),
                None if call.has_readable_body() && !call.upload.is_read() => {
                    Refusal::BodyTooLarge(self.reception.largest_body() >> 10)
                }
                None => Refusal::ModelRequired,
            })
        })
    }

    /// A body whose start names it goes on as behind any gateway.
    async fn read_model(&self, call: &mut Call<'_>) -> Result<(), Stop> {
        let mut share = None;
        poll_fn(|cx| match call.upload.poll_start(cx, call.client) {
            Poll::Pending => self.poll_refusal(cx, call, &mut share).map(Err),
            outcome => outcome,
        })
        .await?;
        call.read_body(self.directory.key());
        if call.request.model.is_none() && !call.upload.is_read() {
            Box::pin(self.read_rest(call, &mut share)).await?;
            call.read_body(self.directory.key());
        }
        Ok(())
    }

    /// Until it has all, or as much as a body may take.
    async fn read_rest<'a>(
        &'a self,
        call: &mut Call<'_>,
        share: &mut Option<Share<'a>>,
    ) -> Result<(), Stop> {
        let deadline = Instant::now() + self.limits.time;
        while self.reception.is_wanted_by(&call.upload) {
            if !self.reception.offer_with_reserve(&mut call.upload) {
                self.reception.note_miss();
                let (waiting, share) = (&mut *call, &mut *share);
                let refusal = poll_fn(move |cx| self.poll_refusal(cx, waiting, share));
                if let Ok(stop) = timeout(ROOM_PERIOD, refusal).await {
                    return Err(stop);
                }
                if call.client.has_left() {
                    return Err(Stop::ClientLeft);
                } else if Instant::now() > deadline {
                    return Err(Refusal::HeldTooLong(self.limits.time).into());
                }
                continue;
            }
            poll_fn(|cx| match call.upload.poll_ahead(cx, call.client) {
                Poll::Pending => self.poll_refusal(cx, call, share).map(Err),
                outcome => outcome,
            })
            .await?;
        }
        Ok(())
    }

    /// Counts a request that has to wait against the hold.
    fn poll_refusal<'a>(
        &'a self,
        cx: &mut Context<'_>,
        call: &Call<'_>,
        share: &mut Option<Share<'a>>,
    ) -> Poll<Stop> {
        let share = share.get_or_insert_with(|| self.hold.enter(NO_WORKLOAD, call.request.caller));
        let bytes = call.size_of_head() + call.upload.size_without_room();
        share.poll_refusal(cx, Amount { requests: 0, bytes }).map(Stop::Refused)
    }
}

/// In its query, or in a path of Triton's.
pub fn model_in(uri: &Uri) -> Option<Box<str>> {
    let in_path = || {
        let name = uri.path().strip_prefix("/v2/models/")?.split('/').next()?;
        Some(percent_decode_str(name).decode_utf8_lossy())
    };
    let mut pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let in_query = pairs.find(|(key, _)| key == "model").map(|(_, name)| name);
    in_query.or_else(in_path).filter(|name| !name.is_empty()).map(Box::from)
}
