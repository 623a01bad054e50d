//! A request that takes a slot, through its phases: received, held, sent and answered.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};

use super::ask::ask;
use super::relay::Relay;
use super::upload::Upload;
use super::{Call, Proxy, Stop, grpc, headers};
use crate::outcome::{Answer, Ending};
use crate::prompt::Body;
use crate::refusal::Refusal;
use crate::request::Request;
use crate::switchboard::{Switchboard, Ticket};
use crate::tokens::TokenMeter;
use crate::upstream::{Backend, Needs};
use crate::wire::{AnswerHead, Client, Piece, UNSENT};

/// A pod that accepts connections and closes them at once would be tried without end.
const MOST_UNSENT: u32 = 5;

/// How a request finds its pod.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::VariantNames, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Routing {
    Prefix,
    LeastRequests,
}

impl Proxy {
    pub(super) async fn forward(
        &self,
        mut call: Call<'_>,
        board: &Arc<Switchboard>,
    ) -> Result<(), Stop> {
        let mut ticket = board.arrive(call.take_request());
        let found = self.find_answer(&mut call, &ticket).await;
        call.awaits_prompt = false;
        self.read_body(&mut call, &ticket);
        let Call { client, head, mut upload, .. } = call;
        // Its bytes lie beside the start of the prompt.
        drop(head);
        let (mut relay, answer) = match found {
            Ok((relay, answer)) => (relay, answer),
            Err(stop) => {
                ticket.answer = Answer::from(&stop);
                return Err(stop);
            }
        };
        let is_welcome = answer.message.status().is_success();
        self.pass_answer(&mut relay, client, &mut upload, answer, &mut ticket).await;
        if ticket.answer.ending != Ending::Whole {
            return Ok(());
        }
        if relay.is_sending() && is_welcome && !upload.is_dialogue() {
            drop(ticket);
            Box::pin(relay.finish_sending(client, &mut upload)).await;
        }
        // Before the ticket is dropped, so that the next request finds the connection.
        relay.line.give_back();
        Ok(())
    }

    /// Tries another pod only while none can have run the request.
    async fn find_answer(
        &self,
        call: &mut Call<'_>,
        ticket: &Ticket<'_>,
    ) -> Result<(Relay<'_>, AnswerHead), Stop> {
        let deadline = grpc::Deadline::of(&call.head.message, ticket.arrived);
        self.receive(call, ticket).await?;
        self.read_body(call, ticket);
        if call.awaits_prompt {
            self.room.note_miss();
        }
        ticket.line_up();
        let mut unsent = 0;
        loop {
            let backend = self.hold(call, ticket).await?;
            call.awaits_prompt = false;
            let line = match backend.connect(call.port, Needs::of(&call.head.message)).await {
                Ok(line) => line,
                Err(error) => {
                    Box::pin(blame(ticket.board, &backend, call.port, error)).await?;
                    ticket.line_up();
                    continue;
                }
            };
            if let Some(deadline) = deadline {
                deadline.renew(&mut call.head.message, ticket.board.now());
            }
            ticket.send();
            let mut relay = Relay::new(line, &self.room);
            match ask(&mut relay, call, ticket, self).await? {
                Ok(answer) if self.takes_back(&answer, call, ticket) => {}
                Ok(answer) if is_unasked_switch(call, &answer) => {
                    return Err(Refusal::PodFailed("it switched protocols unasked".into()).into());
                }
                Ok(answer) => return Ok((relay, answer)),
                Err(error)
                    if error.kind() == UNSENT
                        && unsent < MOST_UNSENT
                        && call.upload.is_at_hand() =>
                {
                    unsent += 1;
                    ticket.line_up();
                }
                Err(error) => return Err(Refusal::PodFailed(error.to_string()).into()),
            }
            call.upload.rewind();
        }
    }

