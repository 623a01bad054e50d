//! One metric of a pod's own page: a gauge as its mean, and a counter as its rate.

use std::collections::BTreeMap;
use std::time::Duration;

use gpuscale_fleet::rates::Counter;

use super::growth::Growth;
use crate::catalog::{Absence, UnknownMetric, field};
use crate::parse::{Finding, SERIES_LIMIT, Wanted};
use crate::sample::Sample;
use crate::store::history::History;
use crate::text::excerpt;

/// A series that has left the page is remembered for this many milliseconds.
const MEMORY: i64 = 60_000;
/// After too many have come and gone, there is no value for this long.
const CHURN_PAUSE: i64 = 300_000;

#[derive(Debug)]
pub struct SeriesHistory {
    pub wanted: Wanted,
    pub shown: Shown,
    state: State,
}

/// The most that any of a pod's pages has had of a metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shown {
    Nothing,
    /// In no series that the selector picks.
    Name,
    Series,
}

#[derive(Debug)]
enum State {
    Absent(Absence),
    Gauge(History),
    Counters(Counters),
}

#[derive(Debug, Default)]
struct Counters {
    /// Each with the time when it was last seen.
    counts: BTreeMap<u64, (Counter, i64)>,
    growth: Growth,
    churns_until: i64,
}

impl SeriesHistory {
    pub fn new(wanted: Wanted) -> Self {
        Self { wanted, shown: Shown::Nothing, state: State::Absent(Absence::NoSampleSinceStart) }
    }

    pub fn record(&mut self, finding: Finding, now: i64) {
        self.shown = self.shown.max(match finding {
            Finding::Lacking { .. } => Shown::Nothing,
            Finding::Unmatched => Shown::Name,
            _ => Shown::Series,
        });
        let name = || excerpt(&self.wanted.name);
        let before = std::mem::replace(&mut self.state, State::Absent(Absence::NoSampleSinceStart));
        self.state = match finding {
            Finding::Lacking { closest } => {
                State::Absent(UnknownMetric { name: name(), closest }.into())
            }
            Finding::Unmatched => State::Absent(Absence::NoSeriesMatches { series: name() }),
            Finding::Unusable(why) => {
                State::Absent(Absence::UnusableSeries { series: name(), why })
            }
            Finding::Counters { counts: Err(fault), .. } => {
                State::Absent(Absence::Dropped { field: name(), fault })
            }
            Finding::Gauge { value, timestamp } => {
                let mut history = match before {
                    State::Gauge(history) => history,
                    _ => History::new(field::ON_PAGE, true),
                };
                history.push(value, timestamp, now);
                State::Gauge(history)
            }
            Finding::Counters { counts: Ok(counts), timestamp } => {
                let mut counters = match before {
                    State::Counters(counters) => counters,
                    _ => Counters::default(),
                };
                counters.record(&counts, timestamp.map_or(now, |time| time.min(now)), now);
                State::Counters(counters)
            }
        };
    }

    pub fn value(&self, started: i64, window: Duration, now: i64) -> Result<Sample, Absence> {
        match &self.state {
            State::Absent(absence) => Err(absence.clone()),
            State::Gauge(history) => history.mean(started, window, now),
            State::Counters(counters) if now < counters.churns_until => {
                let why = "its series keep coming and going";
                Err(Absence::UnusableSeries { series: excerpt(&self.wanted.name), why })
            }
            State::Counters(counters) => counters.growth.rate(started, window, now),
        }
    }
}

impl Counters {
    /// As in Prometheus, a series counts from its first sample on.
    fn record(&mut self, values: &BTreeMap<u64, f64>, time: i64, now: i64) {
        self.counts.retain(|_, (_, seen)| now.abs_diff(*seen) <= MEMORY.unsigned_abs());
        if !values.keys().any(|key| self.counts.contains_key(key)) {
            self.growth = Growth::default();
        }
        let mut increase = 0.0;
        for (key, value) in values {
            let (count, seen) = self.counts.entry(*key).or_default();
            increase += count.advance(*value).unwrap_or(0.0);
            *seen = now;
        }
        self.growth.add(increase, time);
        if self.counts.len() > 2 * SERIES_LIMIT {
            *self = Self { churns_until: now + CHURN_PAUSE, ..Self::default() };
        }
    }
}
