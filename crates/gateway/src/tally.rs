//! What a gateway pod has counted since it started.

use std::collections::BTreeMap;

use gpuscale_core::parse::{GatewaySheet, Verdicts};

use crate::outcome::{Deadlines, Ending, Outcome};
use crate::request::{Class, PodName};
use crate::time::{Moment, seconds};

/// In seconds.
const BOUNDS: [f64; 22] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 5.0, 7.5, 10.0, 15.0, 20.0,
    30.0, 60.0, 120.0, 300.0, 600.0,
];
/// As nginx has it, for a client that has left with no answer.
pub const NO_STATUS: u16 = 499;

#[derive(Default)]
pub struct Tally {
    pub arrived: u64,
    pub forwarded: u64,
    pub completed: foldhash::HashMap<PodName, u64>,
    pub batch_arrived: u64,
    pub batch_completed: u64,
    pub verdicts: Verdicts,
    /// By status.
    endings: BTreeMap<(u16, Ending), u64>,
    /// These are without batch requests.
    waits: Histogram,
    first_bytes: Histogram,
    times_per_token: Histogram,
    durations: Histogram,
}

#[derive(Default)]
struct Histogram {
    /// For each bound, and for the rest.
    counts: [u64; BOUNDS.len() + 1],
    sum: f64,
}

impl Tally {
    /// A request's body may lower its class, and nothing raises it.
    pub fn count_class(&mut self, before: Class, now: Class) {
        self.batch_arrived += u64::from(now < before);
    }

    pub fn add(&mut self, outcome: &Outcome, deadlines: Option<&Deadlines>) {
        let Outcome { answer, pod, .. } = outcome;
        *self.endings.entry((answer.status.unwrap_or(NO_STATUS), answer.ending)).or_default() += 1;
        if let Some(completed) = pod.as_ref().and_then(|pod| self.completed.get_mut(pod)) {
            *completed += 1;
        }
        if let Some(verdict) = deadlines.and_then(|deadlines| outcome.verdict(deadlines)) {
            self.verdicts[verdict] += 1.0;
        }
        if outcome.request.caller.class == Class::Batch {
            self.batch_completed += u64::from(pod.is_some());
            return;
        }
        if answer.ending == Ending::Refused && pod.is_none() {
            self.waits.add_endless();
        } else {
            self.waits.add(Some(outcome.held));
        }
        self.first_bytes.add(outcome.first_byte);
        self.times_per_token.add(outcome.time_per_token());
        self.durations.add(Some(outcome.duration));
    }
}

impl Histogram {
    fn add(&mut self, span: Option<Moment>) {
        let Some(seconds) = span.map(seconds) else { return };
        self.counts[BOUNDS.iter().take_while(|bound| **bound < seconds).count()] += 1;
        self.sum += seconds;
    }

    fn add_endless(&mut self) {
        self.counts[BOUNDS.len()] += 1;
    }

    fn write(&self, sheet: &mut GatewaySheet, name: &'static str, help: &str) {
        let bounds = BOUNDS.iter().map(f64::to_string).chain(["+Inf".into()]);
        let counts = self.counts.iter().scan(0.0, |all, count| {
            *all += *count as f64;
            Some(*all)
        });
        sheet.add_histogram(name, help, &Vec::from_iter(bounds.zip(counts)), self.sum);
    }
}

impl Tally {
    /// The part of the page that is for people. The server reads none of it.
    pub fn write(&self, sheet: &mut GatewaySheet) {
        for ((status, ending), count) in &self.endings {
            let labels = [("status", &*status.to_string()), ("ending", ending.into())];
            sheet.add("answers_total", "Requests that have ended.", &labels, *count as f64);
        }
        self.waits.write(sheet, "wait_seconds", "The time for which requests were held.");
        self.first_bytes.write(sheet, "first_byte_seconds", "From arrival until an answer's body.");
        self.times_per_token.write(sheet, "token_seconds", "A stream's mean time for a token.");
        self.durations.write(sheet, "duration_seconds", "From a request's arrival until its end.");
    }
}
