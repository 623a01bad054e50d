//! When a schedule is in force.
//!
//! Its times are found on the zone's calendar, and only then turned into moments. So no change of
//! the clocks can put an end before its start, or make a window skip its end.

use std::ops::Range;

use croner::parser::{CronParser, Seconds, Year};
use croner::{Cron, CronDateTime};
use gpuscale_api::autoscaler::Schedule;
use jiff::civil::{DateTime, datetime};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{Timestamp, ToSpan};

pub struct Timetable {
    start: Cron,
    end: Cron,
    zone: TimeZone,
}

impl Timetable {
    /// Or what is wrong with it.
    pub fn new(schedule: &Schedule) -> Result<Self, String> {
        let name = schedule.time_zone.as_deref().unwrap_or("UTC");
        let zone = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
            format!("timeZone {name:?} is not the name of a zone, such as Europe/Berlin")
        })?;
        let start = cron("start", &schedule.start)?;
        let end = cron("end", &schedule.end)?;
        if start == end {
            return Err("start and end are the same".into());
        }
        Ok(Self { start, end, zone })
    }

    /// The window that is in force, or else the next.
    pub fn window(&self, now: Timestamp) -> Option<Range<Timestamp>> {
        let clock = self.zone.to_datetime(now).with().subsec_nanosecond(0).build().ok()?;
        let begun = self.start.find_previous_occurrence(&clock, true).ok();
        let present = begun.and_then(|start| self.window_from(start));
        present
            .filter(|window| now < window.end)
            .or_else(|| self.window_from(self.start.find_next_occurrence(&clock, false).ok()?))
    }

    /// A time that comes twice counts first as a start, and last as an end.
    fn window_from(&self, start: DateTime) -> Option<Range<Timestamp>> {
        let end = self.end.find_next_occurrence(&start, false).ok()?;
        Some(self.moments(start)?.start..self.moments(end)?.end)
    }

    /// The first and the last at which the clocks show a time, or else the one at which they skip it.
    fn moments(&self, time: DateTime) -> Option<Range<Timestamp>> {
        let moments = self.zone.to_ambiguous_timestamp(time);
        let first = moments.earlier().ok()?;
        if let AmbiguousOffset::Gap { .. } = moments.offset() {
            let jump = self.zone.following(first).next()?.timestamp();
            return Some(jump..jump);
        }
        Some(first..moments.later().ok()?)
    }
}

/// As in a CronJob, where `5/10` means `5-59/10`, and `?` is `*` in any field.
fn cron(field: &str, text: &str) -> Result<Cron, String> {
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
    let cron = parser
        .sloppy_ranges(true)
        .build()
        .parse(&text.replace('?', "*").replace("@midnight", "@daily"));
    let cron = cron.map_err(|error| format!("{field} {text:?} is no cron expression: {error}"))?;
    // A search for its next time would go through thousands of years.
    let mut days = datetime(2000, 1, 1, 0, 0, 0, 0).series(1.day()).take(366);
    let is_meant = |day: DateTime| {
        let month = day.month() as u32;
        let is_its_day = cron.pattern.day_match(2000, month, day.day() as u32, day.civil_weekday());
        cron.pattern.month_match(month).unwrap_or(false) && is_its_day.unwrap_or(false)
    };
    if !days.any(is_meant) {
        return Err(format!("{field} {text:?} is on a day that no year has"));
    }
    Ok(cron)
}
