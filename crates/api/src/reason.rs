//! Why a metric has no value: a code to decide on, and a message to show.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reason {
    pub code: Code,
    pub message: String,
    /// Only in an `Answer`.
    #[serde(flatten)]
    pub details: Details,
}

/// What a remedy depends on besides the code.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Details {
    /// The kind of source that the reason is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceKind>,
    /// With `Unreadable`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<FailureKind>,
    /// With `UnknownMetric`: the name that was probably meant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<String>,
}

/// The innermost cause. It is also the label `reason` in `/metrics`.
#[derive(Clone, Debug, PartialEq, Eq, strum::Display, Serialize, Deserialize)]
pub enum Code {
    UnknownMetric,
    NoSuchObject,
    NoMatch,
    NoPods,
    NoObjects,
    AmbiguousService,
    NoneReady,
    InDoubt,
    NoRecommendation,
    Pending,
    Loading,
    ContainerDown,
    NodeLost,
    Hung,
    Finished,
    Terminating,
    NoGpu,
    NoContainer,
    NoSource,
    Untrusted,
    NotReadYet,
    Unreadable,
    Frozen,
    NoGpuMetrics,
    NamesNoPods,
    NotAttributed,
    MixedNode,
    NotNamed,
    NoShare,
    Unsupported,
    /// These two are about an inference server.
    NoServer,
    ServerLacks,
    GatewayUnheard,
    Dropped,
    OldSamples,
    NoSampleSinceStart,
}

#[derive(Clone, Debug, PartialEq, Eq, strum::Display, Serialize, Deserialize)]
pub enum SourceKind {
    Agent,
    Exporter,
    Prometheus,
    /// A pod's own page.
    Engine,
}

/// How a read failed.
#[derive(Clone, Debug, PartialEq, Eq, strum::Display, Serialize, Deserialize)]
pub enum FailureKind {
    /// No complete answer came in time, as when a firewall drops the traffic.
    Timeout,
    /// Nothing listens there.
    Refused,
    /// The connection broke, or what came over it was not HTTP.
    Connection,
    /// The answer was not a page that can be used, or it is not known where to ask for one.
    NoPage,
}
