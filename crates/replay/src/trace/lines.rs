//! A log with a line for each request, among its program's other messages. `kubectl logs`,
//! journald and the like may have put a time or a name before each line.

use std::borrow::Cow;

use regex::bytes::{CaptureLocations, Regex, RegexBuilder};

use super::columns::Layout;
use super::error::TraceError;
use super::json::{Object, Objects};
use super::options::Options;
use super::rows::{RowError, Rows};
use super::sieve::is_passive_line;

/// What the combined format has after a request's time.
const COMBINED: &str =
    r#"\] "(?<request>[^"]*)" (?<status>\S+) \S+ "[^"]*" "(?<user_agent>[^"]*)""#;
const COMMON_DATE: &str = r"\d\d/\w{3}/\d{4}:[^\]]+";

const NGINX: &str = "nginx";
const JSON: &str = "JSON";

/// The formats of text, each with a pattern whose groups are its columns. The first that fits counts.
fn patterns() -> [(&'static str, String); 5] {
    let of_nginx = format!(r"\[(?<time_local>{COMMON_DATE}){COMBINED}");
    let of_ingress = concat!(
        r" \d+ (?<request_time>\S+) \[(?<proxy_upstream_name>[^\]]*)\]",
        r"(?: \[(?<proxy_alternative_upstream_name>[^\]]*)\])?",
    );
    let of_traefik = r#" \d+ "(?<service_name>[^"]*)" "[^"]*" (?<duration_ms>\d+)ms"#;
    // Istio has three more fields before the sizes, and the cluster further on.
    let of_envoy = concat!(
        r#"\[(?<start_time>\d{4}-\d\d-\d\dT[^\]]+)\] "(?<request>[^"]*)" (?<status>\d+) \S+ "#,
        r#"(?:\S+ \S+ "[^"]*" )?\d+ \d+ (?<duration_ms>\d+) \S+ "[^"]*" "(?<user_agent>[^"]*)""#,
        r#"(?: "[^"]*" "[^"]*" "[^"]*" (?<upstream_cluster>\S+))?"#,
    );
    // On a terminal, it has colours around the status and the method.
    let of_ollama = concat!(
        r"\[GIN\] (?<end_time>[\d/]+ - [\d:]+) \|\S* +(?<status>\d+) [^|]*\|\S* +(?<latency>[^\s\x1b]+) ",
        r#"[^|]*\|[^|]*\|\S* (?<method>[A-Z]+) [^"]*"(?<path>[^"]*)""#,
    );
    [
        ("ingress-nginx", format!("{of_nginx}{of_ingress}")),
        ("Traefik", format!(r"\[(?<start_time>{COMMON_DATE}){COMBINED}{of_traefik}")),
        (NGINX, format!(r#"{of_nginx}(?<request_time> (?:.*[ =:"])?\d+\.\d{{3}}(?:[ ",;].*)?)$"#)),
        ("Envoy", of_envoy.into()),
        ("Ollama", of_ollama.into()),
    ]
}

/// Of the times that people add to nginx's format, in any order, the request's own is the longest.
fn longest_time(fields: &str) -> &str {
    let is_time = |word: &&str| {
        word.split_once('.').is_some_and(|(whole, part)| whole.len() <= 6 && part.len() == 3)
    };
    let words = fields.split([' ', '=', ':', '"', ',', ';']).filter(is_time);
    let times = words.filter_map(|word| Some((word.parse::<f64>().ok()?, word)));
    times.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(fields, |(_, word)| word)
}

/// How a request's line begins in any of those, with what was asked.
const OF_REQUESTS: &str =
    r#"\[GIN\] \d|\[(?:\d\d/\w{3}/\d{4}:|\d{4}-\d\d-\d\dT)[^\]]+\] "([A-Z]+ [^"]*)"#;
const NO_DURATION: &str =
    "it is a request that is cut off, or has no duration; nginx's log_format needs $request_time";
/// Docker's files, journald's JSON and Loki's have each line in an object, under one of these keys.
const WRAPPERS: [&str; 3] = ["log", "MESSAGE", "line"];

struct Format {
    name: &'static str,
    pattern: Regex,
    groups: CaptureLocations,
    layout: Option<Layout>,
}

struct Lines<'a> {
    options: &'a Options,
    objects: Objects<'a>,
    formats: Vec<Format>,
    of_requests: Regex,
    /// Of the requests so far.
    format: Option<&'static str>,
    rows: Rows,
}

/// Each with its number.
pub(super) fn numbered(text: &[u8]) -> impl Iterator<Item = (&[u8], u64)> {
    let ends = memchr::memchr_iter(b'\n', text).chain([text.len()]);
    ends.scan(0, |start, end| Some(&text[std::mem::replace(start, end + 1)..end])).zip(1..)
}

pub(super) fn read(text: &[u8], options: &Options) -> Result<Rows, TraceError> {
    let mut lines = Lines::new(options);
    for (bytes, line) in numbered(text) {
        lines
            .add(bytes.trim_ascii())
            .map_err(|it| it.placed(|cause| TraceError::Line { line, cause }))?;
    }
    if lines.format.is_some() {
        return Ok(lines.rows);
    }
    let first = text.trim_ascii_start().split(|byte| *byte == b'\n').next().unwrap_or_default();
    Err(match Object::parse(first).err().filter(|_| first.starts_with(b"{")) {
        Some(error) => error.placed(|cause| TraceError::Line { line: 1, cause }),
        None => options.lack_of_columns(),
    })
}

fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("the patterns are fixed, and tested")
}

impl<'a> Lines<'a> {
    fn new(options: &'a Options) -> Self {
        let format = |(name, pattern): (&'static str, String)| {
            let pattern = compile(&pattern);
            let layout =
                Layout::of(pattern.capture_names().map(Option::unwrap_or_default), options);
            Format { name, groups: pattern.capture_locations(), pattern, layout }
        };
        Self {
            options,
            objects: Objects::new(options),
            formats: patterns().map(format).into(),
            of_requests: compile(OF_REQUESTS),
            format: None,
            rows: Rows::new(None),
        }
    }

    fn add(&mut self, line: &[u8]) -> Result<(), RowError> {
        let start = memchr::memchr(b'{', line).filter(|_| line.ends_with(b"}"));
        let object = start.and_then(|start| Object::parse(&line[start..]).ok());
        if let Some(object) = &object {
            if self.objects.add_if_request(object, &mut self.rows)? {
                return self.note_format(JSON);
            }
            if let Some(inner) = WRAPPERS.iter().find_map(|key| object.text(key)) {
                return self.add(inner.trim().as_bytes());
            }
        }
        if let Some(format) = self.add_text(line)? {
            return self.note_format(format);
        }
        self.check_is_message(line, object.as_ref())?;
        self.rows.sieve.messages += usize::from(!line.is_empty());
        Ok(())
    }

    fn note_format(&mut self, this: &'static str) -> Result<(), RowError> {
        match *self.format.get_or_insert(this) {
            earlier if earlier == this => Ok(()),
            earlier => Err(RowError::Bad(format!(
                "this request is in {this}'s format and those before it in {earlier}'s, so each \
                 may be there twice; keep the lines of one"
            ))),
        }
    }

    /// The name of its format, if it has one.
    fn add_text(&mut self, line: &[u8]) -> Result<Option<&'static str>, RowError> {
        let fits = |it: &mut Format| it.pattern.captures_read(&mut it.groups, line).is_some();
        let Some(position) = self.formats.iter_mut().position(fits) else { return Ok(None) };
        let Format { name, groups, layout, .. } = &self.formats[position];
        let layout = layout.as_ref().ok_or_else(|| self.options.lack_of_columns().to_string())?;
        let cell = |at: usize| -> Option<Cow<str>> {
            let text =
                groups.get(at).map(|(start, end)| String::from_utf8_lossy(&line[start..end]))?;
            let has_times = *name == NGINX && at == groups.len() - 1;
            Some(if has_times { longest_time(&text).to_owned().into() } else { text })
        };
        self.rows.add(layout, self.options, cell).map(|()| Some(*name))
    }

    /// A request that is damaged must not pass for one.
    fn check_is_message(&self, line: &[u8], object: Option<&Object>) -> Result<(), RowError> {
        if let Some(found) = self.of_requests.captures(line) {
            let request = found.get(1).map(|it| String::from_utf8_lossy(it.as_bytes()));
            if !request.is_some_and(|it| is_passive_line(&it)) {
                return Err(RowError::Bad(NO_DURATION.into()));
            }
        }
        let is_among_objects = self.format == Some(JSON) && line.starts_with(b"{");
        if !is_among_objects && !self.objects.is_like_a_request(line) {
            return Ok(());
        }
        match object {
            Some(object) => self.objects.check_is_message(object, line),
            None => Object::parse(&line[memchr::memchr(b'{', line).unwrap_or(0)..]).map(drop),
        }
    }
}
