//! The Prometheus text format and OpenMetrics, one line at a time and without copying.

use std::borrow::Cow;

pub const LINE_LIMIT: usize = 64 << 10;
pub const LABEL_LIMIT: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LineError {
    #[error("it is longer than 64 KiB")]
    TooLong,
    #[error("it has more than 128 labels")]
    TooManyLabels,
    #[error("it is not UTF-8")]
    Encoding,
    #[error("it does not start with a metric name")]
    Name,
    #[error("its labels are not of the form {{name=\"value\",...}}")]
    Labels,
    #[error("its value is missing or not a number")]
    Value,
    #[error("what follows its value is not a timestamp")]
    Timestamp,
}

/// One sample line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Series<'a> {
    pub name: &'a str,
    /// What follows the opening brace, through the closing one. Equal text means equal labels.
    pub label_text: &'a str,
    pub value: f64,
    /// Milliseconds since the epoch.
    pub timestamp: Option<i64>,
}

impl<'a> Series<'a> {
    pub fn labels(&self) -> impl Iterator<Item = (&'a str, Cow<'a, str>)> {
        let mut rest = self.label_text;
        std::iter::from_fn(move || next_entry(&mut rest).ok().flatten())
            .filter_map(|(name, value)| Some((name, unescape(value?))))
    }
}

/// Every line that is neither blank nor a comment, with its number.
pub fn parse(text: &[u8]) -> impl Iterator<Item = (usize, Result<Series<'_>, LineError>)> {
    parse_where(text, |_| true)
}

/// The same without most lines of other metrics, which are then not checked either.
pub fn parse_only(
    text: &[u8],
    is_wanted: impl Fn(&[u8]) -> bool,
) -> impl Iterator<Item = (usize, Result<Series<'_>, LineError>)> {
    let mut family: (&[u8], bool) = (b"", true);
    parse_where(text, move |line| {
        if line.get(family.0.len()) == Some(&b'{') && line.starts_with(family.0) {
            return family.1;
        }
        let name =
            line[..memchr::memchr3(b'{', b' ', b'\t', line).unwrap_or(line.len())].trim_ascii_end();
        if family.0 != name {
            // An empty name stands inside the braces.
            family = (name, name.is_empty() || is_wanted(name));
        }
        family.1
    })
}

fn parse_where<'a>(
    text: &'a [u8],
    mut keep: impl FnMut(&'a [u8]) -> bool,
) -> impl Iterator<Item = (usize, Result<Series<'a>, LineError>)> {
    let openmetrics = text.trim_ascii_end().ends_with(b"# EOF");
    let mut start = 0;
    memchr::memchr_iter(b'\n', text).chain([text.len()]).zip(1..).filter_map(
        move |(end, number)| {
            let line = text[start..end].trim_ascii();
            start = end + 1;
            (*line.first()? != b'#' && keep(line)).then(|| (number, series(line, openmetrics)))
        },
    )
}

fn series(line: &[u8], openmetrics: bool) -> Result<Series<'_>, LineError> {
    if line.len() > LINE_LIMIT {
        return Err(LineError::TooLong);
    }
    let mut rest = std::str::from_utf8(line).map_err(|_| LineError::Encoding)?;
    let mut name = word(&mut rest);
    let mut label_text = "";
    if let Some(inside) = rest.trim_ascii_start().strip_prefix('{') {
        rest = inside;
        let mut count = 0;
        while let Some(entry) = next_entry(&mut rest)? {
            match entry {
                (_, Some(_)) if count == LABEL_LIMIT => return Err(LineError::TooManyLabels),
                (_, Some(_)) => count += 1,
                // Prometheus 3 may quote the metric's name inside the braces.
                (quoted, None) if name.is_empty() => name = quoted,
                (_, None) => return Err(LineError::Labels),
            }
        }
        label_text = &inside[..inside.len() - rest.len()];
    } else if !rest.is_empty() && !rest.starts_with([' ', '\t']) {
        return Err(LineError::Name);
    }
    if name.is_empty() {
        return Err(LineError::Name);
    }
    // An OpenMetrics exemplar follows a "#".
    let mut words = rest.split_ascii_whitespace().take_while(|word| !word.starts_with('#'));
    let value = words.next().and_then(|word| word.parse().ok()).ok_or(LineError::Value)?;
    let timestamp = words
        .next()
        .map(|word| millis(word, openmetrics).ok_or(LineError::Timestamp))
        .transpose()?;
    match words.next() {
        None => Ok(Series { name, label_text, value, timestamp }),
        Some(_) => Err(LineError::Timestamp),
    }
}

