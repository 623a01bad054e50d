//! The rows of JSON: an object for each, or a list for each column.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::access_log::AccessLog;
use super::columns::Layout;
use super::error::TraceError;
use super::options::Options;
use super::rows::{ROW_LIMIT, RowError, Rows, TOO_LONG};

/// Keys of every result of `vllm bench serve`.
const OF_BENCHMARKS: [&str; 2] = ["num_prompts", "total_input_tokens"];

/// An object's keys, with values that are read only when asked for. A row may hold a prompt.
pub(super) struct Object<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries;
        impl<'de> Visitor<'de> for Entries {
            type Value = Object<'de>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("an object")
            }

            fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Object<'de>, M::Error> {
                let mut entries = Vec::with_capacity(16);
                while let Some((Text(key), value)) = map.next_entry()? {
                    entries.push((key, value));
                }
                Ok(Object(entries))
            }
        }
        deserializer.deserialize_map(Entries)
    }
}

/// A string without its quotes, and anything else as it is written.
fn text_of(value: &RawValue) -> Cow<'_, str> {
    let string = value.get().starts_with('"').then(|| serde_json::from_str(value.get()).ok());
    string.flatten().map_or(value.get().into(), |Text(text)| text)
}

impl<'a> Object<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, RowError> {
        if bytes.len() > ROW_LIMIT {
            return Err(RowError::Bad(TOO_LONG.into()));
        }
        let mut object: Self = serde_json::from_slice(bytes)
            .map_err(|error| format!("it is not one JSON object (column {})", error.column()))?;
        // Caddy keeps these in objects of their own.
        if let Some(request) = object.inner("request") {
            let agent = request.inner("headers").and_then(|it| it.value("User-Agent"));
            let [method, uri] = ["method", "uri"].map(|key| request.value(key));
            let lifted = [("method", method), ("uri", uri), ("user_agent", agent)];
            object.0.extend(lifted.into_iter().filter_map(|(key, it)| Some((key.into(), it?))));
        }
        Ok(object)
    }

    fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(key, _)| key.as_ref())
    }

    fn value(&self, key: &str) -> Option<&'a RawValue> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| *value)
    }

    pub fn text(&self, key: &str) -> Option<Cow<'a, str>> {
        self.value(key).filter(|it| it.get() != "null").map(text_of)
    }

    fn inner(&self, key: &str) -> Option<Self> {
        serde_json::from_str(self.value(key).filter(|it| it.get().starts_with('{'))?.get()).ok()
    }

    /// As a program's logger writes it.
    fn has_keys_of_message(&self) -> bool {
        let has_any = |keys: &[&str]| keys.iter().any(|key| self.value(key).is_some());
        has_any(&["level", "severity"]) && has_any(&["msg", "message"])
    }

    /// The gateway's messages and Caddy's may have a time and a duration too.
    fn is_known_message(&self) -> bool {
        let of_gateway = || self.text("target").is_some_and(|it| it.starts_with("gpuscale"));
        let of_caddy = || {
            let logger = self.text("logger");
            logger.is_some_and(|it| it.starts_with("http.") && !it.starts_with("http.log.access"))
        };
        self.value("level").is_some() && (of_gateway() || of_caddy())
    }
}

/// Each object is a row with a header of its own, which is usually the last one's.
pub(super) struct Objects<'a> {
    options: &'a Options,
    last_request: Option<(Vec<String>, Layout)>,
    access_log: AccessLog,
}

