//! An answer's body on its way to the client. The request keeps its slot until this is dropped.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Empty, Full, StreamBody};
use hyper::body::{Body, Frame, SizeHint};
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::activity::{InService, LONGEST_STALL};
use crate::backend::Download;
use crate::switchboard::Ticket;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub struct Reply {
    source: Source,
    pub in_service: Option<InService>,
}

enum Source {
    /// In this order, so that the connection is free before the next request gets the slot.
    Pod {
        download: Download,
        _kept: Kept,
    },
    Other(UnsyncBoxBody<Bytes, BoxError>),
}

/// For as long as the answer lasts. Each is given back by being dropped.
pub enum Kept {
    Slot(Ticket),
    Passive(OwnedSemaphorePermit),
}

impl Reply {
    pub fn of_pod(download: Download, kept: Kept) -> Self {
        Self { source: Source::Pod { download, _kept: kept }, in_service: None }
    }

    pub fn of(body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> Self {
        Self { source: Source::Other(body.map_err(Into::into).boxed_unsync()), in_service: None }
    }

    pub fn empty() -> Self {
        Self::of(Empty::new())
    }

    pub fn whole(kind: &'static str, bytes: impl Into<Bytes>) -> Response<Self> {
        let mut answer = Response::new(Self::of(Full::new(bytes.into())));
        answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        answer
    }

    /// An HTTP/2 client can stop reading one stream while its connection goes on, and hyper then
    /// never asks for more. So a task of its own passes the frames on, and gives up on a stall.
    pub fn with_stall_limit(mut self) -> Self {
        if self.is_end_stream() {
            return self;
        }
        // `None` is the orderly end. A channel that closes without it is a stream that was cut.
        let (frames, mut received) = mpsc::channel(1);
        tokio::spawn(async move {
            let patience = Duration::from_secs(LONGEST_STALL.into());
            loop {
                let frame = tokio::select! {
                    frame = self.frame() => frame,
                    () = frames.closed() => return,
                };
                let is_last = !matches!(frame, Some(Ok(_)));
                if frames.send_timeout(frame, patience).await.is_err() || is_last {
                    return;
                }
            }
        });
        let cut = || Some(Err("the client has stopped reading".into()));
        let stream = futures::stream::poll_fn(move |cx| {
            received.poll_recv(cx).map(|it| it.unwrap_or_else(cut))
        });
        Self::of(StreamBody::new(stream))
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match &mut self.source {
            Source::Pod { download, .. } => Pin::new(download).poll_frame(cx).map_err(Into::into),
            Source::Other(body) => Pin::new(body).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Pod { download, .. } => download.is_end_stream(),
            Source::Other(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Pod { download, .. } => download.size_hint(),
            Source::Other(body) => body.size_hint(),
        }
    }
}
