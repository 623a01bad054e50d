//! Rewrites the old HPAs in a stream of YAML or JSON documents, and leaves every other byte as it
//! is.

mod hpa;

use gpuscale_core::parse::decode::{DecodeError, decode};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;
use serde_saphyr::budget::BudgetBreach;

use crate::cluster::printable;

pub const SIZE_LIMIT: usize = 64 << 20;
const DOCUMENT_LIMIT: usize = 100_000;
/// Of one document: its keys, values, lists and maps. An HPA has about 50.
const NODE_LIMIT: usize = 2_000_000;
const BOM: &str = "\u{feff}";

#[derive(Debug, Default, PartialEq)]
pub struct Migration {
    pub text: String,
    pub has_changed: bool,
    /// What was changed, or needs attention.
    pub notes: Vec<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum MigrateError {
    #[error("{}", .0.describe("input"))]
    Unreadable(DecodeError),
    #[error("line {line}, column {column}: {cause}")]
    Syntax { line: u64, column: u64, cause: String },
    #[error("line {line}: {cause}")]
    Document { line: u64, cause: String },
    #[error("it has more than the limit of 100,000 documents")]
    TooManyDocuments,
}

/// The output is UTF-8, whatever the input was.
pub fn migrate(input: &[u8]) -> Result<Migration, MigrateError> {
    let bytes = decode(input, SIZE_LIMIT).map_err(MigrateError::Unreadable)?;
    let text = std::str::from_utf8(&bytes).map_err(|error| {
        let line =
            bytes[..error.valid_up_to()].iter().filter(|byte| **byte == b'\n').count() as u64 + 1;
        MigrateError::Document { line, cause: "it is not UTF-8".into() }
    })?;
    let mut migration = Migration::default();
    migration.text += if input.starts_with(BOM.as_bytes()) { BOM } else { "" };
    let mut line = 1;
    let documents = json_documents(text).unwrap_or_else(|| yaml_documents(text));
    // One of them is what comes before the first marker, or after the last object.
    if documents.len() > DOCUMENT_LIMIT + 1 {
        return Err(MigrateError::TooManyDocuments);
    }
    for document in documents {
        let rewritten = rewrite(document, line, &mut migration.notes)
            .map_err(|error| as_template(document, line).unwrap_or(error))?;
        migration.has_changed |= rewritten.is_some();
        migration.text += rewritten.as_deref().unwrap_or(document);
        line += document.matches('\n').count() as u64;
    }
    Ok(migration)
}

/// For a document that cannot be read. `line` is its first.
fn as_template(document: &str, line: u64) -> Option<MigrateError> {
    let marks = ["{{-", "{{ .", "{{.", "{{ if ", "{{ include ", "{{ template ", "{{ range "];
    let offset = document.lines().position(|it| marks.iter().any(|mark| it.contains(mark)))?;
    let cause = "it is a Helm template; render it first, with helm template".into();
    Some(MigrateError::Document { line: line + offset as u64, cause })
}

/// kubectl takes JSON objects that simply follow each other.
fn json_documents(text: &str) -> Option<Vec<&str>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let (mut documents, mut start) = (Vec::new(), 0);
    while documents.len() <= DOCUMENT_LIMIT
        && let Some(value) = stream.next()
    {
        value.ok().filter(|value| value.get().starts_with('{'))?;
        documents.push(&text[start..stream.byte_offset()]);
        start = stream.byte_offset();
    }
    documents.push(&text[start..]);
    Some(documents)
}

fn is_marker(line: &str, marker: &str) -> bool {
    line.strip_prefix(marker)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(char::is_whitespace))
}

/// YAML forbids its markers at the start of a line inside a document, so no parser is needed to
/// find them.
fn yaml_documents(text: &str) -> Vec<&str> {
    let (mut documents, mut start, mut at, mut in_directives) = (Vec::new(), 0, 0, false);
    for line in text.split_inclusive('\n') {
        let is_directive = line.starts_with("%YAML ") || line.starts_with("%TAG ");
        if (is_marker(line, "---") || is_directive) && !in_directives {
            documents.push(&text[std::mem::replace(&mut start, at)..at]);
        }
        in_directives = is_directive;
        at += line.len();
    }
    documents.push(&text[start..]);
    documents
}