/// OpenMetrics counts seconds and the older format milliseconds. For a date since 2001 the size
/// tells which.
fn millis(word: &str, openmetrics: bool) -> Option<i64> {
    let number = word.parse::<f64>().ok().filter(|number| number.abs() < 1e15)?;
    let seconds = number < 1e11 && (openmetrics || number >= 1e9);
    Some(if seconds { number * 1000.0 } else { number }.round() as i64)
}

/// Takes the next `name="value"`, or a lone quoted name. `None` is the closing brace.
fn next_entry<'a>(rest: &mut &'a str) -> Result<Option<(&'a str, Option<&'a str>)>, LineError> {
    if take(rest, '}') {
        return Ok(None);
    }
    let is_quoted = rest.starts_with('"');
    let name = if is_quoted { quoted(rest)? } else { word(rest) };
    let value = if take(rest, '=') { Some(quoted(rest)?) } else { None };
    let well_formed = !name.is_empty()
        && (is_quoted || value.is_some())
        && (take(rest, ',') || rest.starts_with('}'));
    if well_formed { Ok(Some((name, value))) } else { Err(LineError::Labels) }
}

/// Skips white space, then `mark` if it is next.
fn take(rest: &mut &str, mark: char) -> bool {
    *rest = rest.trim_ascii_start();
    rest.strip_prefix(mark).map(|after| *rest = after).is_some()
}

fn word<'a>(rest: &mut &'a str) -> &'a str {
    let in_word = |(at, byte): (usize, u8)| {
        byte.is_ascii_alphabetic()
            || byte == b'_'
            || byte == b':'
            || (at > 0 && byte.is_ascii_digit())
    };
    let (word, after) =
        rest.split_at(rest.bytes().enumerate().take_while(|&next| in_word(next)).count());
    *rest = after;
    word
}

fn quoted<'a>(rest: &mut &'a str) -> Result<&'a str, LineError> {
    if !take(rest, '"') {
        return Err(LineError::Labels);
    }
    let (bytes, mut at) = (rest.as_bytes(), 0);
    while let Some(offset) = bytes.get(at..).and_then(|tail| memchr::memchr2(b'"', b'\\', tail)) {
        at += offset;
        if bytes[at] == b'"' {
            let inside = &rest[..at];
            *rest = &rest[at + 1..];
            return Ok(inside);
        }
        at += 2;
    }
    Err(LineError::Labels)
}

/// A label's value as it stands between the quotes.
pub fn escape(plain: &str) -> Cow<'_, str> {
    if !plain.bytes().any(|byte| matches!(byte, b'\\' | b'"' | b'\n')) {
        return Cow::Borrowed(plain);
    }
    plain.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").into()
}

fn unescape(raw: &str) -> Cow<'_, str> {
    if !raw.contains('\\') {
        return Cow::Borrowed(raw);
    }
    let mut plain = String::with_capacity(raw.len());
    let mut chars = raw.chars();
    while let Some(c) = chars.next() {
        match (c == '\\').then(|| chars.next()).flatten() {
            None => plain.push(c),
            Some('n') => plain.push('\n'),
            Some(escaped @ ('"' | '\\')) => plain.push(escaped),
            Some(other) => plain.extend(['\\', other]),
        }
    }
    Cow::Owned(plain)
}
