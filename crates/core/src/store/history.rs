//! The recent samples of one series: one field of one device or engine.

use std::collections::VecDeque;
use std::time::Duration;

use gpuscale_fleet::rates::{is_spike, two_highest};

use crate::catalog::{Absence, Fault, Field, Metric, Origin};
use crate::parse::Reading;
use crate::sample::{Sample, millis};

pub const LONGEST_WINDOW: Duration = Duration::from_secs(60);
/// How old a sample that carries its own timestamp may be: two missed scrapes at Prometheus'
/// default minute.
pub const TIMESTAMP_LIMIT: Duration = Duration::from_secs(150);

/// Among fewer, a high one may as well be the load.
const FEWEST_FOR_A_LONE_SAMPLE: f64 = 5.0;

#[derive(Debug)]
pub(super) struct History {
    pub field: Field,
    /// Its line on the last page.
    pub line: u32,
    newest: Option<Sample>,
    /// The samples within the longest window before the newest, where a window is kept.
    #[allow(clippy::box_collection, reason = "most of some 100,000 series have none")]
    older: Option<Box<VecDeque<Older>>>,
    /// The last fault, and when it was seen.
    fault: Option<Fault>,
    fault_time: i64,
    is_timestamped: bool,
}

/// These are most of the store, hence 10 bytes and not a `Sample`'s 16. At 10,000 GPUs that saves
/// 12% of the server's memory.
#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed)]
struct Older {
    value: f64,
    /// The low bits of its time, which are enough beside the newest sample's.
    low_time: u16,
}

const _: () = assert!(LONGEST_WINDOW.as_millis() <= u16::MAX as u128);

impl Older {
    fn time(self, newest: Sample) -> i64 {
        newest.time - i64::from((newest.time as u16).wrapping_sub(self.low_time))
    }
}

/// Whether this field keeps a window however large the cluster is: autoscalers mostly ask for it.
pub(super) fn always_keeps_window(field: &Field) -> bool {
    field.origin() == Origin::Engine || Metric::utilization_factor(field).is_some()
}

/// Adds each reading to its field's history, and forgets the fields that have none. Both lists are
/// sorted by field.
pub(super) fn extend(
    histories: Vec<History>,
    readings: Vec<Reading>,
    now: i64,
    keep_all_windows: bool,
) -> Vec<History> {
    let mut old = histories.into_iter().peekable();
    let mut new = Vec::with_capacity(readings.len());
    for Reading { field, value, timestamp, line } in readings {
        while old.next_if(|history| history.field < field).is_some() {}
        let known = old.next_if(|history| history.field == field);
        let mut history = known.unwrap_or_else(|| History::new(field, keep_all_windows));
        history.line = line;
        history.push(value, timestamp, now);
        new.push(history);
    }
    new
}

impl History {
    pub fn new(field: Field, keep_window: bool) -> Self {
        let older = (keep_window || always_keeps_window(&field)).then(Box::default);
        Self {
            field,
            line: 0,
            newest: None,
            older,
            fault: None,
            fault_time: 0,
            is_timestamped: false,
        }
    }

    pub fn has_window(&self) -> bool {
        self.older.is_some()
    }

    /// Until this is called, only the newest sample is kept.
    pub fn keep_window(&mut self) {
        self.older.get_or_insert_default();
    }

    pub fn push(&mut self, value: Result<f64, Fault>, timestamp: Option<i64>, now: i64) {
        // A clock that runs ahead must not keep a sample young.
        let time = timestamp.map_or(now, |timestamp| timestamp.min(now));
        self.is_timestamped = timestamp.is_some();
        if let Err(fault) = value {
            self.fault = Some(fault);
            self.fault_time = time;
        }
        match value {
            Ok(value) => self.add(Sample { value, time }),
            // One page cannot tell a failed sensor from a moment's rest. The window can.
            Err(Fault::StuckAtZero) => self.add(Sample { value: 0.0, time }),
            Err(_) => {}
        }
    }

    fn add(&mut self, sample: Sample) {
        let (Some(before), Some(older)) = (self.newest.replace(sample), &mut self.older) else {
            return;
        };
        let kept = sample.time.saturating_sub(millis(LONGEST_WINDOW) - 1)..sample.time;
        // Mostly the first has grown too old. The last ones go where a clock was set back.
        while older.pop_front_if(|first| first.time(before) < kept.start).is_some() {}
        while older.pop_back_if(|last| last.time(before) >= kept.end).is_some() {}
        if kept.contains(&before.time) {
            older.push_back(Older { value: before.value, low_time: before.time as u16 });
        }
    }

    /// The mean over the trailing window, of samples taken since `started`. An empty window takes
    /// the newest.
    pub fn mean(&self, started: i64, window: Duration, now: i64) -> Result<Sample, Absence> {
        let before_window = now - millis(window);
        let newest = self.current_sample(started, before_window, now)?;
        let first = started.max(before_window + 1).min(newest.time);

        let older = self.older.iter().flat_map(|older| older.iter().rev());
        let older = older.take_while(|sample| sample.time(newest) >= first);
        let values = [newest.value].into_iter().chain(older.map(|sample| sample.value));
        let (mut sum, count) =
            values.clone().fold((0.0, 0.0), |(sum, count), it| (sum + it, count + 1.0));
        let is_unbounded = self.field.origin() == Origin::Engine && self.field.ceiling().is_none();
        if is_unbounded && count >= FEWEST_FOR_A_LONE_SAMPLE {
            sum -= lone_excess(values);
        }
        if sum == 0.0 && self.fault == Some(Fault::StuckAtZero) && self.fault_time >= first {
            return Err(self.dropped(Fault::StuckAtZero));
        }
        Ok(Sample { value: sum / count, time: newest.time })
    }

    /// The newest sample, if it can stand for the present.
    fn current_sample(
        &self,
        started: i64,
        before_window: i64,
        now: i64,
    ) -> Result<Sample, Absence> {
        let newest = self.newest.filter(|newest| newest.time >= started);
        let has_had_only_faults =
            newest.is_none_or(|it| it.time <= before_window && it.time < self.fault_time);
        let is_newest = newest.is_none_or(|it| it.time < self.fault_time);
        let decides = |fault: &Fault| match fault {
            // The samples of 0 and 1 between its fractions would make up a mean of their own.
            Fault::RatioOrPercent => {
                let may_be_ratio = newest.is_none_or(|it| it.value <= 1.0);
                has_had_only_faults
                    || (may_be_ratio && now - self.fault_time < millis(LONGEST_WINDOW))
            }
            _ => has_had_only_faults || (is_newest && fault.hides_requests()),
        };
        if let Some(fault) = self.fault.filter(decides) {
            return Err(self.dropped(fault));
        }
        let is_old = self.newest.is_some_and(|it| now - it.time > millis(TIMESTAMP_LIMIT));
        if self.is_timestamped && is_old {
            return Err(Absence::OldSamples { limit: TIMESTAMP_LIMIT });
        }
        newest.ok_or(Absence::NoSampleSinceStart)
    }

    fn dropped(&self, fault: Fault) -> Absence {
        Absence::Dropped { field: self.field.name().to_owned(), fault }
    }
}

/// How far the highest of some counts of requests is over the next, if it stands alone. Such counts
/// have no limit, so one wrong sample could make up any part of a mean (value rule 5).
fn lone_excess(counts: impl Iterator<Item = f64>) -> f64 {
    let (highest, next) = two_highest(counts);
    if is_spike(highest, next) { highest - next } else { 0.0 }
}
