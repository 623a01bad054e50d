//! The requests that take no slot. Any pod may answer one, so a check or a poll is put to a second
//! while the first is slow. With no pod to ask, the gateway answers it itself.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::header::{ACCEPT_ENCODING, USER_AGENT};
use http::{Method, Request, StatusCode};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::relay::Relay;
use super::{Call, Proxy, Stop, headers};
use crate::kind::{self, GRPC_WATCH, Kind, OWN_AGENT};
use crate::listings::{ANSWER_LIMIT, Listings, Recalled, Topic};
use crate::outcome::Ending;
use crate::refusal::Refusal;
use crate::switchboard::Switchboard;
use crate::upstream::{Backend, Line};
use crate::wire::{AnswerHead, Client, Head, Piece, Reply, RequestHead};

/// So many checks and polls wait for a pod's answer at once.
const AT_ONCE: usize = 16;
/// Before a further pod is asked, and how many are at most.
const HEAD_START: Duration = Duration::from_millis(250);
const MOST_PODS: usize = 8;
/// Before the gateway answers a health check itself. A load balancer gives it 3 to 5 s.
const SHORT_PATIENCE: Duration = Duration::from_secs(2);
const LONG_PATIENCE: Duration = Duration::from_secs(30);
const WATCH_PERIOD: Duration = Duration::from_secs(1);
/// One message, whose first field is 1 or 2. That is `SERVING` or Triton's `true`, and `NOT_SERVING`.
const GRPC_YES: &[u8] = &[0, 0, 0, 0, 2, 8, 1];
const GRPC_NO: &[u8] = &[0, 0, 0, 0, 2, 8, 2];

pub struct Passive {
    board: Arc<Switchboard>,
    paths: Vec<String>,
    places: Semaphore,
    pub listings: Mutex<Listings>,
}

type Answered = (Line, AnswerHead);

impl Passive {
    pub fn new(board: Arc<Switchboard>, paths: Vec<String>) -> Self {
        Self { board, paths, places: Semaphore::new(AT_ONCE), listings: Mutex::default() }
    }

    pub fn kind_of(&self, request: &Request<()>) -> Kind {
        Kind::of(request, &self.paths)
    }

    /// Asks the pods as a caller with no name and no key. Says whether one has answered.
    pub async fn learn(&self, topic: Topic) -> bool {
        let request = Request::get(&topic.path).header(USER_AGENT, OWN_AGENT).body(());
        let Some(message) = request.ok().filter(|it| self.kind_of(it) == Kind::Poll) else {
            return true;
        };
        let head = Head { message, length: Some(0) };
        let answer = async {
            let (mut line, answer) = self.ask_pods(topic.port, &head, &[], HEAD_START).await?;
            let body = line.read_body(ANSWER_LIMIT).await?;
            Some(answer.message.map(|()| Bytes::from(body)))
        };
        let Ok(Some(answer)) = timeout(LONG_PATIENCE, answer).await else { return false };
        self.listings.lock().note_anonymous(self.board.now(), &topic, &answer);
        !answer.status().is_server_error()
    }

    /// A pod's error is the answer only if no other has a better one.
    async fn ask_pods(
        &self,
        port: usize,
        head: &RequestHead,
        body: &[u8],
        head_start: Duration,
    ) -> Option<Answered> {
        let ask = async |backend: Arc<Backend>| {
            let mut line = backend.connect(port, headers::needs(&head.message)).await?;
            let answer = line.call(head, body).await?;
            io::Result::Ok((line, answer))
        };
        let mut unasked = self.board.backends_to_ask().into_iter().take(MOST_PODS);
        let mut asked = FuturesUnordered::new();
        let mut failure = None;
        loop {
            asked.extend(unasked.next().map(&ask));
            match timeout(head_start, asked.next()).await {
                Ok(None) => return failure,
                Ok(Some(Ok((line, answer)))) => match answer.message.status().as_u16() {
                    429 | 500.. => failure = Some((line, answer)),
                    200.. => return Some((line, answer)),
                    _ => {}
                },
                Ok(Some(Err(_))) | Err(_) => {}
            }
        }
    }
}

impl Proxy {
    pub(super) async fn answer_passive(&self, mut call: Call<'_>, kind: Kind) -> Result<(), Stop> {
        if call.head.message.uri().path() == GRPC_WATCH && kind::is_grpc(&call.head.message) {
            return self.answer_watch(call.client).await.or(Err(Stop::ClientLeft));
        }
        if kind == Kind::Page {
            self.board.edit(|pool, now| pool.note_visit(now));
        }
        if kind == Kind::Poll && Topic::may_be_kept(&call.head.message) {
            call.head.message.headers_mut().remove(ACCEPT_ENCODING);
        }
        let patience = match kind {
            Kind::HealthCheck => SHORT_PATIENCE,
            Kind::Poll => LONG_PATIENCE,
            _ => Duration::MAX,
        };
        match timeout(patience, self.find_passive_answer(&mut call, kind)).await {
            Ok(Ok(Some(answered))) => {
                self.pass_passive_answer(call, kind, answered).await;
                Ok(())
            }
            Ok(Err(stop)) => Err(stop),
            // It waits for its pod like any request, and wakes it.
            Ok(Ok(None)) if kind == Kind::Page => self.forward(call).await,
            Ok(Ok(None)) | Err(_) => {
                let reply = self.own_answer(&call, kind)?;
                reply.send(call.client).await.or(Err(Stop::ClientLeft))
            }
        }
    }

