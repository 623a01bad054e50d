//! The answers of the query API, and what its refusals mean.

use gpuscale_core::parse::decode::{DecodeError, is_gzip, unpack};
use gpuscale_core::parse::stored::Labels;
use gpuscale_core::text::{excerpt, excerpt_of};
use reqwest::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// In seconds. No real time is later, and sums of times must not overflow.
const LATEST: f64 = 1e12;
const NOT_THE_API: &str =
    "its answer is not one of the query API; the URL must be what comes before /api/v1";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub remedy: Remedy,
    pub message: String,
}

/// What may still work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    AskForLess,
    AskAgain,
    /// As with no regular expression.
    AskOtherwise,
    None,
}

impl Refusal {
    pub fn new(remedy: Remedy, message: impl ToString) -> Self {
        Self { remedy, message: message.to_string() }
    }

    /// `answer` describes the response.
    pub fn of_status(status: StatusCode, answer: &str) -> Self {
        match status.as_u16() {
            300..400 => Self::new(
                Remedy::None,
                "it answered with a redirect, as to a login page, and those are not followed; give \
                 the URL of the API itself, and --prometheus-token-file if it takes a token",
            ),
            401 | 403 => Self::new(
                Remedy::None,
                format!(
                    "it refused the credentials ({answer}); see --prometheus-token-file and \
                     --prometheus-header-file"
                ),
            ),
            404 => Self::new(Remedy::AskOtherwise, format!("{NOT_THE_API} (HTTP {status})")),
            // Google's and Azure's.
            400 | 501 => Self::new(Remedy::AskOtherwise, answer),
            // A limit on samples, size or time. Amazon's says 413.
            413 | 422 | 503 | 504 => Self::new(Remedy::AskForLess, answer),
            // Mimir's queue is full, or a proxy has lost its backend.
            429 | 500 | 502 => Self::new(Remedy::AskAgain, answer),
            _ => Self::new(Remedy::None, answer),
        }
    }

    pub fn too_large(limit: usize) -> Self {
        let mib = limit >> 20;
        let why = format!(
            "an answer is larger than the limit of {mib} MiB; narrow it with --prometheus-matchers"
        );
        Self::new(Remedy::AskForLess, why)
    }

    pub fn cut_off() -> Self {
        Self::new(Remedy::AskForLess, "its answers are partial: they are cut off in transit")
    }
}

/// Why a request was refused, from the body of its answer. The API puts that into a field.
pub fn complaint(body: &[u8]) -> String {
    let unpacked = is_gzip(body).then(|| unpack(body, 1 << 20).ok()).flatten();
    let body = unpacked.as_deref().unwrap_or(body);
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    excerpt_of(json["error"].as_str().unwrap_or(String::from_utf8_lossy(body).trim()), 300)
}

pub struct Answer<T> {
    pub data: T,
    /// Why it may be only a part.
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Envelope<T> {
    status: String,
    error: Option<String>,
    data: Option<T>,
    /// Thanos, Mimir and a remote read say so here when a part of their data is out of reach.
    warnings: Option<Vec<String>>,
    /// VictoriaMetrics says it here.
    #[serde(default, rename = "isPartial")]
    is_partial: bool,
}

impl<T: DeserializeOwned + Default> Answer<T> {
    /// The body of a 200, gzipped or not.
    pub fn read(body: &[u8], limit: usize) -> Result<Self, Refusal> {
        let body = unpack(body, limit).map_err(|error| match error {
            DecodeError::TooLarge { .. } => Refusal::too_large(limit),
            _ => Refusal::cut_off(),
        })?;
        let envelope: Envelope<T> = serde_json::from_slice(&body).map_err(|error| {
            if error.is_eof() {
                Refusal::cut_off()
            } else {
                Refusal::new(Remedy::None, NOT_THE_API)
            }
        })?;
        if envelope.status != "success" {
            let why = excerpt(&envelope.error.unwrap_or_default());
            return Err(Refusal::new(Remedy::None, format!("it answered with an error: {why}")));
        }
        let said = envelope.warnings.iter().flatten().map(|it| excerpt_of(it, 200));
        let warnings = said.chain(envelope.is_partial.then(|| "isPartial".into())).collect();
        Ok(Self { data: envelope.data.unwrap_or_default(), warnings })
    }
}

/// The data of a query, for a range or for an instant.
#[derive(Default, Deserialize)]
pub struct Matrix {
    result: Option<Vec<Stored>>,
}

impl Matrix {
    pub fn series(self) -> Vec<Stored> {
        self.result.unwrap_or_default()
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "AsSent")]
pub struct Stored {
    /// With none that is empty.
    pub labels: Labels,
    /// Milliseconds and values, in order of time.
    pub samples: Vec<(i64, f64)>,
}

#[derive(Deserialize)]
struct AsSent {
    metric: Labels,
    #[serde(default)]
    values: Vec<(f64, Number)>,
    value: Option<(f64, Number)>,
}

/// It comes as text, since JSON has no NaN.
#[derive(Deserialize)]
#[serde(from = "&str")]
struct Number(f64);

impl From<&str> for Number {
    fn from(text: &str) -> Self {
        Self(text.parse().unwrap_or(f64::NAN))
    }
}

impl From<AsSent> for Stored {
    fn from(AsSent { mut metric, values, value }: AsSent) -> Self {
        let millis = |seconds: f64| (seconds.clamp(0.0, LATEST) * 1000.0).round() as i64;
        let all = values.into_iter().chain(value);
        let mut samples = Vec::from_iter(all.map(|(time, Number(value))| (millis(time), value)));
        samples.sort_by_key(|(time, _)| *time);
        samples.dedup_by_key(|(time, _)| *time);
        metric.retain(|_, value| !value.is_empty());
        Self { labels: metric, samples }
    }
}

impl Stored {
    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.get(name).map(String::as_str)
    }
}
