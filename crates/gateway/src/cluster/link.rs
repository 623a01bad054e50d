//! One connection between two gateway pods.

use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};

use crate::queue::{Dispatcher, LinkId, Message, Moment};
use crate::switchboard::Switchboard;

/// A side with nothing to say sends an empty line, since a node that dies closes nothing.
const HEARTBEAT: Duration = Duration::from_millis(500);
const LONGEST_SILENCE: Duration = Duration::from_secs(2);
const LINE_LIMIT: usize = 1024;

/// Until either side ends it, and says why. `join` tells the queue what the link is.
pub async fn run(
    board: &Switchboard,
    connection: Upgraded,
    join: impl FnOnce(&mut Dispatcher, Moment, LinkId),
) -> anyhow::Result<()> {
    let (link, outbox) = board.open_link(join);
    let (reader, writer) = tokio::io::split(TokioIo::new(connection));
    let outcome = tokio::select! {
        outcome = listen(board, link, reader) => outcome,
        outcome = speak(outbox, writer) => outcome,
    };
    board.close_link(link);
    outcome
}

async fn listen(
    board: &Switchboard,
    link: LinkId,
    reader: impl AsyncRead + Unpin,
) -> anyhow::Result<()> {
    let mut lines = FramedRead::new(reader, LinesCodec::new_with_max_length(LINE_LIMIT));
    while let Some(line) =
        timeout(LONGEST_SILENCE, lines.next()).await.context("it has gone silent")?
    {
        if let Some(message) = Message::parse(&line?) {
            board.edit(|queue, now| queue.receive(now, link, message));
        }
    }
    Ok(())
}

async fn speak(
    mut outbox: UnboundedReceiver<Message>,
    mut writer: impl AsyncWrite + Unpin,
) -> anyhow::Result<()> {
    let mut messages = Vec::new();
    while timeout(HEARTBEAT, outbox.recv_many(&mut messages, 1024)).await != Ok(0) {
        let lines = Vec::from_iter(messages.drain(..).map(|message| message.to_string()));
        let text = lines.join("\n") + "\n";
        timeout(LONGEST_SILENCE, writer.write_all(text.as_bytes()))
            .await
            .context("it has stopped reading")??;
    }
    Ok(())
}
