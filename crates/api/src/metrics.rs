//! What `metrics.gpuscale.dev/v1alpha1` returns, in the `status` of its items.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::reason::Reason;

/// One pod, workload or node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Row {
    pub namespace: String,
    pub kind: String,
    pub name: String,
    /// The pods that hold GPUs or run an engine, and the serving ones among them.
    pub pods: usize,
    pub serving: usize,
    /// GPUs, MIG slices or shares that pods hold, and those of idle pods.
    pub gpus: u32,
    pub idle_gpus: u32,
    /// By metric. Percentages are means, and the others totals.
    pub values: BTreeMap<String, f64>,
    /// Of the newest GPU reading.
    pub age_seconds: Option<f64>,
    /// Why there is no `gpu_utilization`.
    pub reason: Option<Reason>,
    /// The engine's name, where one has been read.
    #[serde(rename = "server")]
    pub engine: Option<String>,
    /// Of a workload behind a gateway: the requests that it holds now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<f64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub asleep: bool,
    /// Why a pod of it is Pending.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<String>,
}

/// What an HPA would get for one of its metrics, and what each of its pods has to do with that.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Answer {
    /// With aliases undone and without `_sum`. Empty if there is no such metric.
    pub metric: String,
    /// Whether a value over several pods is their total.
    pub total: bool,
    /// Whether an HPA gets this name from the adapter behind gpuscale, and not what is said here.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub forwarded: bool,
    pub values: Vec<f64>,
    pub reason: Option<Reason>,
    /// The pods that have no value.
    pub unread: BTreeMap<String, Reason>,
    pub read: usize,
    /// Of the oldest pod's newest reading.
    pub age_seconds: Option<f64>,
}
