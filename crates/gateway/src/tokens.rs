//! Finds the tokens in a streamed answer, as a client would, without parsing it.
//!
//! Server-sent events and Ollama's stream are lines of JSON. Some carry no token: a role, the reason
//! for stopping, the usage, `[DONE]`. Counted as tokens, those four would make an answer of 20 seem a
//! fifth faster.

use memchr::{memchr, memchr_iter};
use serde_json::Value;

use crate::outcome::Tokens;
use crate::time::Moment;

/// The ends of the keys under which OpenAI's, Anthropic's, Ollama's and the engines' own APIs give a
/// piece of an answer.
const TEXT_KEYS: [&[u8]; 9] = [
    b"content",
    b"text",
    b"\"text_output",
    b"\"delta",
    b"\"response",
    b"\"reasoning",
    b"\"thinking",
    b"\"arguments",
    b"\"partial_json",
];
/// An event can have several tokens, so an answer's own count is believed.
const COUNT_KEYS: [&[u8]; 3] = [b"\"completion_tokens", b"\"output_tokens", b"\"eval_count"];
/// The events that begin an answer, such as its role.
const MOST_BEFORE_TEXT: u32 = 4;
/// Of a line that comes in pieces, only so much is looked at.
const LINE_LIMIT: usize = 1024;

pub struct TokenMeter {
    format: Format,
    unfinished_line: Vec<u8>,
    /// The events with text, and all events for a stream in which none is found.
    with_text: Option<Tokens>,
    events: Option<Tokens>,
    stated_count: Option<u32>,
    has_error: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    ServerSentEvents,
    JsonLines,
}

impl TokenMeter {
    /// `None` for an answer that is not a stream of events.
    pub fn for_content_type(kind: &[u8]) -> Option<Self> {
        let is = |wanted: &[u8]| {
            kind.get(..wanted.len()).is_some_and(|it| it.eq_ignore_ascii_case(wanted))
        };
        let format = if is(b"text/event-stream") {
            Format::ServerSentEvents
        } else if is(b"application/x-ndjson") || is(b"application/jsonl") {
            Format::JsonLines
        } else {
            return None;
        };
        Some(Self {
            format,
            unfinished_line: Vec::new(),
            with_text: None,
            events: None,
            stated_count: None,
            has_error: false,
        })
    }

    pub fn add(&mut self, now: Moment, mut bytes: &[u8]) {
        while let Some(end) = memchr(b'\n', bytes) {
            if self.unfinished_line.is_empty() {
                self.add_line(now, &bytes[..end]);
            } else {
                self.keep(&bytes[..end]);
                let line = std::mem::take(&mut self.unfinished_line);
                self.add_line(now, &line);
            }
            bytes = &bytes[end + 1..];
        }
        self.keep(bytes);
    }

    pub fn tokens(&self) -> Option<Tokens> {
        let tokens =
            self.with_text.or(self.events.filter(|events| events.count > MOST_BEFORE_TEXT))?;
        // With one event, a count says nothing of the pace.
        let stated = self.stated_count.filter(|count| *count > 1 && tokens.count > 1);
        Some(Tokens { count: stated.unwrap_or(tokens.count), ..tokens })
    }

    /// An engine that fails after its 200 says so in an event.
    pub fn has_error(&self) -> bool {
        self.has_error
    }

    fn keep(&mut self, bytes: &[u8]) {
        let room = LINE_LIMIT - self.unfinished_line.len();
        self.unfinished_line.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    fn add_line(&mut self, now: Moment, line: &[u8]) {
        let event = match self.format {
            Format::ServerSentEvents => {
                self.has_error |= line.trim_ascii_end() == b"event: error";
                line.strip_prefix(b"data:").unwrap_or_default().trim_ascii()
            }
            Format::JsonLines => line.trim_ascii(),
        };
        if is_engines_error(event) {
            self.has_error = true;
        } else if !event.is_empty() && event != b"[DONE]" {
            count(&mut self.events, now);
            self.read_event(now, event);
        }
    }

    fn read_event(&mut self, now: Moment, event: &[u8]) {
        let mut has_text = false;
        for colon in memchr_iter(b':', event) {
            let Some(key) = event[..colon].strip_suffix(b"\"") else { continue };
            let is_among = |keys: &[&[u8]]| keys.iter().any(|end| key.ends_with(end));
            match event[colon + 1..].trim_ascii_start() {
                [b'"', b'"', ..] => {}
                [b'"', ..] => has_text = has_text || is_among(&TEXT_KEYS),
                value @ [b'1'..=b'9', ..] if is_among(&COUNT_KEYS) => {
                    let digits = value.iter().take(8).take_while(|byte| byte.is_ascii_digit());
                    let count = digits.fold(0, |count, digit| 10 * count + u32::from(digit - b'0'));
                    self.stated_count = Some(count);
                }
                _ => {}
            }
        }
        if has_text {
            count(&mut self.with_text, now);
        }
    }
}

fn is_engines_error(event: &[u8]) -> bool {
    event.starts_with(b"{\"error\"")
        && serde_json::from_slice(event).is_ok_and(|event: Value| match &event["error"] {
            Value::Object(error) => {
                !matches!(error.get("code").and_then(Value::as_u64), Some(400..500))
            }
            error => error.as_str().is_some_and(|message| !message.is_empty()),
        })
}

fn count(tokens: &mut Option<Tokens>, now: Moment) {
    let tokens = tokens.get_or_insert(Tokens { first: now, last: now, count: 0 });
    tokens.last = now;
    tokens.count = tokens.count.saturating_add(1);
}
