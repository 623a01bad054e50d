//! What a user asks of a GpuAutoscaler.
#![allow(clippy::duplicated_attributes, reason = "it takes two columns of one type for duplicates")]

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schedule::Schedule;
use super::status::Status;

#[derive(Clone, Debug, PartialEq, CustomResource, KubeSchema, Deserialize, Serialize)]
#[kube(
    group = "gpuscale.dev",
    version = "v1alpha1",
    kind = "GpuAutoscaler",
    namespaced,
    status = "Status",
    shortname = "gpa"
)]
#[kube(doc = "Scales a GPU workload in its namespace.")]
#[kube(printcolumn(name = "Target", type_ = "string", json_path = ".spec.scaleTargetRef.name"))]
#[kube(printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"))]
#[kube(printcolumn(name = "Min", type_ = "integer", json_path = ".spec.minReplicas"))]
#[kube(printcolumn(name = "Max", type_ = "integer", json_path = ".spec.maxReplicas"))]
#[kube(printcolumn(name = "Replicas", type_ = "integer", json_path = ".status.currentReplicas"))]
#[kube(printcolumn(
    name = "Desired",
    type_ = "integer",
    json_path = ".status.lastDecision.replicas"
))]
#[kube(printcolumn(
    name = "State",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Active")].reason"#
))]
#[kube(printcolumn(
    name = "Objective",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="ObjectiveMet")].reason"#
))]
#[kube(printcolumn(
    name = "Attainment",
    type_ = "number",
    json_path = ".status.attainment.lastHour"
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = ".status.lastDecision.reason",
    priority = 1
))]
#[kube(printcolumn(
    name = "Scaled",
    type_ = "date",
    json_path = ".status.history[-1:].time",
    priority = 1
))]
#[x_kube(validation = Rule::new("has(self.objective) != has(self.target)")
    .message("give either objective or target"))]
#[x_kube(validation = Rule::new("self.minReplicas <= self.maxReplicas")
    .message("minReplicas is over maxReplicas"))]
#[x_kube(validation = Rule::new(
    "!has(self.schedules) || self.schedules.all(it, it.minReplicas <= self.maxReplicas)"
).message("a schedule's minReplicas is over maxReplicas"))]
#[schemars(description = "Scales a workload so that its requests are as fast as stated, or so \
    that a metric stays at a target.")]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// Anything in this namespace that has /scale.
    pub scale_target_ref: TargetRef,
    /// 0 lets the workload sleep, but only behind a gateway.
    #[serde(default = "one")]
    #[schemars(range(min = 0))]
    pub min_replicas: i32,
    #[schemars(range(min = 1))]
    pub max_replicas: i32,
    /// The replicas that it may have beyond maxReplicas, while it replaces pods whose nodes are going. A quarter of maxReplicas, rounded up, if left out.
    #[schemars(range(min = 0))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_surge: Option<i32>,
    /// Floors by the clock. The highest that is in force holds.
    #[schemars(length(max = 32))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub schedules: Vec<Schedule>,
    /// How long requests may take at the inference servers.
    pub objective: Option<Objective>,
    /// A metric's average over the pods.
    pub target: Option<Target>,
    #[schemars(
        description = "Auto scales the target. Recommend only shows its answer, in status \
        and as the metric desired_replicas."
    )]
    #[serde(default)]
    pub mode: Mode,
    /// With minReplicas 0, the time without a request after which it sleeps. 15m if left out.
    #[schemars(length(max = 32), pattern(LONG_DURATION))]
    #[x_kube(validation = Rule::new(
        "duration(self) >= duration('30s') && duration(self) <= duration('168h')"
    ).message("must be from 30s to 168h"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_timeout: Option<String>,
    /// Behind a gateway, how long a pod that is to go may take to end its requests. 10m if left out.
    #[schemars(length(max = 32), pattern(LONG_DURATION))]
    #[x_kube(validation = Rule::new(
        "duration(self) >= duration('1s') && duration(self) <= duration('24h')"
    ).message("must be from 1s to 24h"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain_timeout: Option<String>,
    /// The requests that a gateway gives one pod at once. If left out, a little over status.learned.podCapacity.
    #[schemars(range(min = 1))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<i32>,
    /// Has this namespace's shared gateway of that name serve the workload.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<SharedGateway>,
}