    async fn find_passive_answer(
        &self,
        call: &mut Call<'_>,
        kind: Kind,
    ) -> Result<Option<Answered>, Stop> {
        let Call { client, head, upload, port, .. } = call;
        poll_fn(|cx| upload.poll_ahead(cx, *client)).await?;
        let too_large = Refusal::BadRequest("a request that takes no slot has a large body");
        let body = upload.whole().ok_or(too_large)?;
        let answered = async {
            if matches!(kind, Kind::Page | Kind::File) {
                return self.passive.ask_pods(*port, head, &body, Duration::MAX).await;
            }
            let _place = timeout(SHORT_PATIENCE, self.passive.places.acquire()).await.ok()?;
            self.passive.ask_pods(*port, head, &body, HEAD_START).await
        };
        tokio::select! {
            answered = answered => Ok(answered),
            () = poll_fn(|cx| client.poll_left(cx)) => Err(Stop::ClientLeft),
        }
    }

    /// A poll's answer is kept for when no pod can be asked.
    async fn pass_passive_answer(&self, call: Call<'_>, kind: Kind, (line, mut head): Answered) {
        let Call { client, head: request, mut upload, port, .. } = call;
        let is_kept = kind == Kind::Poll && Topic::may_be_kept(&request.message);
        headers::prepare_answer(&mut head.message);
        let mut copy = is_kept.then(|| head.message.clone().map(|()| Vec::new()));
        let watch = |piece: &Piece| {
            if let (Piece::Data(data), Some(copy)) = (piece, &mut copy) {
                copy.body_mut().extend_from_slice(data);
            }
            copy.take_if(|copy| copy.body().len() > ANSWER_LIMIT);
        };
        let mut relay = Relay::new(line, &self.room).after_sending();
        if relay.pass_answer(client, &mut upload, head, watch).await != Ending::Whole {
            return;
        }
        relay.line.give_back();
        let Some(answer) = copy.map(|copy| copy.map(Bytes::from)) else { return };
        let topic = Topic::new(port, request.message.uri().path());
        let mut listings = self.passive.listings.lock();
        if listings.note_answer(self.board.now(), &topic, &request.message, answer) {
            let passive = self.passive.clone();
            tokio::spawn(async move { passive.learn(topic).await });
        }
    }

    fn own_answer(&self, call: &Call<'_>, kind: Kind) -> Result<Reply, Refusal> {
        let request = &call.head.message;
        match self.board.obstacle() {
            // The models stay listed, so that a request for one is told what is wrong.
            Some(Refusal::CannotStart(_)) if kind == Kind::Poll => {}
            Some(obstacle) => return Err(obstacle),
            None => {}
        }
        // A page of metrics may consist of a comment.
        let comment = "# gpuscale: no pod could be asked, so the gateway has answered\n";
        let plain = || Reply::new(StatusCode::OK, "text/plain; version=0.0.4", comment);
        match (kind, kind::is_grpc(request)) {
            (Kind::HealthCheck, true) => Ok(Reply::grpc(Bytes::from_static(GRPC_YES))),
            (Kind::HealthCheck, false) => Ok(plain()),
            (Kind::Poll, false) if request.method() == Method::HEAD => Ok(plain()),
            (Kind::Poll, false) => {
                let topic = Topic::new(call.port, request.uri().path());
                match self.passive.listings.lock().recall(&topic, request) {
                    Recalled::Json(body) => Ok(Reply::json(body)),
                    Recalled::Nothing => Ok(plain()),
                    Recalled::NeedsKey => Err(Refusal::NeedsKey),
                    Recalled::NeedsPod => Err(Refusal::NoPods),
                }
            }
            _ => Err(Refusal::NoPods),
        }
    }

    /// A client keeps this call open for as long as its channel, which is to the gateway. At a pod it
    /// would keep that from going.
    async fn answer_watch(&self, client: &mut dyn Client) -> io::Result<()> {
        let state = || if self.board.obstacle().is_none() { GRPC_YES } else { GRPC_NO };
        let mut said = state();
        let trailers = Reply::grpc(Bytes::from_static(said)).begin(client)?;
        while !self.is_finishing() {
            tokio::select! {
                () = sleep(WATCH_PERIOD) => {}
                () = poll_fn(|cx| client.poll_left(cx)) => return Ok(()),
            }
            if std::mem::replace(&mut said, state()) != said {
                client.push(Piece::Data(Bytes::from_static(said)))?;
            }
        }
        client.push(Piece::End(trailers))
    }
}