impl<'a> Objects<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { options, last_request: None, access_log: AccessLog::default() }
    }

    pub fn add_if_request(&mut self, object: &Object, rows: &mut Rows) -> Result<bool, RowError> {
        if object.is_known_message() {
            return Ok(false);
        }
        let (_, layout) = match &mut self.last_request {
            Some(last) if object.keys().eq(last.0.iter().map(String::as_str)) => &*last,
            last => {
                let Some(layout) = Layout::of(object.keys(), self.options) else {
                    return Ok(false);
                };
                last.insert((object.keys().map(String::from).collect(), layout))
            }
        };
        let at_pod = self.access_log.seconds_at_pod(|key| object.text(key));
        let cell = |at: usize| match (object.0.get(at)?, at_pod) {
            ((key, _), Some(seconds)) if key == AccessLog::DURATION => {
                Some(seconds.to_string().into())
            }
            ((_, value), _) => Some(text_of(value)),
        };
        rows.add(layout, self.options, cell).map(|()| true)
    }

    /// Whether it has over half of the last one's keys.
    pub fn is_like_a_request(&self, text: &[u8]) -> bool {
        let is_in_text =
            |key: &&String| memchr::memmem::find(text, format!("\"{key}\"").as_bytes()).is_some();
        let keys = self.last_request.as_ref().map(|(keys, _)| keys);
        keys.is_some_and(|keys| keys.iter().filter(is_in_text).count() * 2 > keys.len())
    }

    /// Of an object that is no request, with its text.
    pub fn check_is_message(&self, object: &Object, text: &[u8]) -> Result<(), RowError> {
        if object.is_known_message()
            || (object.has_keys_of_message() && !self.is_like_a_request(text))
        {
            return Ok(());
        }
        Err(RowError::Bad(match self.last_request {
            Some(_) => "it lacks the keys of the requests before it; filter it out".into(),
            None => self.options.lack_of_columns().to_string(),
        }))
    }

    fn add_item(&mut self, text: &[u8], rows: &mut Rows) -> Result<(), RowError> {
        let object = Object::parse(text)?;
        if !self.add_if_request(&object, rows)? {
            self.check_is_message(&object, text)?;
            rows.sieve.messages += 1;
        }
        Ok(())
    }
}

/// Python writes `NaN` and `Infinity`, which JSON does not have. They become `null`.
pub(super) fn replace_pythons_numbers(text: &mut [u8]) {
    for word in [" NaN", " Infinity", " -Infinity", "Infinity", "-Infinity"] {
        let finder = memchr::memmem::Finder::new(word);
        let null = format!("{:1$}", "null", word.len());
        let mut rest = &mut *text;
        while let Some(at) = finder.find(rest) {
            let is_value = rest[..at].ends_with(b":") || rest[..at].ends_with(b",");
            let found;
            (found, rest) = rest[at..].split_at_mut(word.len());
            if is_value {
                found.copy_from_slice(null.as_bytes());
            }
        }
    }
}

pub(super) fn array(text: &[u8], options: &Options) -> Result<Rows, TraceError> {
    let items: Vec<&RawValue> = serde_json::from_slice(text).map_err(|error| TraceError::Line {
        line: error.line() as u64,
        cause: format!("it is not one JSON array (column {})", error.column()),
    })?;
    let mut objects = Objects::new(options);
    let mut rows = Rows::new(None);
    for (value, item) in items.into_iter().zip(1..) {
        let outcome = objects.add_item(value.get().as_bytes(), &mut rows);
        outcome.map_err(|it| it.placed(|cause| TraceError::Item { item, cause }))?;
    }
    Ok(rows)
}

/// Objects with a list for each column, one after another, as `vllm bench serve` saves its runs.
/// `None` if the first is not such an object.
pub(super) fn lists(text: &[u8], options: &Options) -> Result<Option<Rows>, TraceError> {
    let mut rows = None;
    for object in serde_json::Deserializer::from_slice(text).into_iter::<Object>() {
        let mut object = match object {
            Ok(object) => object,
            Err(_) if rows.is_none() => return Ok(None),
            Err(error) => {
                let cause = format!("it is not a JSON object (column {})", error.column());
                return Err(TraceError::Line { line: error.line() as u64, cause });
            }
        };
        let is_benchmark = OF_BENCHMARKS.iter().all(|key| object.value(key).is_some());
        object.0.retain(|(_, value)| value.get().starts_with('['));
        match Layout::of(object.keys(), options) {
            Some(layout) => add_lists(&object, &layout, options, rows.get_or_insert_default())?,
            None if is_benchmark && options.columns.is_empty() => {
                return Err(TraceError::NoStartTimes);
            }
            None if is_benchmark || rows.is_some() => return Err(options.lack_of_columns()),
            None => return Ok(None),
        }
    }
    Ok(rows)
}

fn add_lists(
    object: &Object,
    layout: &Layout,
    options: &Options,
    rows: &mut Rows,
) -> Result<(), TraceError> {
    let lists =
        object.0.iter().map(|(_, list)| serde_json::from_str(list.get()).unwrap_or_default());
    let lists: Vec<Vec<&RawValue>> = lists.collect();
    let length = lists[layout.time.position].len();
    if let Some(column) = layout.size_columns().find(|it| lists[it.position].len() != length) {
        return Err(TraceError::UnevenLists(layout.time.name.clone(), column.name.clone()));
    }
    for (row, item) in (0..length).zip(1..) {
        let outcome = rows.add(layout, options, |at| lists[at].get(row).copied().map(text_of));
        outcome.map_err(|it| it.placed(|cause| TraceError::Item { item, cause }))?;
    }
    Ok(())
}
