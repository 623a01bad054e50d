//! One connection between two gateway pods, for all of their workloads. The granter offers each that
//! it is ready to serve, and the follower joins those that it has too.

use std::collections::{HashMap, HashSet};
use std::io::Cursor;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};

use crate::directory::Directory;
use crate::pool::{LinkId, Message, Pool};
use crate::prompt::{Key, MOST_BLOCKS};
use crate::time::Moment;
use crate::wire::http1::Connection;
use crate::workload::Workload;

/// A side with nothing to say sends an empty line, since a node that dies closes nothing.
const HEARTBEAT: Duration = Duration::from_millis(500);
const LONGEST_SILENCE: Duration = Duration::from_secs(2);
/// The longest has a prompt, with up to 18 characters for each block.
const LINE_LIMIT: usize = 1024 + 18 * MOST_BLOCKS;

/// Of this gateway pod.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Granter,
    Follower,
}

struct Link<'a> {
    directory: &'a Directory,
    role: Role,
    outbox: UnboundedSender<String>,
    /// Both are by the workloads' names.
    offered: HashSet<Arc<str>>,
    joined: HashMap<Arc<str>, Joined>,
}

/// A workload's pool has the link until this is dropped.
struct Joined {
    workload: Arc<Workload>,
    link: LinkId,
}

/// Until either side ends it, and says why.
pub async fn run(directory: &Directory, connection: Connection, role: Role) -> anyhow::Result<()> {
    let (outbox, lines) = unbounded_channel();
    let mut link =
        Link { directory, role, outbox, offered: HashSet::new(), joined: HashMap::new() };
    let (read, socket) = connection.into_parts();
    let (reader, writer) = socket.into_split();
    tokio::select! {
        outcome = link.listen(Cursor::new(read).chain(reader)) => outcome,
        outcome = speak(lines, writer) => outcome,
    }
}

impl Link<'_> {
    async fn listen(&mut self, reader: impl AsyncRead + Unpin) -> anyhow::Result<()> {
        let mut lines = FramedRead::new(reader, LinesCodec::new_with_max_length(LINE_LIMIT));
        let mut changes = self.directory.changes.subscribe();
        changes.mark_changed();
        if self.role == Role::Granter {
            self.say("key", &self.directory.key().0.to_string());
        }
        loop {
            tokio::select! {
                line = timeout(LONGEST_SILENCE, lines.next()) => {
                    let Some(line) = line.context("it has gone silent")? else { return Ok(()) };
                    self.hear(&line?);
                }
                _ = changes.changed() => self.follow_changes(),
            }
        }
    }

    fn hear(&mut self, line: &str) -> Option<()> {
        match (line.split_once(' ')?, self.role) {
            (("of", rest), _) => {
                let (name, message) = rest.split_once(' ')?;
                let (Joined { workload, link }, message) =
                    (self.joined.get(name)?, Message::parse(message)?);
                workload.board.edit(|pool, now| pool.receive(now, *link, message));
            }
            (("key", key), Role::Follower) => self.directory.set_key(Key(key.parse().ok()?)),
            (("offer", name), Role::Follower) => {
                self.offered.insert(name.into());
                self.take_offer(self.directory.get(name)?);
            }
            (("join", name), Role::Granter) if self.offered.contains(name) => {
                self.joined.remove(name);
                self.join(self.directory.get(name)?, Pool::add_follower);
            }
            (("part", name), role) => {
                self.joined.remove(name);
                self.offered.retain(|it| role == Role::Granter || **it != *name);
            }
            _ => {}
        }
        Some(())
    }

    fn follow_changes(&mut self) {
        let is_gone = |name: &Arc<str>, joined: &mut Joined| {
            !self.directory.get(name).is_some_and(|it| Arc::ptr_eq(&it, &joined.workload))
        };
        for (name, _) in Vec::from_iter(self.joined.extract_if(is_gone)) {
            self.say("part", &name);
            self.offered.retain(|it| self.role == Role::Follower || *it != name);
        }
        if self.role == Role::Granter {
            let withdrawn = self.offered.extract_if(|name| self.directory.get(name).is_none());
            Vec::from_iter(withdrawn).iter().for_each(|name| self.say("part", name));
        }
        for workload in self.directory.all() {
            match self.role {
                // Until then it may not know the pods' limit.
                Role::Granter if !workload.sight.lock().has_pods() => {}
                Role::Granter if self.offered.insert(workload.name.clone()) => {
                    self.say("offer", &workload.name);
                }
                Role::Follower if !self.joined.contains_key(&workload.name) => {
                    self.take_offer(workload)
                }
                _ => {}
            }
        }
    }

    fn take_offer(&mut self, workload: Arc<Workload>) {
        if self.offered.contains(&workload.name) {
            self.joined.remove(&workload.name);
            self.say("join", &workload.name);
            self.join(workload, Pool::follow);
        }
    }

    fn join(&mut self, workload: Arc<Workload>, tell: fn(&mut Pool, Moment, LinkId)) {
        let (outbox, name) = (self.outbox.clone(), workload.name.clone());
        let send = move |message| _ = outbox.send(format!("of {name} {message}"));
        let link = workload.board.open_link(Box::new(send), tell);
        self.joined.insert(workload.name.clone(), Joined { workload, link });
    }

    fn say(&self, word: &str, subject: &str) {
        let _ = self.outbox.send(format!("{word} {subject}"));
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        self.workload.board.close_link(self.link);
    }
}

async fn speak(
    mut outbox: UnboundedReceiver<String>,
    mut writer: impl AsyncWrite + Unpin,
) -> anyhow::Result<()> {
    let mut lines = Vec::new();
    while timeout(HEARTBEAT, outbox.recv_many(&mut lines, 1024)).await != Ok(0) {
        let text = std::mem::take(&mut lines).join("\n") + "\n";
        timeout(LONGEST_SILENCE, writer.write_all(text.as_bytes()))
            .await
            .context("it has stopped reading")??;
    }
    Ok(())
}
