//! Reads a log of requests from CSV or JSON Lines.

use std::hash::{DefaultHasher, Hash, Hasher};

use gpuscale_core::parse::decode::{DecodeError, decode};
use gpuscale_core::text::excerpt;
use serde_json::{Map, Value};

use crate::engine::Size;

pub const SIZE_LIMIT: usize = 2 << 30;
const SPAN_LIMIT_DAYS: f64 = 92.0;
const TOKEN_LIMIT: f64 = 1e7;
const HOUR: u64 = 3_600_000;

/// Column names, in lower case and without punctuation. Each has the seconds of its unit; 0 leaves
/// that to the numbers.
const TIMES: &[(&str, f64)] = &[
    ("timestamp", 0.0),
    ("timestampms", 1e-3),
    ("timestamps", 1.0),
    ("time", 0.0),
    ("timems", 1e-3),
    ("ts", 0.0),
    ("arrivaltime", 0.0),
    ("starttime", 0.0),
];
const DURATIONS: &[(&str, f64)] = &[
    ("duration", 1.0),
    ("durations", 1.0),
    ("durationseconds", 1.0),
    ("durationms", 1e-3),
    ("servicetime", 1.0),
];
const INPUTS: &[(&str, f64)] =
    &[("contexttokens", 1.0), ("inputlength", 1.0), ("inputtokens", 1.0), ("prompttokens", 1.0)];
const OUTPUTS: &[(&str, f64)] = &[
    ("generatedtokens", 1.0),
    ("outputlength", 1.0),
    ("outputtokens", 1.0),
    ("completiontokens", 1.0),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// In milliseconds. The first request's is 0.
    pub time: u64,
    pub size: Size,
}

/// One row of a trace.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// In seconds.
    pub time: f64,
    pub size: Size,
}

impl Row {
    pub fn lasting(time: f64, seconds: f64) -> Self {
        Self { time, size: Size { milliseconds: millis(seconds).max(1) as u32, ..Size::default() } }
    }
}

/// By way of microseconds, so that the rounding errors of large timestamps make no difference.
fn millis(seconds: f64) -> u64 {
    (seconds * 1e5).round() as u64 / 100
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace {
    /// In order of time.
    pub requests: Vec<Request>,
}

/// What a request's size is read as.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sizes {
    /// With the seconds that one token takes, where a trace has no durations.
    Durations {
        input_token: f64,
        output_token: f64,
    },
    Tokens,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TraceError {
    #[error("{}", .0.describe("trace"))]
    Unreadable(DecodeError),
    #[error(
        "no header has a timestamp together with a duration or with token counts; \
         use columns such as timestamp,duration or timestamp,input_tokens,output_tokens"
    )]
    NoColumns,
    #[error(
        "no header has a timestamp together with token counts, which a batching engine needs; use \
         columns such as timestamp,input_tokens,output_tokens"
    )]
    NoTokens,
    #[error("line {line}: {cause}")]
    Line { line: u64, cause: String },
    #[error("the trace has no requests")]
    NoRequests,
    #[error(
        "the trace spans {0:.0} s, and its first 5 minutes are not scored; check the unit of its timestamps"
    )]
    TooShort(f64),
    #[error(
        "the trace spans {0:.0} days, and the limit is 92; check the unit of its timestamps, and for a stray one"
    )]
    TooLong(f64),
}

impl Trace {
    pub fn read(bytes: &[u8], sizes: Sizes) -> Result<Self, TraceError> {
        let text = decode(bytes, SIZE_LIMIT).map_err(TraceError::Unreadable)?;
        let is_json = text.trim_ascii_start().starts_with(b"{");
        Self::new(if is_json { json_lines(&text, sizes)? } else { csv(&text, sizes)? })
    }

