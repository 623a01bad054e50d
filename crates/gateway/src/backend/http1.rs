//! HTTP/1.1 connections to a pod.
//!
//! A connection has no task of its own. Whoever waits for its answer drives it, so a request is one
//! task from its client to its pod and back.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures::task::AtomicWaker;
use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper::client::conn::TrySendError;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::upload::Upload;
use crate::net;

const BUFFER_LIMIT: usize = 64 << 10;
/// A request on a connection that the pod is just closing is lost, since it may have been seen. So
/// none is used after this long. Gunicorn closes after 2 s, and uvicorn and llama.cpp after 5.
const LONGEST_REST: Duration = Duration::from_secs(1);
/// Some servers close after a streamed answer without saying so. By then that has shown.
const REST_AFTER_STREAM: Duration = Duration::from_millis(100);
/// A socket takes this much of a request at once.
const SMALL_BODY: u64 = 16 << 10;
/// For the rest of a request's body, once the pod has answered it.
const LONGEST_FINISH: Duration = Duration::from_secs(600);

pub struct Connection {
    sender: SendRequest<Upload>,
    /// `None` once it has ended.
    driver: Option<Pin<Box<dyn Future<Output = hyper::Result<()>> + Send>>>,
    relay: Arc<Relay>,
    /// The same as a waker.
    waker: Waker,
    /// Whether the end of its request may be in hyper's buffer, which hyper does not say.
    may_be_unflushed: bool,
}

/// Passes the connection's wake-ups on to the task that drives it. hyper also wakes a connection
/// whenever a piece of the body is taken. Here the taker drives it next in any case, so that one is
/// muted, and an event costs one poll of the task in place of two.
#[derive(Default)]
struct Relay {
    task: AtomicWaker,
    is_muted: AtomicBool,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        if !self.is_muted.load(Relaxed) {
            self.task.wake();
        }
    }
}

impl Connection {
    pub async fn open(to: SocketAddr, from: Option<IpAddr>) -> io::Result<Self> {
        let stream = TokioIo::new(net::connect(to, from).await?);
        let handshake = Builder::new().max_buf_size(BUFFER_LIMIT).writev(false).handshake(stream);
        let (sender, driver) = handshake.await.map_err(io::Error::other)?;
        let relay = Arc::new(Relay::default());
        Ok(Self {
            sender,
            driver: Some(Box::pin(driver.with_upgrades())),
            waker: relay.clone().into(),
            relay,
            may_be_unflushed: false,
        })
    }

    /// The error has the request if nothing of it was sent.
    pub fn send(
        &mut self,
        request: Request<Upload>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<Upload>>>> {
        let size = request.body().size_hint().exact();
        self.may_be_unflushed = size.is_none_or(|size| size > SMALL_BODY);
        let answer = self.sender.try_send_request(request);
        self.drive_until(answer)
    }

    pub async fn drive_until<T>(&mut self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        poll_fn(|cx| self.poll_driving(cx, |cx| future.as_mut().poll(cx))).await
    }

    /// `poll` is of something that only this connection makes ready, such as its answer's body. The
    /// connection's errors show there too.
    pub fn poll_driving<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let mut poll_muted = |relay: &Relay| {
            relay.is_muted.store(true, Relaxed);
            let outcome = poll(&mut Context::from_waker(Waker::noop()));
            relay.is_muted.store(false, Relaxed);
            outcome
        };
        if let Poll::Ready(outcome) = poll_muted(&self.relay) {
            return Poll::Ready(outcome);
        }
        self.relay.task.register(cx.waker());
        self.drive();
        poll_muted(&self.relay)
    }

    fn drive(&mut self) {
        self.driver.take_if(|driver| {
            driver.as_mut().poll(&mut Context::from_waker(&self.waker)).is_ready()
        });
    }

    /// In a task of its own, it sends what is left of its request, and ends.
    pub fn finish(self) {
        if let Some(driver) = self.driver {
            tokio::spawn(timeout(LONGEST_FINISH, driver));
        }
    }

    fn is_usable(&mut self) -> bool {
        self.drive();
        self.driver.is_some() && self.sender.is_ready()
    }
}

/// The connections to one port that carry no request, the longest unused first.
#[derive(Default)]
pub struct Pool(Mutex<VecDeque<Resting>>);

struct Resting {
    connection: Connection,
    since: Instant,
    was_streamed: bool,
}

impl Pool {
    pub fn take(&self) -> Option<Connection> {
        let now = Instant::now();
        let mut resting = self.0.lock();
        let has_rested = |it: &Resting| !it.was_streamed || now - it.since >= REST_AFTER_STREAM;
        loop {
            let newest = resting.iter().rposition(has_rested)?;
            let Resting { mut connection, since, .. } = resting.remove(newest)?;
            if now - since < LONGEST_REST && connection.is_usable() {
                return Some(connection);
            }
        }
    }

    /// A pod may have answered before it has the whole request, and read on.
    pub fn put(&self, connection: Connection, was_streamed: bool) {
        if connection.may_be_unflushed || !connection.sender.is_ready() {
            return connection.finish();
        }
        connection.relay.task.take();
        self.0.lock().push_back(Resting { connection, since: Instant::now(), was_streamed });
    }

    /// In llama.cpp each open connection takes a thread.
    pub fn close_old(&self) {
        let mut resting = self.0.lock();
        while resting.pop_front_if(|it| it.since.elapsed() >= LONGEST_REST).is_some() {}
    }
}
