//! One line of JSON on standard output for each request that takes a slot. A thread of its own
//! writes them, so a reader that stalls holds up no request.

use std::io::{self, BufWriter, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::Serialize;

use crate::outcome::Outcome;
use crate::request::Class;
use crate::tally::NO_STATUS;
use crate::time::{Moment, seconds};

/// Past this, lines are dropped and counted.
const WAITING_LIMIT: usize = 8192;
/// To be woken for each line would cost each request a system call.
const PERIOD: Duration = Duration::from_millis(20);

pub struct AccessLog {
    /// With the time of its end. `None` ends the thread.
    outcomes: SyncSender<Option<(Timestamp, Outcome)>>,
    writer: Mutex<Option<JoinHandle<io::Result<()>>>>,
    dropped: AtomicU64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line<'a> {
    time: String,
    status: u16,
    ending: &'static str,
    model: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    class: Option<&'static str>,
    pod: Option<&'a str>,
    held_seconds: f64,
    first_byte_seconds: Option<f64>,
    duration_seconds: f64,
}

impl AccessLog {
    pub fn start() -> Self {
        let (outcomes, received) = sync_channel(WAITING_LIMIT);
        let writer = Mutex::new(Some(thread::spawn(move || write_all(&received))));
        Self { outcomes, writer, dropped: AtomicU64::new(0) }
    }

    pub fn add(&self, outcome: Outcome) {
        if self.outcomes.try_send(Some((Timestamp::now(), outcome))).is_err() {
            self.dropped.fetch_add(1, Relaxed);
        }
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }

    /// Blocks until all lines are written.
    pub fn finish(&self) {
        let _ = self.outcomes.send(None);
        let _ = self.writer.lock().take().map(JoinHandle::join);
    }
}

fn write_all(outcomes: &Receiver<Option<(Timestamp, Outcome)>>) -> io::Result<()> {
    let mut output = BufWriter::new(io::stdout());
    loop {
        match outcomes.try_recv() {
            Ok(Some((ended, outcome))) => {
                serde_json::to_writer(&mut output, &Line::of(ended, &outcome))?;
                output.write_all(b"\n")?;
            }
            Err(TryRecvError::Empty) => {
                output.flush()?;
                thread::sleep(PERIOD);
            }
            Ok(None) | Err(TryRecvError::Disconnected) => return output.flush(),
        }
    }
}

impl<'a> Line<'a> {
    fn of(ended: Timestamp, outcome: &'a Outcome) -> Self {
        let rounded = |span: Moment| seconds(span / 1000 * 1000);
        let arrived = ended.checked_sub(SignedDuration::from_nanos(outcome.duration));
        Self {
            time: format!("{:.3}", arrived.unwrap_or(ended)),
            status: outcome.answer.status.unwrap_or(NO_STATUS),
            ending: outcome.answer.ending.into(),
            model: outcome.request.model.as_deref(),
            class: (outcome.request.caller.class == Class::Batch).then_some("batch"),
            pod: outcome.pod.as_deref(),
            held_seconds: rounded(outcome.held),
            first_byte_seconds: outcome.first_byte.map(rounded),
            duration_seconds: rounded(outcome.duration),
        }
    }
}