    pub fn new(rows: Vec<Row>) -> Result<Self, TraceError> {
        let times = || rows.iter().map(|row| row.time);
        let (first, last) =
            times().reduce(f64::min).zip(times().reduce(f64::max)).ok_or(TraceError::NoRequests)?;
        if last - first <= 300.0 {
            return Err(TraceError::TooShort(last - first));
        } else if last - first > SPAN_LIMIT_DAYS * 86_400.0 {
            return Err(TraceError::TooLong((last - first) / 86_400.0));
        }
        let request = |Row { time, size }| Request { time: millis(time - first), size };
        let mut requests: Vec<Request> = rows.into_iter().map(request).collect();
        requests.sort_by_key(|request| request.time);
        // Requests of one moment get an order that depends neither on the file's nor on their
        // length.
        for same in requests.chunk_by_mut(|a, b| a.time == b.time) {
            same.sort_by_key(|Request { time, size }| {
                let mut hasher = DefaultHasher::new();
                (time, size).hash(&mut hasher);
                hasher.finish()
            });
        }
        Ok(Self { requests })
    }

    /// The end of the last request's second.
    pub fn end(&self) -> u64 {
        self.requests.last().map_or(0, |last| (last.time / 1000 + 1) * 1000)
    }

    /// What comes before this is not scored.
    pub fn warm_up(&self) -> u64 {
        if self.end() < 6 * HOUR { HOUR / 12 } else { HOUR / 2 }
    }
}

/// Positions of columns, each with its unit.
struct Layout {
    time: (usize, f64),
    size: SizeColumns,
}

enum SizeColumns {
    Duration(usize, f64),
    Tokens { input: usize, output: usize, sizes: Sizes },
}

impl Sizes {
    fn lack_of_columns(self) -> TraceError {
        if self == Self::Tokens { TraceError::NoTokens } else { TraceError::NoColumns }
    }
}

impl Layout {
    fn of(names: impl Iterator<Item = impl AsRef<str>>, sizes: Sizes) -> Option<Self> {
        let plain = |name: &str| {
            name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase()
        };
        let names: Vec<String> = names.map(|name| plain(name.as_ref())).collect();
        let find = |known: &[(&str, f64)]| {
            known
                .iter()
                .find_map(|(name, unit)| Some((names.iter().position(|it| it == name)?, *unit)))
        };
        let mut time = find(TIMES)?;
        if let Some((at, unit)) = find(DURATIONS).filter(|_| sizes != Sizes::Tokens) {
            return Some(Self { time, size: SizeColumns::Duration(at, unit) });
        }
        let (input, output) = (find(INPUTS)?.0, find(OUTPUTS)?.0);
        // Mooncake's own files count milliseconds under a plain name.
        if time.1 == 0.0 && names[input] == "inputlength" {
            time.1 = -1e-3;
        }
        Some(Self { time, size: SizeColumns::Tokens { input, output, sizes } })
    }

    fn row<T: AsRef<str>>(&self, cell: impl Fn(usize) -> Option<T>) -> Result<Row, String> {
        let fault = |what: &str, text: &str| format!("\"{}\" is not {what}", excerpt(text));
        let cell = |at: usize| cell(at).ok_or("it has too few fields");
        let text = cell(self.time.0)?;
        let time =
            seconds(text.as_ref(), self.time.1).ok_or_else(|| fault("a time", text.as_ref()))?;
        let part = |at: usize, read: fn(&str) -> Option<f64>, unit: f64| {
            let text = cell(at)?;
            let part = read(text.as_ref()).map(|it| it * unit);
            part.filter(|it| (0.0..=86_400.0).contains(it)).ok_or_else(|| {
                fault("a duration or token count, from 0 to a day's worth", text.as_ref())
            })
        };
        let tokens = |at: usize| {
            let text = cell(at)?;
            let tokens = count(text.as_ref()).filter(|it| (0.0..=TOKEN_LIMIT).contains(it));
            let tokens = tokens.map(|it| it.round() as u32);
            tokens.ok_or_else(|| fault("a token count, from 0 to 10 million", text.as_ref()))
        };
        Ok(match self.size {
            SizeColumns::Duration(at, unit) => Row::lasting(time, part(at, number, unit)?),
            SizeColumns::Tokens { input, output, sizes } => match sizes {
                Sizes::Durations { input_token, output_token } => {
                    let seconds =
                        part(input, count, input_token)? + part(output, count, output_token)?;
                    Row::lasting(time, seconds)
                }
                Sizes::Tokens => {
                    Row { time, size: Size::of_tokens(tokens(input)?, tokens(output)?) }
                }
            },
        })
    }
}

fn number(text: &str) -> Option<f64> {
    let parsed = text.parse().or_else(|_| text.replace(',', ".").parse());
    parsed.ok().filter(|number: &f64| number.is_finite())
}

