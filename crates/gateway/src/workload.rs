//! All that a gateway pod has of one workload, and the questions that any of its pods may answer.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::header::USER_AGENT;
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::kind::OWN_AGENT;
use crate::listings::{ANSWER_LIMIT, Listings, Topic};
use crate::switchboard::Switchboard;
use crate::upstream::{Backend, Line, Needs};
use crate::wire::{AnswerHead, Head, RequestHead};

/// So many checks and polls wait for a pod's answer at once.
const AT_ONCE: usize = 16;
/// Before a further pod is asked, and how many are at most.
const HEAD_START: Duration = Duration::from_millis(250);
const MOST_PODS: usize = 8;
/// Before the gateway answers a health check itself. A load balancer gives it 3 to 5 s.
pub const SHORT_PATIENCE: Duration = Duration::from_secs(2);
pub const LONG_PATIENCE: Duration = Duration::from_secs(30);

pub struct Workload {
    /// Its GpuAutoscaler's, or with fixed backends its first model's.
    pub name: Arc<str>,
    pub board: Arc<Switchboard>,
    pub listings: Mutex<Listings>,
    pub sight: Mutex<Sight>,
    places: Semaphore,
}

/// Whether the gateway knows the workload's pods.
#[derive(Clone, Debug, PartialEq)]
pub enum Sight {
    Looking,
    /// With the cause.
    Failing(String),
    Listed,
    /// It has listed them, and they do not say on which port they serve.
    NoPort(String),
    /// It still has the pods of an earlier target, for this reason.
    Astray(String),
}

pub type Answered = (Line, AnswerHead);

impl Sight {
    pub fn has_pods(&self) -> bool {
        !matches!(self, Self::Looking | Self::Failing(_))
    }

    /// Why its figures are of no use.
    pub fn obstacle(&self) -> Option<&str> {
        match self {
            Self::Looking => Some("it has not listed the workload's pods"),
            Self::Failing(why) | Self::NoPort(why) | Self::Astray(why) => Some(why),
            Self::Listed => None,
        }
    }
}

impl Workload {
    pub fn new(name: Arc<str>, board: Switchboard) -> Self {
        Self {
            name,
            board: board.into(),
            listings: Mutex::default(),
            sight: Mutex::new(Sight::Looking),
            places: Semaphore::new(AT_ONCE),
        }
    }

    /// Asks the pods as a caller with no name and no key. Says whether one has answered.
    pub async fn learn(&self, topic: Topic) -> bool {
        let Some(answer) = self.fetch(&topic, ANSWER_LIMIT).await else { return false };
        self.listings.lock().note_anonymous(self.board.now(), &topic, &answer);
        !answer.status().is_server_error()
    }

    /// For the gateway itself.
    pub async fn fetch(&self, topic: &Topic, limit: usize) -> Option<Response<Bytes>> {
        let message = Request::get(&topic.path).header(USER_AGENT, OWN_AGENT).body(()).ok()?;
        let head = Head { message, length: Some(0) };
        let answer =
            async { whole(self.ask_pods(topic.port, &head, &[], HEAD_START).await?, limit).await };
        timeout(LONG_PATIENCE, answer).await.ok()?
    }

    /// A check or a poll, which is put to a second pod while the first is slow.
    pub async fn poll_pods(
        &self,
        port: usize,
        head: &RequestHead,
        body: &[u8],
    ) -> Option<Answered> {
        let _place = timeout(SHORT_PATIENCE, self.places.acquire()).await.ok()?;
        self.ask_pods(port, head, body, HEAD_START).await
    }

    /// Keeps the pods' answer to a caller, for when none can be asked.
    pub fn note_answer(
        self: &Arc<Self>,
        port: usize,
        request: &Request<()>,
        answer: Response<Bytes>,
    ) {
        let topic = Topic::new(port, request.uri().path());
        if self.listings.lock().note_answer(self.board.now(), &topic, request, answer) {
            let workload = self.clone();
            tokio::spawn(async move { workload.learn(topic).await });
        }
    }

    /// A pod's error is the answer only if no other has a better one.
    pub async fn ask_pods(
        &self,
        port: usize,
        head: &RequestHead,
        body: &[u8],
        head_start: Duration,
    ) -> Option<Answered> {
        let ask = async |backend: Arc<Backend>| {
            let mut line = backend.connect(port, Needs::of(&head.message)).await?;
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

/// `None` if it is cut, or over the limit.
pub async fn whole((mut line, answer): Answered, limit: usize) -> Option<Response<Bytes>> {
    let body = line.read_body(limit).await?;
    Some(answer.message.map(|()| body.into()))
}
