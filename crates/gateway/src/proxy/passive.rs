//! Health checks, scrapes and lists of models. They take no slot, and neither wake the workload nor
//! keep it awake. With no pod to ask, the gateway answers them itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::header::{ACCEPT_ENCODING, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use hyper::body::Frame;
use parking_lot::Mutex;
use ring::digest::{Context, SHA256};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::headers;
use super::refusal::Refusal;
use super::reply::{Kept, Reply};
use crate::backend::{SendError, Upload};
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
/// Those of the kubelet and of load balancers ask for any path, mostly for `/`. The server's search
/// for an engine comes here through any proxy that it tries.
const HEALTH_CHECKERS: [&str; 5] =
    ["kube-probe/", "GoogleHC/", "ELB-HealthChecker/", "Envoy/HC", "gpuscale/"];
/// A header with one of these in its name may decide what a caller is shown.
const CREDENTIALS: [&str; 5] = ["auth", "key", "token", "secret", "cookie"];
const LIST_LIMIT: usize = 256 << 10;
const LISTS_LIMIT: usize = 32;
/// So many are at the pods at once. A further one waits this long, and the gateway then answers it.
const AT_ONCE: usize = 16;
const LONGEST_WAIT: Duration = Duration::from_secs(2);

pub struct Passive {
    paths: Vec<String>,
    /// The pods' last answers.
    lists: Mutex<BTreeMap<ListKey, Bytes>>,
    room: Arc<Semaphore>,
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
        Self { paths, lists: Mutex::default(), room: Arc::new(Semaphore::new(AT_ONCE)) }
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
        match self.ask_a_pod(board, port, request).await? {
            Some(answer) if is_whole_list && answer.status() == StatusCode::OK => {
                self.keep(key, answer).await
            }
            Some(answer) => Ok(answer),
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

    /// `None` if none can be reached.
    async fn ask_a_pod(
        &self,
        board: &Switchboard,
        port: usize,
        request: Request<Upload>,
    ) -> Result<Option<Response<Reply>>, Refusal> {
        let room = timeout(LONGEST_WAIT, self.room.clone().acquire_owned()).await;
        let (Ok(Ok(permit)), Some(backend)) = (room, board.any_backend()) else { return Ok(None) };
        let Ok(line) = backend.connect(port, headers::needs(&request)).await else {
            return Ok(None);
        };
        match line.send(request).await {
            Ok(mut answer) => {
                headers::prepare_answer(&mut answer);
                Ok(Some(answer.map(|download| Reply::of_pod(download, Kept::Passive(permit)))))
            }
            Err(SendError::Unsent(_)) => Ok(None),
            Err(SendError::Failed(error)) => Err(error.into()),
        }
    }

    /// One that is too long is only passed on.
    async fn keep(
        &self,
        key: ListKey,
        answer: Response<Reply>,
    ) -> Result<Response<Reply>, Refusal> {
        let (head, mut rest) = answer.into_parts();
        let mut list = Vec::new();
        while let Some(frame) = rest.frame().await {
            let frame = frame.map_err(|error| Refusal::PodFailed(error.to_string()))?;
            list.extend(frame.into_data().unwrap_or_default());
            if list.len() > LIST_LIMIT {
                let frames =
                    stream::iter([Ok(Frame::data(list.into()))]).chain(BodyStream::new(rest));
                return Ok(Response::from_parts(head, Reply::of(StreamBody::new(frames))));
            }
        }
        let list = Bytes::from(list);
        let mut lists = self.lists.lock();
        if lists.len() >= LISTS_LIMIT {
            lists.pop_last();
        }
        lists.insert(key, list.clone());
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
                "# gpuscale: no pod could be asked, so the gateway has answered\n",
            ),
        }
    }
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
