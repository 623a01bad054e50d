//! Health checks, scrapes and lists of models. They take no slot, and neither wake the workload nor
//! keep it awake. With no pod to ask, the gateway answers them itself.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Body;
use parking_lot::Mutex;
use ring::digest::{Context, SHA256};

use super::headers;
use super::refusal::Refusal;
use super::reply::Reply;
use crate::backend::{Download, SendError, Upload};
use crate::switchboard::Switchboard;

const MODELS: &str = "/v1/models";
const OLLAMA_MODELS: &str = "/api/tags";
const GRPC_HEALTH: &str = "/grpc.health.v1.Health/Check";
/// Unless the user gives others. A `*` at the end stands for anything.
pub const PASSIVE_PATHS: [&str; 13] = [
    "/health",
    "/healthz",
    "/livez",
    "/ready",
    "/readyz",
    "/ping",
    "/v1/health/*",
    "/v2/health/*",
    GRPC_HEALTH,
    "/metrics",
    "/v1/metrics",
    MODELS,
    OLLAMA_MODELS,
];
/// Those of the kubelet and of load balancers ask for any path, mostly for `/`.
const HEALTH_CHECKERS: [&str; 4] = ["kube-probe/", "GoogleHC/", "ELB-HealthChecker/", "Envoy/HC"];
/// A header with one of these in its name may decide what a caller is shown.
const CREDENTIALS: [&str; 5] = ["auth", "key", "token", "secret", "cookie"];
const LIST_LIMIT: usize = 256 << 10;
const LISTS_LIMIT: usize = 32;

pub struct Passive {
    paths: Vec<String>,
    /// The pods' last answers.
    lists: Mutex<BTreeMap<ListKey, Bytes>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ListKey {
    /// A digest, or nothing for a caller with none. Those come first, and are kept longest.
    credentials: Vec<u8>,
    port: usize,
    path: String,
}

impl Passive {
    pub fn new(paths: Vec<String>) -> Self {
        Self { paths, lists: Mutex::default() }
    }

    pub fn includes(&self, request: &Request<Upload>) -> bool {
        let path = request.uri().path();
        let is_listed = || {
            self.paths
                .iter()
                .any(|it| it.strip_suffix('*').map_or(it == path, |start| path.starts_with(start)))
        };
        let agent = || request.headers().get(USER_AGENT).map_or(&[][..], HeaderValue::as_bytes);
        let is_checker = || HEALTH_CHECKERS.iter().any(|name| agent().starts_with(name.as_bytes()));
        match *request.method() {
            Method::GET | Method::HEAD => {
                (is_listed() || is_checker()) && !headers::is_websocket(request.headers())
            }
            Method::POST => path == GRPC_HEALTH && is_listed(),
            _ => false,
        }
    }

    pub async fn answer(
        &self,
        board: &Switchboard,
        port: usize,
        mut request: Request<Upload>,
    ) -> Result<Response<Reply>, Refusal> {
        let path = request.uri().path().to_owned();
        let key = ListKey { credentials: credentials(request.headers()), port, path };
        let is_list =
            request.method() == Method::GET && [MODELS, OLLAMA_MODELS].contains(&key.path.as_str());
        if is_list {
            request.headers_mut().remove(ACCEPT_ENCODING);
        }
        let is_whole_list = is_list && request.uri().query().is_none();
        match ask_a_pod(board, port, request).await? {
            Some(answer) if is_whole_list && is_worth_keeping(&answer) => {
                self.keep(key, answer).await
            }
            Some(answer) => Ok(answer.map(|download| Reply::of_pod(download, None))),
            None if board.view(|queue, _| queue.expects_pods()) => Ok(self.own_answer(key)),
            None => Err(Refusal::NoPods),
        }
    }

    /// For the callers that come only once the workload is asleep.
    pub async fn learn_models(&self, board: &Switchboard) {
        let request = Request::get(MODELS).body(Upload::default());
        if let Some(request) = request.ok().filter(|request| self.includes(request)) {
            let _ = self.answer(board, 0, request).await;
        }
    }

    async fn keep(
        &self,
        key: ListKey,
        answer: Response<Download>,
    ) -> Result<Response<Reply>, Refusal> {
        let (head, download) = answer.into_parts();
        let list = Limited::new(download, LIST_LIMIT).collect().await;
        let list = list.map_err(|error| Refusal::PodFailed(error.to_string()))?.to_bytes();
        let mut lists = self.lists.lock();
        if lists.len() >= LISTS_LIMIT {
            lists.pop_last();
        }
        lists.insert(key, Bytes::copy_from_slice(&list));
        Ok(Response::from_parts(head, Reply::of(Full::new(list))))
    }

    fn own_answer(&self, key: ListKey) -> Response<Reply> {
        let lists = self.lists.lock();
        let public = ListKey { credentials: Vec::new(), ..key.clone() };
        match (lists.get(&key).or(lists.get(&public)), key.path.as_str()) {
            (Some(list), _) => Reply::whole("application/json", list.clone()),
            (None, MODELS) => Reply::whole("application/json", r#"{"object":"list","data":[]}"#),
            (None, OLLAMA_MODELS) => Reply::whole("application/json", r#"{"models":[]}"#),
            (None, GRPC_HEALTH) => grpc_serving(),
            // A page of metrics may consist of a comment.
            (None, _) => Reply::whole(
                "text/plain; version=0.0.4",
                "# gpuscale: no pod is serving; a request would be held\n",
            ),
        }
    }
}

/// `None` if none can be reached.
async fn ask_a_pod(
    board: &Switchboard,
    port: usize,
    request: Request<Upload>,
) -> Result<Option<Response<Download>>, Refusal> {
    let Some(backend) = board.any_backend() else { return Ok(None) };
    let Ok(line) = backend.connect(port, request.version()).await else { return Ok(None) };
    match line.send(request).await {
        Ok(mut answer) => {
            headers::prepare_answer(&mut answer);
            Ok(Some(answer))
        }
        Err(SendError::Unsent(_)) => Ok(None),
        Err(SendError::Failed(error)) => Err(error.into()),
    }
}

fn is_worth_keeping(answer: &Response<Download>) -> bool {
    let fits = answer.body().size_hint().exact().is_some_and(|size| size <= LIST_LIMIT as u64);
    answer.status() == StatusCode::OK && fits
}

fn credentials(headers: &HeaderMap) -> Vec<u8> {
    let mut digest = None;
    for (name, value) in headers {
        if CREDENTIALS.iter().any(|part| name.as_str().contains(part)) {
            let digest = digest.get_or_insert_with(|| Context::new(&SHA256));
            digest.update(&[name.as_ref(), b":".as_slice(), value.as_bytes(), b"\n"].concat());
        }
    }
    digest.map(|digest| digest.finish().as_ref().to_vec()).unwrap_or_default()
}

fn grpc_serving() -> Response<Reply> {
    // One message of two bytes: `status: SERVING`.
    let message = Full::new(Bytes::from_static(&[0, 0, 0, 0, 2, 8, 1]));
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", 0.into());
    let mut answer = Response::new(Reply::of(message.with_trailers(async { Some(Ok(trailers)) })));
    answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    answer
}