#[derive(Clone, Debug, PartialEq, JsonSchema, Deserialize, Serialize)]
pub struct SharedGateway {
    #[schemars(length(max = 55), pattern(r"^[a-z]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The names that lead to this workload. If left out, those in status.models.
    #[schemars(length(max = 100), inner(length(min = 1, max = 253)))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub models: Vec<String>,
    /// Where the pods serve. If left out, their only port, or else the one that their readiness probe asks.
    #[schemars(range(min = 1, max = 65535))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

const DURATION: &str = r"^([0-9]+m)?([0-9]+(\.[0-9]+)?(s|ms))?$";
const LONG_DURATION: &str = r"^([0-9]+h)?([0-9]+m)?([0-9]+s)?$";

fn from_10ms_to_60m() -> kube::core::Rule {
    kube::core::Rule::new("duration(self) >= duration('10ms') && duration(self) <= duration('60m')")
        .message("must be from 10ms to 60m")
}

fn one() -> i32 {
    1
}

fn ninety_nine() -> f64 {
    99.0
}

#[derive(Clone, Debug, PartialEq, JsonSchema, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TargetRef {
    // The patterns keep these from leading to another namespace as parts of a URL.
    #[schemars(pattern(r"^([a-z0-9][-a-z0-9.]*/)?v[a-z0-9]+$"))]
    pub api_version: String,
    #[schemars(pattern(r"^[A-Za-z][A-Za-z0-9]*$"))]
    pub kind: String,
    #[schemars(pattern(r"^[a-z0-9][-a-z0-9.]*$"))]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, KubeSchema, Deserialize, Serialize)]
#[x_kube(validation = Rule::new(
    "has(self.queueWait) || has(self.firstToken) || has(self.timePerToken)"
).message("give queueWait, firstToken or timePerToken"))]
#[serde(rename_all = "camelCase")]
pub struct Objective {
    /// A request's time in a queue, such as 2s or 500ms.
    #[schemars(length(max = 32), pattern(DURATION))]
    #[x_kube(validation = from_10ms_to_60m())]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_wait: Option<String>,
    /// From a request's arrival at its pod or its gateway until its first token.
    #[schemars(length(max = 32), pattern(DURATION))]
    #[x_kube(validation = from_10ms_to_60m())]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_token: Option<String>,
    /// A request's mean time for each further token.
    #[schemars(length(max = 32), pattern(DURATION))]
    #[x_kube(validation = Rule::new(
        "duration(self) >= duration('1ms') && duration(self) <= duration('1m')"
    ).message("must be from 1ms to 1m"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_per_token: Option<String>,
    /// How long a gateway may hold a batch request. Those are outside the other limits. 5m if left out.
    #[schemars(length(max = 32), pattern(LONG_DURATION))]
    #[x_kube(validation = Rule::new(
        "duration(self) >= duration('1s') && duration(self) <= duration('24h')"
    ).message("must be from 1s to 24h"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_wait: Option<String>,
    /// The percentage of requests that must keep all of these limits.
    #[serde(default = "ninety_nine")]
    #[schemars(range(min = 50, max = 99.99))]
    pub percentile: f64,
}

#[derive(Clone, Debug, PartialEq, KubeSchema, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    /// Such as gpu_utilization.
    #[schemars(length(min = 1, max = 253))]
    pub metric: String,
    /// For each pod.
    #[x_kube(validation = Rule::new("self > 0.0").message("must be over 0"))]
    pub average_value: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, JsonSchema, Deserialize, Serialize)]
pub enum Mode {
    #[default]
    Auto,
    Recommend,
}

impl Spec {
    /// The metric that must be read for it.
    pub fn metric(&self) -> &str {
        self.target.as_ref().map_or("requests_waiting", |target| &target.metric)
    }
}

impl GpuAutoscaler {
    /// A backup has no status, so one that is new cannot know of a sleep, and takes 0 replicas for one.
    pub fn adopts_a_sleep(&self) -> bool {
        let is_new = self.metadata.generation <= Some(1)
            && self.status.as_ref().is_none_or(|status| status.last_decision.is_none());
        is_new && self.spec.min_replicas == 0 && self.spec.mode == Mode::Auto
    }

    /// The requests that a gateway gives one pod at once. `None` is no limit.
    pub fn pod_limit(&self) -> Option<u32> {
        let stated = self.spec.concurrency.map(|it| it.max(1).unsigned_abs());
        stated.or_else(|| self.status.as_ref()?.learned?.pod_limit())
    }
}
