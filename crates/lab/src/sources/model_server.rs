//! A stand-in for an inference server that really streams its answers. Like vLLM it queues what it
//! has no slot for, and cuts every stream when it is told to stop.
//!
//! `POST /v1/completions?tokens=N&gap=MILLISECONDS` gives an event for each token, and then `[DONE]`.
//! `/v1/chat/completions` answers at once.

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
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

type Body = UnsyncBoxBody<Bytes, Infallible>;

pub const DONE: &str = "data: [DONE]\n\n";

#[derive(Default)]
pub struct Traits {
    /// As Ollama has none.
    pub lacks_page: bool,
    /// With none it takes any.
    pub model: Option<String>,
    /// It is wanted under `/v1`, and not for the page.
    pub key: Option<String>,
}

pub struct ModelServer {
    name: String,
    slots: usize,
    free: Arc<Semaphore>,
    traits: Traits,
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
    pub fn new(name: &str, slots: usize, traits: Traits) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            slots,
            free: Arc::new(Semaphore::new(slots)),
            traits,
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
        let body: Value =
            serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or_default();
        let Traits { lacks_page, model, key } = &self.traits;
        let bearer = head
            .headers
            .get(AUTHORIZATION)
            .and_then(|it| it.to_str().ok()?.strip_prefix("Bearer "));
        let number = |name: &str| {
            let mut pairs = head.uri.query()?.split('&').filter_map(|pair| pair.split_once('='));
            pairs.find(|(key, _)| *key == name)?.1.parse().ok()
        };
        Ok(match head.uri.path() {
            _ if self.loaded.get().is_none() => {
                text(StatusCode::SERVICE_UNAVAILABLE, "loading".into())
            }
            "/health" => text(StatusCode::OK, String::new()),
            "/metrics" if !lacks_page => text(StatusCode::OK, self.page()),
            path if path.starts_with("/v1")
                && key.as_deref().is_some_and(|key| Some(key) != bearer) =>
            {
                text(StatusCode::UNAUTHORIZED, String::new())
            }
            _ if model
                .as_ref()
                .is_some_and(|own| body["model"].is_string() && body["model"] != *own) =>
            {
                text(StatusCode::NOT_FOUND, format!("{} has no such model", self.name))
            }
            "/v1/chat/completions" => text(StatusCode::OK, r#"{"choices": "~"}"#.into()),
            "/v1/models" => {
                let by_caller =
                    if head.headers.contains_key(AUTHORIZATION) { "private" } else { "public" };
                let model = model.as_deref().unwrap_or(by_caller);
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
        let labels = self.traits.model.as_ref().map(|name| format!("{{model_name={name:?}}}"));
        let labels = labels.unwrap_or_default();
        format!(
            "vllm:num_requests_running{labels} {running}\nvllm:num_requests_waiting{labels} {waiting}\n\
             vllm:request_success_total{labels} {completed}\n"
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
