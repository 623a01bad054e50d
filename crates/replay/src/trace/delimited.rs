//! The rows of CSV.

use super::columns::Layout;
use super::error::TraceError;
use super::options::Options;
use super::rows::Rows;

/// Title rows may come before the header.
const PREAMBLE_LIMIT: usize = 50;
const COLUMN_LIMIT: usize = 10_000;

/// `None` if there is no header.
pub(super) fn read(text: &[u8], options: &Options) -> Result<Option<Rows>, TraceError> {
    let with_header = |delimiter: &u8| delimited(text, *delimiter, options).transpose();
    b",;\t|".iter().find_map(with_header).transpose()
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
