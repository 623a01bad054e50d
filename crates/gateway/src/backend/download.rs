//! An answer's body, as it comes from a pod.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::{http1, http2};

pub struct Download {
    body: Incoming,
    loan: Option<Loan>,
    is_streamed: bool,
    has_ended: bool,
}

/// A connection goes back to its pool only after a whole answer. Otherwise it is closed, which tells
/// the pod that the client has left.
pub(super) enum Loan {
    Http1(http1::Connection, Arc<http1::Pool>),
    Http2(http2::Connection, Arc<http2::Pool>),
}

impl Download {
    pub(super) fn new(body: Incoming, loan: Option<Loan>) -> Self {
        let is_streamed = body.size_hint().exact().is_none();
        Self { body, loan, is_streamed, has_ended: false }
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { body, loan, has_ended, .. } = &mut *self;
        let mut poll = |cx: &mut Context<'_>| Pin::new(&mut *body).poll_frame(cx);
        let frame = ready!(match loan {
            Some(Loan::Http1(connection, _)) => connection.poll_driving(cx, poll),
            _ => poll(cx),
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
        match self.loan.take().filter(|_| self.has_ended || self.body.is_end_stream()) {
            Some(Loan::Http1(connection, pool)) => pool.put(connection, self.is_streamed),
            Some(Loan::Http2(connection, pool)) => pool.put(connection),
            None => {}
        }
    }
}
