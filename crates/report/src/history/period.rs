//! A stretch of time in whole minutes.

use std::ops::Range;

pub const MINUTE: i64 = 60_000;
pub const HOUR: i64 = 60 * MINUTE;
/// Who holds a device, and how busy it is, is looked up this often.
pub const TICKS_A_MINUTE: usize = 4;
const TICK: i64 = MINUTE / TICKS_A_MINUTE as i64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    pub start: i64,
    pub end: i64,
}

impl Period {
    pub fn before(now: i64, length: i64) -> Self {
        let end = now - now.rem_euclid(MINUTE);
        Self { start: end - length / MINUTE * MINUTE, end }
    }

    pub fn length(self) -> i64 {
        self.end - self.start
    }

    pub fn minutes(self) -> usize {
        (self.length() / MINUTE) as usize
    }

    pub fn ticks(self) -> usize {
        self.minutes() * TICKS_A_MINUTE
    }

    /// The position of the minute that begins then.
    pub fn minute_at(self, time: i64) -> usize {
        ((time - self.start) / MINUTE) as usize
    }

    pub fn start_of_minute(self, minute: usize) -> i64 {
        self.start + minute as i64 * MINUTE
    }

    /// The positions of its ticks that fall within these times.
    pub fn ticks_within(self, times: &Range<i64>) -> Range<usize> {
        let first_from =
            |time: i64| (time.clamp(self.start, self.end) - self.start + TICK - 1) / TICK;
        first_from(times.start) as usize..first_from(times.end) as usize
    }

    /// The position of each of its minutes that these times touch, with how much of it.
    pub fn overlaps(self, times: &Range<i64>) -> impl Iterator<Item = (usize, i64)> + use<> {
        let from = times.start.clamp(self.start, self.end);
        let to = times.end.clamp(self.start, self.end);
        let overlap = move |minute: usize| {
            let start = self.start_of_minute(minute);
            (minute, to.min(start + MINUTE) - from.max(start))
        };
        (self.minute_at(from)..=self.minute_at(to)).map(overlap).filter(|(_, millis)| *millis > 0)
    }
}
