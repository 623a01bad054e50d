//! An answer's body, as it comes from a pod.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::http1::{Connection, Pool};

pub struct Download {
    body: Incoming,
    /// Of HTTP/1.1. It goes back to its pool only after a whole answer. Otherwise it is closed, which
    /// tells the pod that the client has left.
    lent: Option<(Connection, Arc<Pool>)>,
    is_streamed: bool,
    has_ended: bool,
}

impl Download {
    pub(super) fn new(body: Incoming, lent: Option<(Connection, Arc<Pool>)>) -> Self {
        let is_streamed = body.size_hint().exact().is_none();
        Self { body, lent, is_streamed, has_ended: false }
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { body, lent, has_ended, .. } = &mut *self;
        let mut poll = |cx: &mut Context<'_>| Pin::new(&mut *body).poll_frame(cx);
        let frame = ready!(match lent {
            Some((connection, _)) => connection.poll_driving(cx, poll),
            None => poll(cx),
        });
        *has_ended = frame.is_none();
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        if let Some((connection, pool)) = self.lent.take()
            && (self.has_ended || self.body.is_end_stream())
        {
            pool.put(connection, self.is_streamed);
        }
    }
}