    /// Once its body is all there. Says whether that has changed its claim to a slot.
    pub(super) fn read_body(&self, call: &mut Call<'_>, ticket: &Ticket<'_>) -> bool {
        if call.is_body_known || !call.upload.is_read() {
            return false;
        }
        call.is_body_known = true;
        let has_news = call.awaits_prompt || Body::may_be_flex(call.upload.pieces());
        if has_news || self.directory.access_log.is_some() {
            call.read_body(self.directory.key());
            let Request { caller, model, prompt, .. } = call.take_request();
            ticket.edit(|request| {
                request.caller = caller;
                request.model = request.model.take().or(model);
                request.prompt = prompt;
            });
        }
        has_news
    }

    /// Whether the pod has only refused it, and it will be sent again.
    fn takes_back(&self, answer: &AnswerHead, call: &Call<'_>, ticket: &Ticket<'_>) -> bool {
        let status = answer.message.status();
        let pause = || answer.message.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok();
        matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE)
            && call.upload.is_at_hand()
            && pause().is_none_or(|seconds| Duration::from_secs(seconds) < self.limits.time)
            && ticket.take_back(status.as_u16())
    }

    /// Writes what the client gets into the ticket as it goes, since the task may end at any point.
    async fn pass_answer(
        &self,
        relay: &mut Relay<'_>,
        client: &mut dyn Client,
        upload: &mut Upload,
        mut head: AnswerHead,
        ticket: &mut Ticket<'_>,
    ) {
        headers::prepare_answer(&mut head.message);
        let (status, fields) = (head.message.status(), head.message.headers());
        ticket.answer.status = Some(grpc::status(fields).unwrap_or(status.as_u16()));
        let kind = fields
            .get(CONTENT_TYPE)
            .filter(|_| head.length.is_none() && !fields.contains_key(CONTENT_ENCODING));
        let mut meter = kind.and_then(|kind| TokenMeter::for_content_type(kind.as_bytes()));
        let mut has_begun = status.is_informational();
        if has_begun {
            ticket.begin_answer(status.as_u16());
        }
        let watch = |piece: &Piece| {
            if !std::mem::replace(&mut has_begun, true) {
                ticket.begin_answer(status.as_u16());
            }
            let now = ticket.board.now();
            ticket.answer.last_byte = Some(now);
            match (piece, &mut meter) {
                (Piece::Data(data), Some(meter)) => {
                    meter.add(now, data);
                    ticket.answer.tokens = meter.tokens();
                }
                (Piece::End(Some(trailers)), _) => {
                    ticket.answer.status = grpc::status(trailers).or(ticket.answer.status);
                }
                _ => {}
            }
        };
        let ending = relay.pass_answer(client, upload, head, watch).await;
        ticket.answer.last_byte.take_if(|_| relay.is_client_behind);
        let has_error = meter.is_some_and(|meter| meter.has_error());
        ticket.answer.ending = match ending {
            _ if has_error => Ending::Cut,
            // A WebSocket is over once either side has closed, in whatever way.
            _ if status.is_informational() => Ending::Whole,
            ending => ending,
        };
    }
}

/// Takes the pod out of service, unless it is only this port that it does not serve.
async fn blame(
    board: &Arc<Switchboard>,
    backend: &Arc<Backend>,
    port: usize,
    error: io::Error,
) -> Result<(), Refusal> {
    if backend.listens_beside(Some(port)).await {
        return Err(Refusal::PodFailed(error.to_string()));
    }
    if board.set_unreachable(backend) {
        tracing::warn!(pod = &*backend.name, %error, "cannot connect; it gets no requests until it can");
    }
    Ok(())
}

fn is_unasked_switch(call: &Call<'_>, answer: &AnswerHead) -> bool {
    answer.message.status().is_informational()
        && !headers::is_websocket(call.head.message.headers())
}

impl From<&Stop> for Answer {
    fn from(stop: &Stop) -> Self {
        let Stop::Refused(refusal) = stop else { return Self::default() };
        let is_pods = matches!(refusal, Refusal::PodFailed(_));
        let ending = if is_pods { Ending::Cut } else { Ending::Refused };
        Self { status: Some(refusal.status().as_u16()), ending, ..Self::default() }
    }
}
