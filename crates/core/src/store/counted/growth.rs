//! How fast a counter grows, by its samples' own times.

use std::collections::VecDeque;
use std::time::Duration;

use crate::catalog::Absence;
use crate::sample::{Sample, millis};
use crate::store::history::{LONGEST_WINDOW, TIMESTAMP_LIMIT};

/// One sample of each such stretch is kept, in milliseconds. So a window is right to half of it.
const STRETCH: i64 = 5000;
const SHORTEST_SPAN: i64 = 2000;

/// The sum of the increases, which no restart lowers.
#[derive(Debug, Default)]
pub struct Growth {
    newest: Option<Sample>,
    marks: VecDeque<Sample>,
}

impl Growth {
    pub fn add(&mut self, increase: f64, time: i64) {
        let follows = |last: &Sample| (0..=millis(TIMESTAMP_LIMIT)).contains(&(time - last.time));
        let last = self.newest.filter(follows);
        if last.is_none() {
            self.marks.clear();
        }
        let newest = Sample { value: last.map_or(0.0, |last| last.value + increase), time };
        self.newest = Some(newest);
        if self.marks.back().is_none_or(|mark| mark.time / STRETCH != time / STRETCH) {
            self.marks.push_back(newest);
        }
        while self.marks.get(1).is_some_and(|mark| time - mark.time >= millis(LONGEST_WINDOW)) {
            self.marks.pop_front();
        }
    }

    /// For each second of the trailing window, or of as much of it as has been seen since `started`.
    pub fn rate(&self, started: i64, window: Duration, now: i64) -> Result<Sample, Absence> {
        let newest = self.newest.ok_or(Absence::NoRateYet)?;
        if now - newest.time > millis(TIMESTAMP_LIMIT) {
            return Err(Absence::OldSamples { limit: TIMESTAMP_LIMIT });
        }
        let span = |mark: &Sample| newest.time - mark.time;
        let mut usable =
            self.marks.iter().filter(|mark| mark.time >= started && span(mark) >= SHORTEST_SPAN);
        let fitting = usable.clone().rfind(|mark| span(mark) >= millis(window) - STRETCH / 2);
        let first = fitting.or(usable.next()).ok_or(Absence::NoRateYet)?;
        Ok(Sample { value: (newest.value - first.value) * 1000.0 / span(first) as f64, ..newest })
    }
}
