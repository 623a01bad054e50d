//! The requests that take no slot. Any pod may answer one, so a check or a poll is put to a second
//! while the first is slow. With no pod to ask, the gateway answers it itself.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::ACCEPT_ENCODING;
use http::{Method, StatusCode};
use tokio::time::{sleep, timeout};

use super::relay::Relay;
use super::route::model_in;
use super::{Call, Proxy, Stop, headers};
use crate::kind::{self, GRPC_WATCH, Kind};
use crate::listings::{ANSWER_LIMIT, Listings, Recalled, Topic};
use crate::outcome::Ending;
use crate::refusal::Refusal;
use crate::wire::{Client, Piece, Reply};
use crate::workload::{Answered, LONG_PATIENCE, SHORT_PATIENCE, Workload};

const WATCH_PERIOD: Duration = Duration::from_secs(1);
/// One message, whose first field is 1 or 2. That is `SERVING` or Triton's `true`, and `NOT_SERVING`.
const GRPC_YES: &[u8] = &[0, 0, 0, 0, 2, 8, 1];
const GRPC_NO: &[u8] = &[0, 0, 0, 0, 2, 8, 2];

impl Proxy {
    pub(super) async fn answer_passive(&self, mut call: Call<'_>, kind: Kind) -> Result<(), Stop> {
        let request = &call.head.message;
        let model = model_in(request.uri());
        let workload = self.directory.find(model.as_deref());
        if request.uri().path() == GRPC_WATCH && kind::is_grpc(request) {
            let watch = self.answer_watch(call.client, workload.as_deref());
            return watch.await.or(Err(Stop::ClientLeft));
        }
        let reply = match workload {
            _ if self.asks_for_models(&call) => self.list_models(&mut call).await?,
            Some(workload) => return self.pass_on_passive(call, kind, &workload).await,
            None if let Some(name) = model => Err(Refusal::ModelNotFound(name))?,
            None if matches!(kind, Kind::Page | Kind::File) => Err(Refusal::ModelRequired)?,
            None => own_answer(&call, kind, None)?,
        };
        reply.send(call.client).await.or(Err(Stop::ClientLeft))
    }

    async fn pass_on_passive(
        &self,
        mut call: Call<'_>,
        kind: Kind,
        workload: &Arc<Workload>,
    ) -> Result<(), Stop> {
        if kind == Kind::Page {
            workload.board.edit(|pool, now| pool.note_visit(now));
        }
        if kind == Kind::Poll && Topic::may_be_kept(&call.head.message) {
            call.head.message.headers_mut().remove(ACCEPT_ENCODING);
        }
        let patience = match kind {
            Kind::HealthCheck => SHORT_PATIENCE,
            Kind::Poll => LONG_PATIENCE,
            _ => Duration::MAX,
        };
        match timeout(patience, find_answer(&mut call, kind, workload)).await {
            Ok(Ok(Some(answered))) => {
                self.pass_passive_answer(call, kind, workload, answered).await;
                Ok(())
            }
            Ok(Err(stop)) => Err(stop),
            // It waits for its pod like any request, and wakes it.
            Ok(Ok(None)) if kind == Kind::Page => self.forward(call, &workload.board).await,
            Ok(Ok(None)) | Err(_) => {
                let reply = own_answer(&call, kind, Some(workload))?;
                reply.send(call.client).await.or(Err(Stop::ClientLeft))
            }
        }
    }

    /// A poll's answer is kept for when no pod can be asked.
    async fn pass_passive_answer(
        &self,
        call: Call<'_>,
        kind: Kind,
        workload: &Arc<Workload>,
        (line, mut head): Answered,
    ) {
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
        if let Some(answer) = copy {
            workload.note_answer(port, &request.message, answer.map(Bytes::from));
        }
    }

    /// A client keeps this call open for as long as its channel, which is to the gateway. At a pod it
    /// would keep that from going.
    async fn answer_watch(
        &self,
        client: &mut dyn Client,
        workload: Option<&Workload>,
    ) -> io::Result<()> {
        let state = || {
            if workload.and_then(|it| it.board.obstacle()).is_none() { GRPC_YES } else { GRPC_NO }
        };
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

async fn find_answer(
    call: &mut Call<'_>,
    kind: Kind,
    workload: &Workload,
) -> Result<Option<Answered>, Stop> {
    let Call { client, head, upload, port, .. } = call;
    poll_fn(|cx| upload.poll_ahead(cx, *client)).await?;
    let too_large = Refusal::BadRequest("a request that takes no slot has a large body");
    let body = upload.whole().ok_or(too_large)?;
    let answered = async {
        if matches!(kind, Kind::Page | Kind::File) {
            return workload.ask_pods(*port, head, &body, Duration::MAX).await;
        }
        workload.poll_pods(*port, head, &body).await
    };
    tokio::select! {
        answered = answered => Ok(answered),
        () = poll_fn(|cx| client.poll_left(cx)) => Err(Stop::ClientLeft),
    }
}

fn own_answer(call: &Call<'_>, kind: Kind, workload: Option<&Workload>) -> Result<Reply, Refusal> {
    let request = &call.head.message;
    match workload.and_then(|it| it.board.obstacle()) {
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
            let recalled = workload.map(|it| it.listings.lock().recall(&topic, request));
            match recalled.unwrap_or_else(|| Listings::default().recall(&topic, request)) {
                Recalled::Json(body) => Ok(Reply::json(body)),
                Recalled::Nothing => Ok(plain()),
                Recalled::NeedsKey => Err(Refusal::NeedsKey),
                Recalled::NeedsPod => Err(Refusal::NoPods),
            }
        }
        _ => Err(Refusal::NoPods),
    }
}
