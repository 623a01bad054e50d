//! A log with a line for each request, among its program's other messages. `kubectl logs`,
//! journald and the like may have put a time or a name before each line.

use std::borrow::Cow;

use regex::bytes::{CaptureLocations, Regex, RegexBuilder};

use super::columns::Layout;
use super::error::TraceError;
use super::json::{Object, Objects};
use super::options::Options;
use super::rows::{RowError, Rows};

/// What the combined format has after a request's time.
const COMBINED: &str = r#"\] "(?<request>[^"]*)" \S+ \S+ "[^"]*" "(?<user_agent>[^"]*)""#;
const COMMON_DATE: &str = r"\d\d/\w{3}/\d{4}:[^\]]+";

/// The formats of text, each with a pattern whose groups are its columns.
fn patterns() -> [(&'static str, String); 5] {
    let of_nginx = format!(r"\[(?<time_local>{COMMON_DATE}){COMBINED}");
    [
        (
            "ingress-nginx",
            format!(r"{of_nginx} \d+ (?<request_time>\S+) \[(?<proxy_upstream_name>[^\]]*)\]"),
        ),
        (
            "nginx",
            format!(r#"{of_nginx}(?: "[^"]*")? (?:rt=|request_time[=:])?"?(?<request_time>\d+\.\d{{3}})\b"#),
        ),
        (
            "Traefik",
            format!(r#"\[(?<start_time>{COMMON_DATE}){COMBINED} \d+ "[^"]*" "[^"]*" (?<duration_ms>\d+)ms"#),
        ),
        // Istio has three more fields before the sizes, and the cluster further on.
        (
            "Envoy",
            concat!(
                r#"\[(?<start_time>\d{4}-\d\d-\d\dT[^\]]+)\] "(?<request>[^"]*)" \d+ \S+ (?:\S+ \S+ "[^"]*" )?"#,
                r#"\d+ \d+ (?<duration_ms>\d+) \S+ "[^"]*" "(?<user_agent>[^"]*)""#,
                r#"(?: "[^"]*" "[^"]*" "[^"]*" (?<upstream_cluster>\S+))?"#,
            )
            .into(),
        ),
        // On a terminal, it has colours around the status and the method.
        (
            "Ollama",
            concat!(
                r"\[GIN\] (?<end_time>[\d/]+ - [\d:]+) \|[^|]*\|\S* +(?<latency>[^\s\x1b]+) [^|]*\|[^|]*\|",
                r#"\S* (?<method>[A-Z]+) [^"]*"(?<path>[^"]*)""#,
            )
            .into(),
        ),
    ]
}

/// How a request's line begins in any of those.
const OF_REQUESTS: &str =
    r#"\[GIN\] \d|\[\d\d/\w{3}/\d{4}:[^\]]+\] "|\[\d{4}-\d\d-\d\dT[^\]]+\] "\S+ \S+ \S+" "#;
const JSON: &str = "JSON";

struct Format {
    name: &'static str,
    pattern: Regex,
    groups: CaptureLocations,
    layout: Option<Layout>,
}

struct Lines<'a> {
    options: &'a Options,
    objects: Objects<'a>,
    /// The one that matched last is first.
    formats: Vec<Format>,
    of_requests: Regex,
    /// Of the requests so far.
    format: Option<&'static str>,
    rows: Rows,
}

pub(super) fn read(text: &[u8], options: &Options) -> Result<Rows, TraceError> {
    let mut lines = Lines::new(options);
    let mut start = 0;
    for (end, line) in memchr::memchr_iter(b'\n', text).chain([text.len()]).zip(1..) {
        let bytes = text[std::mem::replace(&mut start, end + 1)..end].trim_ascii();
        lines.add(bytes).map_err(|it| it.placed(|cause| TraceError::Line { line, cause }))?;
    }
    lines.format.map(|_| lines.rows).ok_or_else(|| options.lack_of_columns())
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
        let format = if line.starts_with(b"{") {
            self.objects.add(&Object::parse(line)?, &mut self.rows)?.then_some(JSON)
        } else if let Some(object) = self.request_after_prefix(line) {
            self.objects.add(&object, &mut self.rows)?.then_some(JSON)
        } else {
            self.add_text(line)?
        };
        match (self.format, format) {
            (Some(earlier), Some(this)) if earlier != this => Err(RowError::Bad(format!(
                "this request is in {this}'s format and those before it in {earlier}'s, so each \
                 may be there twice; keep the lines of one"
            ))),
            _ => {
                self.format = self.format.or(format);
                Ok(())
            }
        }
    }

    /// A message may end in an object too, but that lacks the columns.
    fn request_after_prefix<'l>(&mut self, line: &'l [u8]) -> Option<Object<'l>> {
        let start = memchr::memchr(b'{', line).filter(|_| line.ends_with(b"}"))?;
        Object::parse(&line[start..]).ok().filter(|object| self.objects.has_columns(object))
    }

    /// The name of its format, or `None` for a message.
    fn add_text(&mut self, line: &[u8]) -> Result<Option<&'static str>, RowError> {
        let fits = |it: &mut Format| it.pattern.captures_read(&mut it.groups, line).is_some();
        let Some(position) = self.formats.iter_mut().position(fits) else {
            if self.of_requests.is_match(line) {
                return Err(RowError::Bad(
                    "it is a request with no duration where its format has one; if that is nginx's \
                     own, add rt=$request_time at the end of log_format"
                        .into(),
                ));
            }
            self.rows.sieve.messages += usize::from(!line.is_empty());
            return Ok(None);
        };
        self.formats.swap(0, position);
        let Format { name, groups, layout, .. } = &self.formats[0];
        let layout = layout.as_ref().ok_or_else(|| self.options.lack_of_columns().to_string())?;
        let cell = |at: usize| -> Option<Cow<str>> {
            groups.get(at).map(|(start, end)| String::from_utf8_lossy(&line[start..end]))
        };
        self.rows.add(layout, self.options, cell).map(|()| Some(*name))
    }
}
