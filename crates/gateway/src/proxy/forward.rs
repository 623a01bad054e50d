//! One request, from the queue to a pod and back.

use std::sync::Arc;

use http::{Request, Response, StatusCode, Version};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncWriteExt, copy, split};

use super::activity::Activity;
use super::headers;
use super::hold::Hold;
use super::parking::Parking;
use super::refusal::Refusal;
use super::reply::{Kept, Reply};
use super::stream::ClientStream;
use crate::backend::{Backend, Download, SendError, Upload};
use crate::switchboard::{Switchboard, Ticket, Turn};

/// A pod that accepts connections and closes them at once would be tried without end.
const MOST_UNSENT: u32 = 5;

/// The way of the requests that come on one connection.
pub struct Route<'a> {
    pub board: &'a Arc<Switchboard>,
    pub hold: &'a Hold,
    pub activity: &'a Arc<Activity>,
    pub stream: &'a ClientStream,
    pub parking: &'a Parking,
    /// A position among the gateway's.
    pub port: usize,
}

impl Route<'_> {
    pub async fn forward(&self, mut request: Request<Upload>) -> Result<Response<Reply>, Refusal> {
        let upgrade = request.extensions_mut().remove::<OnUpgrade>();
        let upgrade = upgrade.filter(|_| headers::is_websocket(request.headers()));
        let (ticket, mut answer) = self.exchange(request).await?;
        headers::prepare_answer(&mut answer);
        if answer.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Ok(answer.map(|download| Reply::of_pod(download, Kept::Slot(ticket))));
        }
        let unasked = || Refusal::PodFailed("it switched protocols unasked".into());
        self.tunnel(upgrade.ok_or_else(unasked)?, hyper::upgrade::on(&mut answer), ticket);
        Ok(answer.map(|_| Reply::empty()))
    }

    /// Tries another pod only while none can have seen the request.
    async fn exchange(
        &self,
        mut request: Request<Upload>,
    ) -> Result<(Ticket, Response<Download>), Refusal> {
        let (mut ticket, mut outcome) = match self.parking.take_resumed() {
            Some(resumed) => resumed,
            None => {
                if self.board.view(|queue, _| queue.has_limit()) {
                    self.hold.gather(&mut request).await?;
                }
                let (ticket, turn) = self.board.enter();
                self.take_turn(ticket, turn, &mut request).await
            }
        };
        let mut unsent = 0;
        loop {
            let backend = outcome.inspect_err(|_| ticket.note_refused())?;
            match backend.connect(self.port, headers::needs(&request)).await {
                Ok(line) => {
                    ticket.note_forwarded();
                    match line.send(request).await {
                        Ok(answer) => return Ok((ticket, answer)),
                        Err(SendError::Failed(error)) => return Err(error.into()),
                        Err(SendError::Unsent(back)) => request = *back,
                    }
                    unsent += 1;
                }
                Err(error) => Box::pin(self.blame(&backend, error)).await?,
            }
            if unsent > MOST_UNSENT {
                return Err(Refusal::PodFailed("it closes its connections at once".into()));
            }
            let turn = ticket.requeue();
            (ticket, outcome) = self.take_turn(ticket, turn, &mut request).await;
        }
    }

    async fn take_turn(
        &self,
        ticket: Ticket,
        mut turn: Turn,
        request: &mut Request<Upload>,
    ) -> (Ticket, Result<Arc<Backend>, Refusal>) {
        if let Ok(backend) = turn.try_recv() {
            return (ticket, Ok(backend));
        }
        let mut wait = self.hold.begin(turn, &ticket);
        let is_http1 = request.version() != Version::HTTP_2;
        let may_park = || is_http1 && self.stream.can_rewind();
        let Some(outcome) =
            self.hold.wait(self.board, &mut wait, request, may_park).await.transpose()
        else {
            self.parking.park(ticket, wait);
            return std::future::pending().await;
        };
        (ticket, outcome)
    }

    /// Takes the pod out of service, unless it is only this port that it does not serve.
    async fn blame(&self, backend: &Arc<Backend>, error: std::io::Error) -> Result<(), Refusal> {
        if backend.listens_beside(Some(self.port)).await {
            return Err(Refusal::PodFailed(error.to_string()));
        }
        if self.board.set_unreachable(backend) {
            tracing::warn!(pod = &*backend.name, %error, "cannot connect; it gets no requests until it can");
        }
        Ok(())
    }

    /// A WebSocket keeps its slot until either side has closed.
    fn tunnel(&self, client: OnUpgrade, pod: OnUpgrade, ticket: Ticket) {
        let (in_service, _) = self.activity.begin_request();
        let task = tokio::spawn(async move {
            let _kept = (ticket, in_service);
            let Ok((client, pod)) = tokio::try_join!(client, pod) else { return };
            let (mut from_client, mut to_client) = split(TokioIo::new(client));
            let (mut from_pod, mut to_pod) = split(TokioIo::new(pod));
            tokio::select! {
                _ = copy(&mut from_client, &mut to_pod) => {}
                _ = copy(&mut from_pod, &mut to_client) => {}
            }
            let _ = to_client.shutdown().await;
        });
        self.activity.become_tunnel(task.abort_handle());
    }
}
