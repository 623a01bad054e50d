//! Moves the two bodies between a client and a pod, each piece as it comes.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::timeout;

use super::Stop;
use super::room::Room;
use super::upload::Upload;
use crate::outcome::Ending;
use crate::upstream::Line;
use crate::wire::{AnswerHead, Client, Piece, UNSENT};

/// For the rest of a request's body, once the pod has answered it.
const LONGEST_FINISH: Duration = Duration::from_secs(600);

pub struct Relay<'a> {
    pub line: Line,
    room: &'a Room,
    sending: Sending,
    /// Whether it is the client's reading that the answer waits for.
    pub is_client_behind: bool,
}

#[derive(PartialEq)]
enum Sending {
    Body,
    /// Its end is in the line's buffer.
    End,
    Done,
    /// The pod reads no more. It may still have an answer.
    Failed(io::ErrorKind),
}

impl<'a> Relay<'a> {
    pub fn new(line: Line, room: &'a Room) -> Self {
        Self { line, room, sending: Sending::Body, is_client_behind: false }
    }

    /// For a line that has been given the whole request.
    pub fn after_sending(self) -> Self {
        Self { sending: Sending::Done, ..self }
    }

    /// Sends the request's body meanwhile. The inner error is the pod's.
    pub fn poll_answer(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut dyn Client,
        upload: &mut Upload,
    ) -> Poll<Result<io::Result<AnswerHead>, Stop>> {
        let _ = self.poll_send(cx, client, upload)?;
        if self.sending == Sending::Failed(UNSENT) {
            return Poll::Ready(Ok(Err(UNSENT.into())));
        }
        if let Poll::Ready(answer) = self.line.poll_answer(cx) {
            return Poll::Ready(Ok(answer));
        }
        client.poll_left(cx).map(|()| Err(Stop::ClientLeft))
    }

    /// Passes the answer's body on, and shows each piece to `watch`.
    pub async fn pass_answer(
        &mut self,
        client: &mut dyn Client,
        upload: &mut Upload,
        head: AnswerHead,
        mut watch: impl FnMut(&Piece),
    ) -> Ending {
        let is_tunnel = head.message.status().is_informational();
        if is_tunnel {
            *upload = Upload::new(None, true);
            self.sending = Sending::Body;
        }
        upload.let_go();
        if client.answer(head).is_err() {
            return Ending::Left;
        }
        let mut ending = None;
        poll_fn(|cx| {
            match self.poll_send(cx, client, upload) {
                Poll::Ready(Err(_)) => return Poll::Ready(Ending::Left),
                Poll::Ready(Ok(())) if is_tunnel => return Poll::Ready(Ending::Whole),
                _ => {}
            }
            match self.poll_receive(cx, client, &mut ending, &mut watch) {
                Poll::Ready(outcome) => Poll::Ready(outcome.unwrap_or(Ending::Left)),
                Poll::Pending => client.poll_left(cx).map(|()| Ending::Left),
            }
        })
        .await
    }

    /// A pod may have answered before it has the whole request, and read on.
    pub fn is_sending(&self) -> bool {
        matches!(self.sending, Sending::Body | Sending::End)
    }

    pub async fn finish_sending(&mut self, client: &mut dyn Client, upload: &mut Upload) {
        let _ = timeout(LONGEST_FINISH, poll_fn(|cx| self.poll_send(cx, client, upload))).await;
    }

    /// Ready once there is no more to send. The error is the client's.
    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut dyn Client,
        upload: &mut Upload,
    ) -> Poll<Result<(), Stop>> {
        while self.is_sending() {
            if let Err(error) = ready!(self.poll_send_more(cx, client, upload))? {
                self.sending = Sending::Failed(error.kind());
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_send_more(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut dyn Client,
        upload: &mut Upload,
    ) -> Poll<Result<io::Result<()>, Stop>> {
        let pod = self.line.side();
        if self.sending == Sending::End {
            let flushed = ready!(pod.poll_flush(cx));
            self.sending = Sending::Done;
            return Poll::Ready(Ok(flushed));
        }
        // What is in memory anyway goes out in one write.
        if pod.is_full()
            && !upload.has_kept_piece()
            && let Err(error) = ready!(pod.poll_flush(cx))
        {
            return Poll::Ready(Ok(Err(error)));
        }
        self.room.offer(upload);
        let Poll::Ready(piece) = upload.poll_piece(cx, client)? else {
            return match pod.poll_flush(cx) {
                Poll::Ready(Err(error)) => Poll::Ready(Ok(Err(error))),
                _ => Poll::Pending,
            };
        };
        if matches!(piece, Piece::End(_)) {
            self.sending = Sending::End;
        }
        Poll::Ready(Ok(pod.push(piece)))
    }

    fn poll_client_flush(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut dyn Client,
    ) -> Poll<io::Result<()>> {
        let flushed = client.poll_flush(cx)?;
        self.is_client_behind = flushed.is_pending();
        flushed.map(Ok)
    }

    /// `ending` is set once the pod has no more. The error is the client's.
    fn poll_receive(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut dyn Client,
        ending: &mut Option<Ending>,
        watch: &mut impl FnMut(&Piece),
    ) -> Poll<io::Result<Ending>> {
        loop {
            if let Some(ending) = *ending {
                return self.poll_client_flush(cx, client).map_ok(|()| ending);
            }
            if client.is_full() {
                ready!(self.poll_client_flush(cx, client))?;
            }
            match self.line.side().poll_piece(cx) {
                Poll::Pending => {
                    ready!(self.poll_client_flush(cx, client))?;
                    return Poll::Pending;
                }
                Poll::Ready(Err(_)) => *ending = Some(Ending::Cut),
                Poll::Ready(Ok(piece)) => {
                    watch(&piece);
                    *ending = matches!(piece, Piece::End(_)).then_some(Ending::Whole);
                    client.push(piece)?;
                }
            }
        }
    }
}
