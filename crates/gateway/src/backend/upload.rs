//! A request's body on its way to a pod, with the part that was read while it waited.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::{Instant, Sleep, sleep};

use super::budget::{Budget, Claim};

/// A body may pause for this long. Its bytes earn that time back, at this many a second.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
const SLOWEST_RATE: u32 = 500;

#[derive(Debug, thiserror::Error)]
pub enum UploadError {
    #[error("the request's body came too slowly")]
    Slow,
    #[error("the request's body is broken")]
    Broken(#[source] hyper::Error),
}

#[derive(Default)]
pub struct Upload {
    /// A copy, since each piece as it was read could keep a whole buffer alive.
    ahead: Vec<u8>,
    claim: Claim,
    trailers: Option<Box<HeaderMap>>,
    rest: Option<Incoming>,
    kept: Option<Box<dyn Send>>,
    /// `None` where any pause is in order.
    patience: Option<Duration>,
    pause: Option<Pin<Box<Sleep>>>,
}

impl Upload {
    pub fn new(body: Incoming, may_pause: bool) -> Self {
        Self {
            rest: Some(body).filter(|body| !body.is_end_stream()),
            patience: (!may_pause).then_some(LONGEST_PAUSE),
            ..Self::default()
        }
    }

    /// Keeps something until the client has sent all, which can be after the answer.
    pub fn keep_while_reading<T: Send + 'static>(&mut self, make: impl FnOnce() -> T) {
        if self.rest.is_some() {
            self.kept = Some(Box::new(make()));
        }
    }

    pub fn is_all_read(&self) -> bool {
        self.rest.is_none()
    }

    pub fn bytes_ahead(&self) -> usize {
        self.ahead.len()
    }

    /// Reads one more piece into memory.
    pub async fn read_ahead(&mut self, budget: &Arc<Budget>) -> Result<(), UploadError> {
        let Some(frame) = poll_fn(|cx| self.poll_rest(cx)).await else { return Ok(()) };
        match frame?.into_data() {
            Ok(data) => {
                self.ahead.extend_from_slice(&data);
                self.claim = budget.claim(self.ahead.capacity());
            }
            Err(frame) => self.trailers = frame.into_trailers().ok().map(Box::new),
        }
        Ok(())
    }

    fn poll_rest(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, UploadError>>> {
        let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
        let Poll::Ready(frame) = Pin::new(&mut *rest).poll_frame(cx) else {
            let Some(patience) = self.patience else { return Poll::Pending };
            ready!(self.pause.get_or_insert_with(|| Box::pin(sleep(patience))).as_mut().poll(cx));
            return Poll::Ready(Some(Err(UploadError::Slow)));
        };
        if frame.is_none() || rest.is_end_stream() {
            self.rest = None;
            self.kept = None;
        }
        if let Some(Ok(frame)) = &frame {
            self.earn_patience(frame.data_ref().map_or(0, Bytes::len));
        }
        Poll::Ready(frame.map(|frame| frame.map_err(UploadError::Broken)))
    }

    fn earn_patience(&mut self, bytes: usize) {
        let Some(patience) = &mut self.patience else { return };
        if let Some(pause) = self.pause.take() {
            *patience = pause.deadline().saturating_duration_since(Instant::now());
        }
        let earned = Duration::from_secs(bytes as u64) / SLOWEST_RATE;
        *patience = (*patience + earned).min(LONGEST_PAUSE);
    }
}

/// Bytes that count against the budget until they have been written.
struct Claimed {
    bytes: Vec<u8>,
    _claim: Claim,
}

impl AsRef<[u8]> for Claimed {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = UploadError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, UploadError>>> {
        if !self.ahead.is_empty() {
            let bytes = std::mem::take(&mut self.ahead);
            let claimed = Claimed { bytes, _claim: std::mem::take(&mut self.claim) };
            return Poll::Ready(Some(Ok(Frame::data(Bytes::from_owner(claimed)))));
        }
        match self.trailers.take() {
            Some(trailers) => Poll::Ready(Some(Ok(Frame::trailers(*trailers)))),
            None => self.poll_rest(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.ahead.is_empty() && self.trailers.is_none() && self.rest.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.as_ref().map_or(Some(0), |rest| rest.size_hint().exact());
        let rest = rest.filter(|_| self.trailers.is_none());
        rest.map_or_else(SizeHint::new, |rest| SizeHint::with_exact(rest + self.ahead.len() as u64))
    }
}