/// Tokens are whole, so a mark before three digits sets off thousands.
fn count(text: &str) -> Option<f64> {
    let groups = || text.split([',', '.', ' ', '\u{a0}']);
    if groups().skip(1).all(|group| group.len() == 3) {
        number(&groups().collect::<String>())
    } else {
        number(text)
    }
}

/// A positive `unit` is certain. A negative one holds for numbers that are too small to be dates.
fn seconds(text: &str, unit: f64) -> Option<f64> {
    let Some(number) = number(text) else {
        let civil = || {
            text.parse::<jiff::civil::DateTime>()?
                .to_zoned(jiff::tz::TimeZone::UTC)
                .map(|it| it.timestamp())
        };
        return Some(text.parse().or_else(|_| civil()).ok()?.as_duration().as_secs_f64());
    };
    // For a date since 2001, the size tells seconds from milliseconds, microseconds and
    // nanoseconds.
    let of_date = [(1e18, 1e-9), (1e15, 1e-6), (1e12, 1e-3), (1e9, 1.0)]
        .into_iter()
        .find(|(least, _)| number >= *least);
    let guessed = of_date.map_or(if unit < 0.0 { -unit } else { 1.0 }, |(_, unit)| unit);
    Some(number * if unit > 0.0 { unit } else { guessed })
}

fn csv(text: &[u8], sizes: Sizes) -> Result<Vec<Row>, TraceError> {
    for delimiter in *b",;\t|" {
        let mut builder = csv::ReaderBuilder::new();
        let mut reader =
            builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text);
        let (mut record, mut layout, mut rows, mut preamble) =
            (csv::ByteRecord::new(), None, Vec::new(), 0);
        // Title rows may come before the header.
        while (layout.is_some() || preamble < 50)
            && reader.read_byte_record(&mut record).unwrap_or(false)
        {
            let cell =
                |at: usize| record.get(at).map(|bytes| String::from_utf8_lossy(bytes.trim_ascii()));
            let header = || Layout::of((0..record.len()).filter_map(cell), sizes);
            match &layout {
                None => (layout, preamble) = (header(), preamble + 1),
                Some(_)
                    if record.iter().all(|it| it.trim_ascii().is_empty())
                        || record[0].starts_with(b"# ") => {}
                Some(current) => match current.row(cell) {
                    Ok(row) => rows.push(row),
                    // Files that were joined repeat their header.
                    Err(cause) => {
                        layout =
                            Some(header().ok_or_else(|| TraceError::Line {
                                line: line(text, &record),
                                cause,
                            })?)
                    }
                },
            }
        }
        if layout.is_some() {
            return Ok(rows);
        }
    }
    Err(sizes.lack_of_columns())
}

/// The reader's own position is before the line ends that it has skipped.
fn line(text: &[u8], record: &csv::ByteRecord) -> u64 {
    let rest = text.get(record.position().map_or(0, |it| it.byte() as usize)..).unwrap_or_default();
    text[..text.len() - rest.trim_ascii_start().len()].iter().filter(|byte| **byte == b'\n').count()
        as u64
        + 1
}

fn json_lines(text: &[u8], sizes: Sizes) -> Result<Vec<Row>, TraceError> {
    let (mut rows, mut known) = (Vec::new(), None::<(Vec<String>, Layout)>);
    for (bytes, line) in text
        .split(|byte| *byte == b'\n')
        .zip(1..)
        .filter(|(bytes, _)| !bytes.trim_ascii().is_empty())
    {
        let fault = |cause: String| TraceError::Line { line, cause };
        let object: Map<String, Value> = serde_json::from_slice(bytes).map_err(|error| {
            fault(format!("it is not one JSON object (column {})", error.column()))
        })?;
        let (_, layout) = match known.take().filter(|(keys, _)| keys.iter().eq(object.keys())) {
            Some(same) => known.insert(same),
            None => {
                let layout = Layout::of(object.keys(), sizes)
                    .ok_or_else(|| fault(sizes.lack_of_columns().to_string()))?;
                known.insert((object.keys().cloned().collect(), layout))
            }
        };
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        rows.push(layout.row(|at| object.values().nth(at).map(text)).map_err(fault)?);
    }
    Ok(rows)
}
