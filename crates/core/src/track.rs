//! The recent samples of one field of one device or server.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::absence::Absence;
use crate::field::{self, Fault, Field};
use crate::page::Reading;
use crate::source::{LONGEST_WINDOW, TIMESTAMP_LIMIT, millis};
use crate::tally::Sample;

#[derive(Debug)]
pub(crate) struct Track {
    pub field: Field,
    /// Its line on the last page.
    pub line: u32,
    newest: Option<Sample>,
    #[allow(
        clippy::box_collection,
        reason = "most tracks have none, and a large cluster has some 100,000 tracks"
    )]
    older: Option<Box<VecDeque<Older>>>,
    /// Whether older samples are kept. Asking for a mean switches it on.
    is_windowed: AtomicBool,
    /// The last fault, and when it was seen.
    fault: Option<Fault>,
    fault_time: i64,
    timestamped: bool,
}

/// A sample within the longest window before the newest. These are most of the store, hence 10
/// bytes and not 16.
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

/// Both lists are sorted by field. With `eager`, each new track keeps a window before anyone has
/// asked.
pub(crate) fn extend(
    tracks: Vec<Track>,
    readings: Vec<Reading>,
    now: i64,
    eager: bool,
) -> Vec<Track> {
    let (mut old, mut new) = (tracks.into_iter().peekable(), Vec::with_capacity(readings.len()));
    for Reading { field, value, timestamp, line } in readings {
        while old.next_if(|track| track.field < field).is_some() {}
        let mut track =
            old.next_if(|track| track.field == field).unwrap_or_else(|| Track::new(field, eager));
        track.line = line;
        track.push(value, timestamp, now);
        new.push(track);
    }
    new
}

impl Track {
    fn new(field: Field, eager: bool) -> Self {
        let is_usual = field.is_of_server()
            || [field::GPU_UTIL, field::GR_ENGINE_ACTIVE, field::AMD_ACTIVITY].contains(&field);
        let is_windowed = AtomicBool::new(eager || is_usual);
        Self {
            field,
            line: 0,
            newest: None,
            older: None,
            is_windowed,
            fault: None,
            fault_time: 0,
            timestamped: false,
        }
    }

    pub fn push(&mut self, value: Result<f64, Fault>, timestamp: Option<i64>, now: i64) {
        // A clock that runs ahead must not keep a sample young.
        let time = timestamp.map_or(now, |timestamp| timestamp.min(now));
        self.timestamped = timestamp.is_some();
        if let Err(fault) = value {
            (self.fault, self.fault_time) = (Some(fault), time);
        }
        // One page cannot tell a failed sensor from a moment's rest. The window can, so that zero
        // is kept.
        let Some(value) =
            value.map_or_else(|fault| (fault == Fault::StuckAtZero).then_some(0.0), Some)
        else {
            return;
        };
        if let Some(before) =
            self.newest.replace(Sample { value, time }).filter(|_| *self.is_windowed.get_mut())
        {
            let older = self.older.get_or_insert_default();
            let kept = time.saturating_sub(millis(LONGEST_WINDOW) - 1)..time;
            // Mostly the first has grown too old. The last ones go where a clock was set back.
            while older.pop_front_if(|first| first.time(before) < kept.start).is_some() {}
            while older.pop_back_if(|last| last.time(before) >= kept.end).is_some() {}
            older.extend(
                kept.contains(&before.time)
                    .then_some(Older { value: before.value, low_time: before.time as u16 }),
            );
        }
    }

    /// The mean over the trailing window, of samples taken since `started`. An empty window takes
    /// the newest.
    pub fn mean(&self, started: i64, window: Duration, now: i64) -> Result<Sample, Absence> {
        if !window.is_zero() {
            self.is_windowed.store(true, Relaxed);
        }
        let from = now - millis(window);
        let dropped =
            |fault: Fault| Absence::Dropped { field: self.field.name().to_owned(), fault };
        let fault = self.fault.map(|fault| (fault, self.fault_time));
        let newest = match (self.newest.filter(|newest| newest.time >= started), fault) {
            // Since the newest sample there have been only faults, so it does not stand for the
            // present.
            (newest, Some((fault, seen)))
                if newest.is_none_or(|newest| newest.time <= from && newest.time < seen) =>
            {
                return Err(dropped(fault));
            }
            _ if self.timestamped
                && self.newest.is_some_and(|last| now - last.time > millis(TIMESTAMP_LIMIT)) =>
            {
                return Err(Absence::OldSamples { limit: TIMESTAMP_LIMIT });
            }
            (newest, _) => newest.ok_or(Absence::NoSampleSinceStart)?,
        };
        let first = started.max(from + 1).min(newest.time);
        let inside = self
            .older
            .iter()
            .flat_map(|older| older.iter().rev())
            .take_while(|it| it.time(newest) >= first);
        let (sum, count) = inside
            .fold((newest.value, 1.0), |(sum, count), sample| (sum + sample.value, count + 1.0));
        match fault {
            Some((Fault::StuckAtZero, seen)) if sum == 0.0 && seen >= first => {
                Err(dropped(Fault::StuckAtZero))
            }
            _ => Ok(Sample { value: sum / count, time: newest.time }),
        }
    }
}