#[derive(Deserialize)]
struct Head {
    kind: String,
}

/// `None` leaves the document as it is. `line` is its first.
fn rewrite(
    document: &str,
    line: u64,
    notes: &mut Vec<String>,
) -> Result<Option<String>, MigrateError> {
    let syntax = |error| syntax_error(&error, line);
    let failed = |cause: String| MigrateError::Document { line, cause };
    serde_saphyr::from_multiple_with_options::<IgnoredAny>(document, limits()).map_err(syntax)?;
    if !may_hold_hpa(document) {
        return Ok(None);
    }
    let json = serde_json::from_str::<Value>(document.trim_start().trim_start_matches("---")).ok();
    let is_json = json.is_some();
    let mut object = json.map_or_else(
        || serde_saphyr::from_str_with_options(document, limits()).map_err(syntax),
        Ok,
    )?;
    if !hpa::migrate(&mut object, notes).map_err(failed)? {
        return Ok(None);
    }
    let (preamble, rest) = split_preamble(document);
    let mut body = String::from(if is_marker(rest, "---") { "---\n" } else { "" });
    if is_json {
        body += &format!("{object:#}{}", if rest.ends_with('\n') { "\n" } else { "" });
    } else {
        body += &serde_saphyr::to_string(&object).map_err(|error| failed(error.to_string()))?;
        let dropped =
            |comment| format!("line {line} on: dropped the comment {}", printable(comment));
        notes.extend(rest.lines().filter_map(comment).map(dropped));
    }
    if document.contains("\r\n") {
        body = body.replace('\n', "\r\n");
    }
    Ok(Some(format!("{preamble}{body}")))
}

fn limits() -> serde_saphyr::Options {
    serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_nodes: NODE_LIMIT, max_events: 3 * NODE_LIMIT },
    }
}

fn may_hold_hpa(document: &str) -> bool {
    let head = serde_saphyr::from_str_with_options::<Head>(document, limits());
    let kind = head.map(|head| head.kind.to_lowercase()).unwrap_or_default();
    kind == "list" || kind.starts_with("horizontalpodautoscaler")
}

/// The marker and the comments before the object, and the rest.
fn split_preamble(document: &str) -> (&str, &str) {
    let is_preamble = |line: &&str| {
        let code = line.split('#').next().unwrap_or_default();
        matches!(code.trim(), "" | "---") || code.starts_with('%')
    };
    document.split_at(document.split_inclusive('\n').take_while(is_preamble).map(str::len).sum())
}

fn comment(line: &str) -> Option<&str> {
    let start = line.find(" #").or(line.starts_with('#').then_some(0))?;
    Some(line[start..].trim())
}

/// `line` is the document's first.
fn syntax_error(error: &serde_saphyr::Error, line: u64) -> MigrateError {
    let message = error.without_snippet().to_string();
    let mut cause = printable(message.split(" at line ").next().unwrap_or_default());
    if let serde_saphyr::Error::Budget { breach: BudgetBreach::Nodes { .. }, .. } =
        error.without_snippet()
    {
        cause =
            "the document has more than the limit of 2 million keys and values; split it".into();
    // The parser and the scanner beneath it have limits of their own, with no type in common.
    } else if ["budget", "limit", "recursion"]
        .iter()
        .any(|word| cause.to_lowercase().contains(word))
    {
        cause = format!("it is nested too deeply, or its aliases expand too far ({cause})");
    }
    match error.location() {
        Some(at) => {
            MigrateError::Syntax { line: line + at.line().max(1) - 1, column: at.column(), cause }
        }
        None => MigrateError::Document { line, cause },
    }
}
