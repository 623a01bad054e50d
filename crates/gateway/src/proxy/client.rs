//! One client's connection, and what is done with each request on it.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use http::header::{CONNECTION, EXPECT};
use http::{HeaderValue, Request, Response, Version};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

use super::activity::Activity;
use super::forward::Route;
use super::hold::Wait;
use super::parking::Parking;
use super::refusal::Refusal;
use super::reply::Reply;
use super::stream::ClientStream;
use super::{Proxy, headers};
use crate::backend::Upload;
use crate::switchboard::Ticket;

pub struct Client {
    pub proxy: Arc<Proxy>,
    pub activity: Arc<Activity>,
    pub stream: ClientStream,
    pub parking: Parking,
    pub address: HeaderValue,
    /// A position among the gateway's.
    pub port: usize,
}

impl Client {
    pub async fn converse(self: Arc<Self>) {
        self.activity.set_waker(&poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
        while let Some((ticket, mut wait)) = Box::pin(self.speak_http()).await {
            let _in_service = self.activity.begin_request().0;
            let Some(size) = self.stream.rewind() else { return };
            let _claim = self.proxy.hold.budget.claim(size);
            tokio::select! {
                biased;
                () = poll_fn(|cx| self.stream.poll_closed(cx)) => return,
                outcome = wait.until_over() => self.parking.resume(ticket, outcome),
            }
            // It would close before its request is read again. The answer says to close instead.
            self.activity.take_order_to_close();
        }
    }

    /// Until the connection ends, or its request is parked.
    async fn speak_http(self: &Arc<Self>) -> Option<(Ticket, Wait)> {
        let client = self.clone();
        let service = service_fn(move |request| client.clone().answer(request));
        let stream = TokioIo::new(self.stream.clone());
        let mut connection =
            pin!(self.proxy.protocols.serve_connection_with_upgrades(stream, service));
        poll_fn(|cx| {
            if self.activity.take_order_to_close() {
                connection.as_mut().graceful_shutdown();
            }
            match connection.as_mut().poll(cx) {
                Poll::Pending => {
                    self.parking.take_parked().map_or(Poll::Pending, |it| Some(it).into())
                }
                Poll::Ready(outcome) => {
                    outcome.unwrap_or_else(
                        |error| tracing::debug!(%error, "a client's connection has failed"),
                    );
                    Poll::Ready(None)
                }
            }
        })
        .await
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Reply>, Infallible> {
        let (in_service, head) = self.activity.begin_request();
        let is_http2 = request.version() == Version::HTTP_2;
        let is_grpc = headers::is_grpc(&request);
        let outcome = match headers::check(&request, &head) {
            Ok(()) => self.pass_on(request.map(|body| Upload::new(body, is_grpc))).await,
            Err(refusal) => Err(refusal),
        };
        let mut answer = outcome.unwrap_or_else(|refusal| {
            *self.proxy.refusals.lock().entry((&refusal).into()).or_default() += 1;
            tracing::debug!(%refusal, "refused");
            refusal.answer(is_grpc)
        });
        if self.proxy.is_stopping() && !is_http2 {
            answer.headers_mut().entry(CONNECTION).or_insert(HeaderValue::from_static("close"));
        }
        answer.body_mut().in_service = Some(in_service);
        Ok(if is_http2 { answer.map(Reply::with_stall_limit) } else { answer })
    }

    async fn pass_on(&self, mut request: Request<Upload>) -> Result<Response<Reply>, Refusal> {
        let Proxy { board, hold, passive, .. } = &*self.proxy;
        request.body_mut().keep_while_reading(|| self.activity.begin_request().0);
        if request.headers().contains_key(EXPECT) {
            // hyper is about to write its `100 Continue`.
            self.stream.stop_recording();
        }
        headers::prepare_request(&mut request, &self.address);
        if passive.includes(&request) {
            let _claim = hold.admit(&request)?;
            return Box::pin(passive.answer(board, self.port, request)).await;
        }
        let Self { activity, stream, parking, port, .. } = self;
        Route { board, hold, activity, stream, parking, port: *port }.forward(request).await
    }
}
