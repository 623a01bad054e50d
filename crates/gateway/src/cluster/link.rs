//! One connection between two gateway pods.

use std::io::Cursor;
use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};

use crate::pool::{LinkId, Message, Pool};
use crate::prompt::MOST_BLOCKS;
use crate::switchboard::Switchboard;
use crate::time::Moment;
use crate::wire::http1::Connection;

/// A side with nothing to say sends an empty line, since a node that dies closes nothing.
const HEARTBEAT: Duration = Duration::from_millis(500);
const LONGEST_SILENCE: Duration = Duration::from_secs(2);
/// The longest has a prompt, with up to 18 characters for each block.
const LINE_LIMIT: usize = 1024 + 18 * MOST_BLOCKS;

/// Until either side ends it, and says why. `join` tells the pool what the link is.
pub async fn run(
    board: &Switchboard,
    connection: Connection,
    join: impl FnOnce(&mut Pool, Moment, LinkId),
) -> anyhow::Result<()> {
    let (link, outbox) = board.open_link(join);
    let (read, socket) = connection.into_parts();
    let (reader, writer) = socket.into_split();
    let outcome = tokio::select! {
        outcome = listen(board, link, Cursor::new(read).chain(reader)) => outcome,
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
            board.edit(|pool, now| pool.receive(now, link, message));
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
