//! The rows of CSV, of JSON Lines and of one JSON array.

use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::access_log::AccessLog;
use super::columns::{Layout, Options};
use super::error::TraceError;
use super::rows::{RowError, Rows};

/// A row may hold a prompt.
const ROW_LIMIT: usize = 16 << 20;
const TOO_LONG: &str = "it is longer than the limit of 16 MiB";
/// Title rows may come before the header.
const PREAMBLE_LIMIT: usize = 50;
const COLUMN_LIMIT: usize = 10_000;

pub(super) fn read(text: &[u8], options: &Options) -> Result<Rows, TraceError> {
    let start = text.trim_ascii_start();
    if start.strip_prefix(b"[").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"{")) {
        return json_array(text, options);
    }
    if let Some(position) = lines(text).position(|line| line.len() > ROW_LIMIT) {
        return Err(TraceError::Line { line: position as u64 + 1, cause: TOO_LONG.into() });
    }
    if start.starts_with(b"{") { json_lines(text, options) } else { csv(text, options) }
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| *byte == b'\n' || *byte == b'\r')
}

impl RowError {
    fn placed(self, place: impl FnOnce(String) -> TraceError) -> TraceError {
        match self {
            Self::Bad(cause) => place(cause),
            Self::NoMemory => TraceError::NoMemory,
        }
    }
}

fn csv(text: &[u8], options: &Options) -> Result<Rows, TraceError> {
    let with_header = |delimiter: u8| delimited(text, delimiter, options).transpose();
    b",;\t|".iter().copied().find_map(with_header).unwrap_or_else(|| Err(options.lack_of_columns()))
}

/// `None` if there is no header with this delimiter.
fn delimited(text: &[u8], delimiter: u8, options: &Options) -> Result<Option<Rows>, TraceError> {
    let mut builder = csv::ReaderBuilder::new();
    let mut reader =
        builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text);
    let mut record = csv::ByteRecord::new();
    let mut layout = None;
    let mut rows = Rows::new(Some(delimiter));
    let mut preamble = 0;
    while (layout.is_some() || preamble < PREAMBLE_LIMIT)
        && reader.read_byte_record(&mut record).unwrap_or(false)
    {
        let cell =
            |at: usize| record.get(at).map(|bytes| String::from_utf8_lossy(bytes.trim_ascii()));
        let header = || Layout::of((0..record.len().min(COLUMN_LIMIT)).filter_map(cell), options);
        let Some(current) = &layout else {
            layout = header();
            preamble += 1;
            continue;
        };
        if record.iter().all(|it| it.trim_ascii().is_empty()) || record[0].starts_with(b"# ") {
            continue;
        }
        if let Err(error) = rows.add(current, options, cell) {
            // Files that were joined repeat their header.
            let at_line = |cause| TraceError::Line { line: line(text, &record), cause };
            layout = Some(header().ok_or_else(|| error.placed(at_line))?);
        }
    }
    Ok(layout.map(|_| rows))
}

/// The reader's own position is before the line ends that it has skipped.
fn line(text: &[u8], record: &csv::ByteRecord) -> u64 {
    let rest = text.get(record.position().map_or(0, |it| it.byte() as usize)..).unwrap_or_default();
    text[..text.len() - rest.trim_ascii_start().len()].iter().filter(|byte| **byte == b'\n').count()
        as u64
        + 1
}

fn json_lines(text: &[u8], options: &Options) -> Result<Rows, TraceError> {
    let mut objects = Objects::new(options);
    let numbered = text.split(|byte| *byte == b'\n').zip(1..);
    for (bytes, line) in numbered.filter(|(bytes, _)| !bytes.trim_ascii().is_empty()) {
        objects.add(bytes).map_err(|it| it.placed(|cause| TraceError::Line { line, cause }))?;
    }
    Ok(objects.rows)
}

fn json_array(text: &[u8], options: &Options) -> Result<Rows, TraceError> {
    let items: Vec<&RawValue> = serde_json::from_slice(text).map_err(|error| TraceError::Line {
        line: error.line() as u64,
        cause: format!("it is not one JSON array (column {})", error.column()),
    })?;
    let mut objects = Objects::new(options);
    for (object, item) in items.into_iter().zip(1..) {
        let outcome = objects.add(object.get().as_bytes());
        outcome.map_err(|it| it.placed(|cause| TraceError::Item { item, cause }))?;
    }
    Ok(objects.rows)
}

/// Each object is a row with a header of its own, which is usually the last one's.
struct Objects<'a> {
    options: &'a Options,
    rows: Rows,
    last: Option<(Vec<String>, Layout)>,
    access_log: AccessLog,
}

impl<'a> Objects<'a> {
    fn new(options: &'a Options) -> Self {
        Self { options, rows: Rows::new(None), last: None, access_log: AccessLog::default() }
    }

    fn add(&mut self, bytes: &[u8]) -> Result<(), RowError> {
        if bytes.len() > ROW_LIMIT {
            return Err(RowError::Bad(TOO_LONG.into()));
        }
        let mut object: Map<String, Value> = serde_json::from_slice(bytes)
            .map_err(|error| format!("it is not one JSON object (column {})", error.column()))?;
        if AccessLog::is_message(&object) {
            return Ok(());
        }
        self.access_log.take_off_time_held(&mut object);
        let (_, layout) = match self.last.take().filter(|(keys, _)| keys.iter().eq(object.keys())) {
            Some(same) => self.last.insert(same),
            None => {
                let layout = Layout::of(object.keys(), self.options).ok_or_else(|| {
                    match self.rows.is_empty() {
                        true => self.options.lack_of_columns().to_string(),
                        false => {
                            "it lacks the keys of the requests before it; filter it out".into()
                        }
                    }
                })?;
                self.last.insert((object.keys().cloned().collect(), layout))
            }
        };
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        self.rows.add(layout, self.options, |at| object.values().nth(at).map(text))
    }
}
