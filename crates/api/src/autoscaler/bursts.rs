//! What the controller remembers of a workload's bursts. A status is written as a merge patch, so
//! what is empty must be written too.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Bursts {
    /// What it expects, in words.
    pub expected: Vec<String>,
    /// The bursts that come at even gaps. At most 4.
    pub rhythms: Vec<Rhythm>,
    /// The last 48 others, oldest first.
    pub strays: Vec<Stray>,
    /// The traffic between them.
    pub usual: Option<UsualTraffic>,
}

#[derive(Clone, Debug, PartialEq, JsonSchema, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rhythm {
    pub period_seconds: f64,
    /// When its last burst was due.
    pub last: String,
    /// The usual error of such a time.
    pub jitter_seconds: f64,
    /// The bursts that the times rest on, and those that the size does.
    pub runs: u32,
    pub sized_runs: u32,
    /// Up to 7. A burst adds 1, and a missing one takes 2. At 0 no pods are ordered.
    pub trust: u32,
    /// The means of a burst's length, and of the requests and the pods that it adds.
    pub seconds: f64,
    pub requests: f64,
    pub pods: f64,
    pub pods_deviation: f64,
}

#[derive(Clone, Debug, PartialEq, JsonSchema, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stray {
    pub time: String,
    pub seconds: f64,
    /// What it added to the usual traffic.
    pub requests: f64,
    pub pods: f64,
    /// Those of the requests that were late, or that may have been with no floor.
    pub late: f64,
    /// True if no pod was serving when it came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cold: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, JsonSchema, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UsualTraffic {
    /// Requests a second, lately and over a day.
    pub rate: f64,
    pub day_rate: f64,
    /// The pods that it keeps fully busy.
    pub pods: f64,
    /// The variance of a count of arrivals, over its mean.
    pub dispersion: f64,
}
