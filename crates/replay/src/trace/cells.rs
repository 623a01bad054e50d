//! The numbers, durations and times in a trace's cells.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum Unit {
    #[strum(to_string = "seconds", serialize = "s", serialize = "sec", serialize = "secs")]
    Seconds,
    #[strum(to_string = "milliseconds", serialize = "ms", serialize = "millis")]
    Milliseconds,
    #[strum(to_string = "microseconds", serialize = "us", serialize = "µs", serialize = "micros")]
    Microseconds,
    #[strum(to_string = "nanoseconds", serialize = "ns", serialize = "nanos")]
    Nanoseconds,
}

impl Unit {
    pub fn seconds(self) -> f64 {
        match self {
            Self::Seconds => 1.0,
            Self::Milliseconds => 1e-3,
            Self::Microseconds => 1e-6,
            Self::Nanoseconds => 1e-9,
        }
    }

    /// For a date since 2001, the size tells its unit.
    pub fn of_epoch(number: f64) -> Option<Self> {
        let least = [1e18, 1e15, 1e12, 1e9];
        let units = [Self::Nanoseconds, Self::Microseconds, Self::Milliseconds, Self::Seconds];
        least.into_iter().zip(units).find(|(least, _)| number >= *least).map(|(_, unit)| unit)
    }
}

/// A comma is a decimal mark, unless a point or another comma follows it. Spaces set off thousands.
pub fn number(text: &str) -> Option<f64> {
    let with_comma = || {
        let (whole, _) = text.split_once('.').unwrap_or((text, ""));
        let is_grouped = has_thousands(whole) && (whole != text || text.matches(',').count() > 1);
        text.replace(',', if is_grouped { "" } else { "." }).parse()
    };
    let with_spaces = || {
        let spaces = [' ', '\u{a0}', '\u{202f}'];
        let (whole, _) = text.split_once(['.', ',']).unwrap_or((text, ""));
        has_thousands(&whole.replace(spaces, ",")).then(|| number(&text.replace(spaces, "")))?
    };
    let number = text.parse().or_else(|_| with_comma()).ok().or_else(with_spaces);
    number.filter(|number: &f64| number.is_finite())
}

/// Whether its commas could set off thousands, as in `23,750`.
pub fn has_thousands(text: &str) -> bool {
    let Some((first, rest)) = text.split_once(',') else { return false };
    let is_group = |group: &str| group.len() == 3 && group.bytes().all(|it| it.is_ascii_digit());
    (1..=3).contains(&first.len()) && !first.starts_with('0') && rest.split(',').all(is_group)
}

/// Whether the marks of a column's cells such as `1,006` could set off thousands.
#[derive(Default)]
pub struct Marks {
    first_doubtful: Option<String>,
    /// From 1 to 999, with no mark. Those are unlikely beside three decimals.
    small_numbers: usize,
    has_other_cells: bool,
    /// As `1,001,006` and `1,006.5` show.
    has_certain_thousands: bool,
}

impl Marks {
    pub fn add(&mut self, text: &str, points_may_group: bool) {
        if text == "0" || (self.has_other_cells && !text.contains(',')) {
            return;
        }
        let (whole, _) = text.split_once('.').unwrap_or((text, ""));
        let has_one_mark = text.matches([',', '.']).count() == 1;
        let is_grouped =
            has_thousands(whole) || (points_may_group && has_thousands(&text.replace('.', ",")));
        if text.len() <= 3 && text.bytes().all(|it| it.is_ascii_digit()) {
            self.small_numbers += 1;
        } else if is_grouped && has_one_mark {
            self.first_doubtful.get_or_insert_with(|| text.into());
        } else {
            self.has_other_cells = true;
            self.has_certain_thousands |= is_grouped;
        }
    }

    /// With a cell that shows it.
    pub fn ambiguous(&self) -> Option<&str> {
        let are_likely = self.small_numbers > 1 && !self.has_other_cells;
        self.first_doubtful.as_deref().filter(|_| are_likely || self.has_certain_thousands)
    }
}

/// Tokens are whole, so a mark before three digits sets off thousands.
pub fn count(text: &str) -> Option<f64> {
    let groups = || text.split([',', '.', ' ', '\u{a0}']);
    if groups().skip(1).all(|group| group.len() == 3) {
        number(&groups().collect::<String>())
    } else {
        number(text)
    }
}

/// In seconds, of such as `850ms`, `1.5 s` or `1m30s`.
pub fn with_unit(text: &str) -> Option<f64> {
    // "1,250 ms" could be either.
    let digits = text.trim_end_matches(|c: char| !c.is_ascii_digit());
    let duration = text.parse::<SignedDuration>().ok().filter(|_| !has_thousands(digits))?;
    Some(duration.as_secs_f64())
}

/// In seconds since the epoch. With no zone it is UTC.
pub fn date(text: &str) -> Option<f64> {
    let of_iso = |text: &str| {
        let civil = || text.parse::<DateTime>()?.to_zoned(TimeZone::UTC);
        text.parse().or_else(|_| civil().map(|it| it.timestamp())).ok()
    };
    let of_nginx = || Timestamp::strptime("%d/%b/%Y:%T %z", text).ok();
    // Such as `2026/03/04 12:00:00`, and Ollama's `2026/03/04 - 12:00:00`.
    let with_slashes = || of_iso(&text.replacen('/', "-", 2).replacen(" - ", " ", 1));
    let time = match text.bytes().position(|byte| byte == b'/') {
        Some(1 | 2) => of_nginx(),
        Some(4) => with_slashes(),
        _ => of_iso(text),
    }?;
    Some(time.as_duration().as_secs_f64())
}
