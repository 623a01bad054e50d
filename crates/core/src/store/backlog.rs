//! The gauges of an engine that has none, from its counters.
//!
//! What has arrived and has had no first token waits, or has been given up. The second part only
//! grows, and shows as a gap between two curves: a request with a first token now arrived one wait
//! ago, so all that had arrived by then has left the queue.

use std::collections::VecDeque;

use crate::catalog::{Fault, field};
use crate::parse::{Counters, EngineReadings, count_of};
use crate::sample::seconds;

/// The longest wait that can be looked back over, in samples.
const SAMPLES_KEPT: usize = 300;
const ESTIMATES_KEPT: usize = 15;
/// In seconds. A first token that takes longer may have met a queue, however long the prompts are.
const LONGEST_PREFILL: f64 = 2.0;
/// In seconds. An engine that has counted nothing for this long has no request.
const IDLE_AFTER: f64 = 30.0;

#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// In order of time.
    samples: VecDeque<Counts>,
    /// Of the requests that have left the queue with no first token: as of the last time that it
    /// had no queue, and the estimates since.
    given_up: Option<f64>,
    estimates: VecDeque<f64>,
    /// The lowest mean wait of an interval, which is about a prefill.
    least_wait: Option<f64>,
    changed_at: f64,
    running: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Counts {
    time: f64,
    arrived: f64,
    /// The first tokens, and what those took together.
    begun: f64,
    waited: f64,
    running_seconds: f64,
}

impl Counts {
    fn of(counters: &Counters, time: f64) -> Option<Self> {
        Some(Self {
            time,
            arrived: counters.arrived?,
            begun: count_of(&counters.first_tokens)?,
            waited: counters.first_token_seconds?,
            running_seconds: counters.running_seconds?,
        })
    }
}

impl Backlog {
    pub fn fill_in(&mut self, engine: &mut EngineReadings, now: i64) {
        let time = engine.readings.first().and_then(|reading| reading.timestamp).unwrap_or(now);
        let Some(counts) = Counts::of(&engine.counters, seconds(time)) else { return };
        self.add(counts);
        // The page's own figure includes the whole answers that run.
        let on_page = engine.readings.iter().find(|it| it.field == field::WAITING);
        let on_page = on_page.and_then(|reading| reading.value.ok());
        let waiting = self.waiting(counts).into_iter().chain(on_page).reduce(f64::min);
        for reading in &mut engine.readings {
            let value = match &reading.field {
                field if *field == field::WAITING => waiting,
                field if *field == field::RUNNING => self.running,
                _ => waiting.zip(self.running).map(|(waiting, running)| waiting + running),
            };
            reading.value = value.ok_or(Fault::NotWorkedOut);
        }
    }

    fn add(&mut self, new: Counts) {
        let last = self.samples.back().copied();
        if last.is_some_and(|last| last.time == new.time) {
            return;
        }
        let goes_on = |last: &Counts| {
            last.time < new.time
                && last.arrived <= new.arrived
                && last.running_seconds <= new.running_seconds
        };
        let Some(last) = last.filter(goes_on) else {
            *self = Self { samples: [new].into(), changed_at: new.time, ..Self::default() };
            return;
        };
        self.running = Some((new.running_seconds - last.running_seconds) / (new.time - last.time));
        self.samples.push_back(new);
        self.samples.drain(..self.samples.len().saturating_sub(SAMPLES_KEPT));
        if new != (Counts { time: new.time, ..last }) {
            self.changed_at = new.time;
        }
        let without_token = new.arrived - new.begun;
        self.given_up = self.given_up.map(|it| it.min(without_token));
        let wait =
            (new.begun > last.begun).then(|| (new.waited - last.waited) / (new.begun - last.begun));
        self.least_wait = self.least_wait.into_iter().chain(wait).reduce(f64::min);
        let is_prompt =
            |(wait, least): (f64, f64)| wait <= (3.0 * least).clamp(0.5, LONGEST_PREFILL);
        if new.time - self.changed_at >= IDLE_AFTER
            || wait.zip(self.least_wait).is_some_and(is_prompt)
        {
            self.given_up = Some(without_token);
            self.estimates.clear();
        } else if let Some(wait) = wait {
            let arrived = self.arrived_by((last.time + new.time) / 2.0 - wait);
            self.estimates.extend(arrived.map(|it| it - (last.begun + new.begun) / 2.0));
            self.estimates.drain(..self.estimates.len().saturating_sub(ESTIMATES_KEPT));
        }
    }

    fn arrived_by(&self, time: f64) -> Option<f64> {
        let next = self.samples.partition_point(|sample| sample.time <= time);
        let before = self.samples.get(next.checked_sub(1)?)?;
        let after = self.samples.get(next)?;
        let part = (time - before.time) / (after.time - before.time);
        Some(before.arrived + part * (after.arrived - before.arrived))
    }

    fn waiting(&self, counts: Counts) -> Option<f64> {
        let without_token = counts.arrived - counts.begun;
        let mut estimates = Vec::from_iter(self.estimates.iter().copied());
        estimates.sort_by(f64::total_cmp);
        let given_up = estimates.get(estimates.len() / 2).map(|median| median.round().max(0.0));
        let given_up = given_up.or(self.given_up).or((without_token <= 0.0).then_some(0.0))?;
        Some((without_token - given_up).max(0.0))
    }
}
