//! What a gateway pod has counted since it started.

use std::collections::BTreeMap;
use std::fmt;

use gpuscale_core::parse::{Verdicts, write_gateway_head};

use crate::outcome::{Deadlines, Ending, Outcome};
use crate::request::PodName;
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
    pub verdicts: Verdicts,
    /// By status.
    endings: BTreeMap<(u16, Ending), u64>,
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
    pub fn add(&mut self, outcome: &Outcome, deadlines: Option<&Deadlines>) {
        let Outcome { answer, pod, .. } = outcome;
        *self.endings.entry((answer.status.unwrap_or(NO_STATUS), answer.ending)).or_default() += 1;
        if let Some(completed) = pod.as_ref().and_then(|pod| self.completed.get_mut(pod)) {
            *completed += 1;
        }
        if let Some(verdict) = deadlines.and_then(|deadlines| outcome.verdict(deadlines)) {
            self.verdicts[verdict] += 1.0;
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

    fn write(&self, f: &mut fmt::Formatter<'_>, name: &str, help: &str) -> fmt::Result {
        let name = format!("gpuscale_gateway_{name}");
        writeln!(f, "# HELP {name} {help}\n# TYPE {name} histogram")?;
        let bounds = BOUNDS.iter().map(f64::to_string).chain(["+Inf".into()]);
        let mut all = 0;
        for (bound, count) in bounds.zip(self.counts) {
            all += count;
            writeln!(f, "{name}_bucket{{le=\"{bound}\"}} {all}")?;
        }
        writeln!(f, "{name}_sum {}\n{name}_count {all}", self.sum)
    }
}

/// The part of the page that is for people. The server reads none of it.
impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_gateway_head(f, "answers_total", "Requests that have ended.")?;
        for ((status, ending), count) in &self.endings {
            let ending: &str = ending.into();
            let labels = format!("status=\"{status}\",ending=\"{ending}\"");
            writeln!(f, "gpuscale_gateway_answers_total{{{labels}}} {count}")?;
        }
        self.waits.write(f, "wait_seconds", "The time for which requests were held.")?;
        self.first_bytes.write(f, "first_byte_seconds", "From arrival until an answer's body.")?;
        self.times_per_token.write(f, "token_seconds", "A stream's mean time for a token.")?;
        self.durations.write(f, "duration_seconds", "From a request's arrival until its end.")
    }
}
