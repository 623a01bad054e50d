//! A stand-in for an inference server that really streams its answers. Like vLLM it queues what it
//! has no slot for, and cuts every stream when it is told to stop.
//!
//! `POST /v1/completions?tokens=N&gap=MILLISECONDS` gives an event for each token, and then `[DONE]`.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

type Body = UnsyncBoxBody<Bytes, Infallible>;

pub const DONE: &str = "data: [DONE]\n\n";

pub struct ModelServer {
    name: String,
    slots: usize,
    free: Arc<Semaphore>,
    /// Otherwise it has no page, as Ollama has none.
    has_page: bool,
    loaded: OnceLock<Instant>,
    first_request: OnceLock<Instant>,
    in_flight: AtomicUsize,
    most_in_flight: AtomicUsize,
    completed: AtomicUsize,
}

/// One request, from its arrival until its stream is dropped.
struct Generation {
    server: Arc<ModelServer>,
    slot: Option<OwnedSemaphorePermit>,
    /// The tokens that are still to come. `None` after the last event.
    tokens: Option<u64>,
    gap: Duration,
}

impl ModelServer {
    /// Its answers have this name in them.
    pub fn new(name: &str, slots: usize, has_page: bool) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            slots,
            free: Arc::new(Semaphore::new(slots)),
            has_page,
            loaded: OnceLock::new(),
            first_request: OnceLock::new(),
            in_flight: AtomicUsize::new(0),
            most_in_flight: AtomicUsize::new(0),
            completed: AtomicUsize::new(0),
        })
    }

    /// Until then it answers everything with 503, as llama.cpp does.
    pub fn finish_loading(&self) {
        self.loaded.get_or_init(Instant::now);
    }

    /// From when it would first have passed its check.
    pub fn time_to_first_request(&self) -> Option<Duration> {
        Some(*self.first_request.get()? - *self.loaded.get()?)
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.load(Relaxed)
    }

    pub fn most_in_flight(&self) -> usize {
        self.most_in_flight.load(Relaxed)
    }

    pub fn serve(self: &Arc<Self>, listener: TcpListener, stop: CancellationToken) {
        let server = self.clone();
        tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let _ = socket.set_nodelay(true);
                let server = server.clone();
                let service = service_fn(move |request| server.clone().answer(request));
                tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
                    Builder::new(TokioExecutor::new())
                        .serve_connection(TokioIo::new(socket), service)
                        .await
                }));
            }
        }));
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> hyper::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        body.collect().await?;
        let number = |name: &str| {
            let mut pairs = head.uri.query()?.split('&').filter_map(|pair| pair.split_once('='));
            pairs.find(|(key, _)| *key == name)?.1.parse().ok()
        };
        Ok(match head.uri.path() {
            _ if self.loaded.get().is_none() => {
                text(StatusCode::SERVICE_UNAVAILABLE, "loading".into())
            }
            "/health" => text(StatusCode::OK, String::new()),
            "/metrics" if self.has_page => text(StatusCode::OK, self.page()),
            "/v1/models" => {
                let model =
                    if head.headers.contains_key(AUTHORIZATION) { "private" } else { "public" };
                text(StatusCode::OK, format!(r#"{{"object":"list","data":[{{"id":"{model}"}}]}}"#))
            }
            "/v1/completions" => self.generate(
                number("tokens").unwrap_or(1),
                Duration::from_millis(number("gap").unwrap_or(0)),
            ),
            _ => text(StatusCode::NOT_FOUND, String::new()),
        })
    }

    fn page(&self) -> String {
        let running = self.slots - self.free.available_permits();
        let waiting = self.in_flight().saturating_sub(running);
        let completed = self.completed.load(Relaxed);
        format!(
            "vllm:num_requests_running {running}\nvllm:num_requests_waiting {waiting}\n\
             vllm:request_success_total {completed}\n"
        )
    }

    fn generate(self: Arc<Self>, tokens: u64, gap: Duration) -> Response<Body> {
        self.first_request.get_or_init(Instant::now);
        self.most_in_flight.fetch_max(self.in_flight.fetch_add(1, Relaxed) + 1, Relaxed);
        let generation = Generation { server: self, slot: None, tokens: Some(tokens), gap };
        let events = futures::stream::unfold(generation, async |mut generation| {
            let event = generation.next_event().await?;
            Some((Ok(Frame::data(Bytes::from(event))), generation))
        });
        let mut answer = Response::new(StreamBody::new(events).boxed_unsync());
        answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
        answer
    }
}

impl Generation {
    async fn next_event(&mut self) -> Option<String> {
        if self.slot.is_none() {
            self.slot = self.server.free.clone().acquire_owned().await.ok();
        }
        self.tokens = self.tokens?.checked_sub(1);
        if self.tokens.is_none() {
            self.server.completed.fetch_add(1, Relaxed);
            return Some(DONE.into());
        }
        tokio::time::sleep(self.gap).await;
        Some(format!("data: {}\n\n", self.server.name))
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        self.server.in_flight.fetch_sub(1, Relaxed);
    }
}

fn text(status: StatusCode, text: String) -> Response<Body> {
    let mut answer = Response::new(Full::new(Bytes::from(text)).boxed_unsync());
    *answer.status_mut() = status;
    answer
}
