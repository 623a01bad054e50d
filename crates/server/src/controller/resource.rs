//! The GpuAutoscaler resource. The chart's CRD is generated from these types, and every release
//! must read what an earlier one stored.

use gpuscale_core::cluster::{Autoscaler, Question};
use gpuscale_core::pod::Reference;
use gpuscale_core::tally::Sample;
use gpuscale_policy::Learned;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const ACTIVE: &str = "Active";
pub const METRICS_AVAILABLE: &str = "MetricsAvailable";

/// Scales a workload so that its requests wait no longer than stated, or so that a metric stays at a target.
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
#[kube(
    printcolumn = r#"{"name": "Target", "type": "string", "jsonPath": ".spec.scaleTargetRef.name"}"#
)]
#[kube(printcolumn = r#"{"name": "Mode", "type": "string", "jsonPath": ".spec.mode"}"#)]
#[kube(printcolumn = r#"{"name": "Min", "type": "integer", "jsonPath": ".spec.minReplicas"}"#)]
#[kube(printcolumn = r#"{"name": "Max", "type": "integer", "jsonPath": ".spec.maxReplicas"}"#)]
#[kube(
    printcolumn = r#"{"name": "Replicas", "type": "integer", "jsonPath": ".status.currentReplicas"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Desired", "type": "integer", "jsonPath": ".status.lastDecision.replicas"}"#
)]
#[kube(
    printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Active\")].reason"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.lastDecision.reason", "priority": 1}"#
)]
#[x_kube(validation = Rule::new("has(self.objective) != has(self.target)").message("give either objective or target"))]
#[x_kube(validation = Rule::new("self.minReplicas <= self.maxReplicas").message("minReplicas is over maxReplicas"))]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// Anything in this namespace that has /scale.
    pub scale_target_ref: TargetRef,
    #[serde(default = "one")]
    #[schemars(range(min = 1))]
    pub min_replicas: i32,
    #[schemars(range(min = 1))]
    pub max_replicas: i32,
    /// How long requests may wait in the inference servers' queues.
    pub objective: Option<Objective>,
    /// A metric's average over the pods.
    pub target: Option<Target>,
    /// Auto scales the target. Recommend only shows its answer, in status and as the metric desired_replicas.
    #[serde(default)]
    pub mode: Mode,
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
#[serde(rename_all = "camelCase")]
pub struct Objective {
    /// Such as 2s or 500ms.
    #[schemars(length(max = 32), pattern(r"^([0-9]+m)?([0-9]+(\.[0-9]+)?(s|ms))?$"))]
    #[x_kube(validation = Rule::new("duration(self) >= duration('10ms') && duration(self) <= duration('60m')").message("must be from 10ms to 60m"))]
    pub queue_wait: String,
    /// The percentage of requests that must wait no longer.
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

#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: Option<i64>,
    pub current_replicas: Option<i32>,
    pub last_decision: Option<LastDecision>,
    /// What the policy has found out. A new leader starts from it.
    pub learned: Option<LearnedFigures>,
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, JsonSchema, Deserialize, Serialize)]
pub struct LastDecision {
    pub time: String,
    pub replicas: i32,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, JsonSchema, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LearnedFigures {
    /// From a pod's creation until it is Ready.
    pub cold_start_seconds: Option<f64>,
    /// The requests that one pod runs at once.
    pub pod_capacity: Option<f64>,
    pub request_seconds: Option<f64>,
    /// Late requests beyond the objective, in hours' worth of its allowance. Below 0 it is credit.
    pub late_debt: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, JsonSchema, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: String,
}

impl From<LearnedFigures> for Learned {
    fn from(it: LearnedFigures) -> Self {
        Self {
            cold_start: it.cold_start_seconds,
            capacity: it.pod_capacity,
            request_seconds: it.request_seconds,
            debt: it.late_debt,
        }
    }
}

impl From<Learned> for LearnedFigures {
    fn from(it: Learned) -> Self {
        let round = |figure: Option<f64>| figure.map(|figure| (figure * 1000.0).round() / 1000.0);
        let [cold_start_seconds, pod_capacity, request_seconds, late_debt] =
            [it.cold_start, it.capacity, it.request_seconds, it.debt].map(round);
        Self { cold_start_seconds, pod_capacity, request_seconds, late_debt }
    }
}

impl Spec {
    pub fn reference(&self) -> Reference {
        Reference {
            kind: self.scale_target_ref.kind.clone(),
            name: self.scale_target_ref.name.clone(),
        }
    }

    pub fn metric(&self) -> &str {
        self.target.as_ref().map_or("requests_waiting", |target| &target.metric)
    }
}

impl From<&GpuAutoscaler> for Autoscaler {
    fn from(GpuAutoscaler { spec, status, .. }: &GpuAutoscaler) -> Self {
        let recommendation = |status: &Status| {
            let holds = |kind: &str| {
                status.conditions.iter().any(|it| it.kind == kind && it.status == "True")
            };
            let decision = status
                .last_decision
                .as_ref()
                .filter(|_| holds(ACTIVE) && holds(METRICS_AVAILABLE))?;
            Some(Sample {
                value: decision.replicas.into(),
                time: decision.time.parse::<jiff::Timestamp>().ok()?.as_millisecond(),
            })
        };
        Self {
            target: spec.reference(),
            metrics: vec![Question {
                metric: spec.metric().into(),
                selector: Default::default(),
                about: Some(spec.reference()),
            }],
            acts: spec.mode == Mode::Auto,
            recommendation: status.as_ref().and_then(recommendation),
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::CustomResourceExt;

    #[test]
    fn the_charts_crd_is_the_generated_one() {
        let path =
            concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/gpuscale/crds/gpuautoscalers.yaml");
        let header = "# Generated by: UPDATE_CRD=1 cargo test -p gpuscale-server crd\n";
        let generated =
            header.to_owned() + &serde_saphyr::to_string(&super::GpuAutoscaler::crd()).unwrap();
        if std::env::var_os("UPDATE_CRD").is_some() {
            std::fs::write(path, &generated).unwrap();
        }
        assert_eq!(std::fs::read_to_string(path).unwrap(), generated);
    }
}
