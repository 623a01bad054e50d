//! The JSON of the query API.

use gpuscale_core::parse::stored::Labels;
use serde::Deserialize;

use super::series::Series;

/// In seconds. No real time is later, and sums of times must not overflow.
const LATEST: f64 = 1e12;

#[derive(Default, Deserialize)]
pub struct Matrix {
    pub result: Option<Vec<Stored>>,
}

#[derive(Deserialize)]
pub struct Stored {
    metric: Labels,
    #[serde(default)]
    values: Vec<(f64, Number)>,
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

impl From<Stored> for Series {
    fn from(Stored { mut metric, values }: Stored) -> Self {
        let millis = |seconds: f64| (seconds.clamp(0.0, LATEST) * 1000.0).round() as i64;
        let mut samples: Vec<(i64, f64)> =
            values.into_iter().map(|(time, Number(value))| (millis(time), value)).collect();
        samples.sort_by_key(|(time, _)| *time);
        samples.dedup_by_key(|(time, _)| *time);
        metric.retain(|_, value| !value.is_empty());
        Self { labels: metric, samples, interval: 0 }
    }
}
