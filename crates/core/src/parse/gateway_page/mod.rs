//! What one gateway pod says of its own requests. The gateway writes it, and the server reads it.

mod read;
mod write;

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use strum::{EnumCount, VariantArray};

pub use self::write::GatewaySheet;

const PREFIX: &str = "gpuscale_gateway_";
/// Of what the figures mean. The server hears no gateway of another.
const GATEWAY_PROTOCOL: u8 = 3;
/// On a shared gateway's page, each workload's series have its GpuAutoscaler's name in this.
const AUTOSCALER_LABEL: &str = "autoscaler";
/// They are stored in the status.
const MODEL_LIMIT: usize = 100;
const NAME_LIMIT: usize = 253;

/// All of one gateway pod's, by the GpuAutoscaler's name. The one page of a gateway that is not shared
/// has no name. The error is why it cannot serve that workload.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GatewayPages(pub BTreeMap<String, Result<GatewayPage, String>>);

/// Of one workload.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GatewayPage {
    /// The requests that wait for a pod, and those of them that a pod has refused.
    pub held: f64,
    pub taken_back: f64,
    /// Counters. The requests that are neither held nor forwarded were refused or given up.
    pub arrived: f64,
    pub forwarded: f64,
    /// `None` while it knows of no objective.
    pub verdicts: Option<Verdicts>,
    /// Since it last had a request, or else since it started.
    pub idle_seconds: f64,
    /// Whether it would wake the workload from 0 replicas.
    pub would_wake: bool,
    /// The id of the last plan that it has seen, and how that stands here.
    pub plan: Option<(i64, Stage)>,
    /// `None` until a pod has answered it.
    pub models: Option<Models>,
    /// What the pods' own pages name, where a shared gateway has no list to go by.
    pub unlisted_models: Vec<String>,
    /// The names that lead to another workload, each with that one's GpuAutoscaler.
    pub taken_models: BTreeMap<String, String>,
    /// By the pod's name.
    pub backends: BTreeMap<String, Backend>,
    pub warmth: Warmth,
    pub batch: Batch,
}

/// The batch requests' part of the other figures.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Batch {
    pub held: f64,
    /// Those of them that have waited for over `batchWait`.
    pub overdue: f64,
    pub in_flight: f64,
    /// Counters. The second is of those that have ended at a pod.
    pub arrived: f64,
    pub completed: f64,
    /// How many must begin each second, if none of the held ones is to wait for too long.
    pub due_rate: f64,
    /// For how long one runs. It is 0 until one has begun.
    pub request_seconds: f64,
}

/// Counters of the prompts that pods have answered. The gateway pod that hands out the slots has all.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Warmth {
    pub prompts: f64,
    /// Those whose pod had lately been given over half of them.
    pub warm_prompts: f64,
    pub bytes: f64,
    /// Those in prefixes that the pod had lately been given.
    pub warm_bytes: f64,
}

impl Warmth {
    pub fn add(&mut self, size: u32, uncached: u32) {
        self.prompts += f64::from(size > 0);
        self.warm_prompts += f64::from(uncached < size / 2);
        self.bytes += f64::from(size);
        self.warm_bytes += f64::from(size.saturating_sub(uncached));
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Backend {
    pub in_flight: f64,
    /// Those of them that seem to wait in the pod's own queue. `None` unless the answers are streams.
    pub queued: Option<f64>,
    /// A counter.
    pub completed: f64,
    /// Whether it gets no new requests, because it is about to go, or because it fails them.
    pub is_draining: bool,
    pub is_resting: bool,
}

/// A variant's name is the label `stage`.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Stage {
    /// It sends nothing to the plan's pods.
    Closed,
    /// It needs them, and will open them unless the replicas are lowered within seconds.
    Withdrawn,
    /// It has seen the plan's sleep begin and end.
    Woken,
}

/// How one request did against the objective. A variant's name is the label `verdict`.
#[derive(
    Clone, Copy, Debug, PartialEq, EnumCount, VariantArray, strum::Display, strum::EnumString,
)]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    InTime,
    Late,
    /// Its pod has failed it, or its client has left within the limits. More pods would not have helped.
    Failed,
    /// It was not held too long. Its tokens came all at once, so only its engine knows their times.
    Unstreamed,
    /// The same, and they came after `firstToken`.
    SlowUnstreamed,
}

/// A counter for each.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Verdicts([f64; Verdict::COUNT]);

impl Verdicts {
    pub fn add_rise(&mut self, old: &Self, new: &Self) {
        for verdict in Verdict::VARIANTS {
            self[*verdict] += (new[*verdict] - old[*verdict]).max(0.0);
        }
    }
}

impl Index<Verdict> for Verdicts {
    type Output = f64;

    fn index(&self, verdict: Verdict) -> &f64 {
        &self.0[verdict as usize]
    }
}

impl IndexMut<Verdict> for Verdicts {
    fn index_mut(&mut self, verdict: Verdict) -> &mut f64 {
        &mut self.0[verdict as usize]
    }
}

/// What the pods list to a caller with no key.
#[derive(Clone, Debug, PartialEq)]
pub enum Models {
    Public(Vec<String>),
    Private,
}

impl Models {
    pub fn public(names: Vec<String>) -> Self {
        Self::Public(storable_names(names))
    }
}

/// Within the limits of a status.
pub fn storable_names(mut names: Vec<String>) -> Vec<String> {
    names.retain(|name| name.len() <= NAME_LIMIT);
    names.truncate(MODEL_LIMIT);
    names
}

impl From<GatewayPage> for GatewayPages {
    fn from(only: GatewayPage) -> Self {
        Self([(String::new(), Ok(only))].into())
    }
}

impl GatewayPage {
    /// A counter of the requests that it has forwarded, and that have ended.
    pub fn ended(&self) -> f64 {
        self.forwarded - self.in_flight() - self.taken_back
    }

    pub fn in_flight(&self) -> f64 {
        self.backends.values().map(|backend| backend.in_flight).sum()
    }
}
