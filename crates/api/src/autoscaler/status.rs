//! What the controller says of a GpuAutoscaler.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bursts::Bursts;
use super::vocabulary::vocabulary;

#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: Option<i64>,
    pub current_replicas: Option<i32>,
    pub last_decision: Option<LastDecision>,
    /// What the policy has found out. A new leader starts from it.
    pub learned: Option<LearnedFigures>,
    /// What those figures were learned from. They are not trusted of anything else.
    pub learned_from: Option<LearnedFrom>,
    /// Where the time went in the latest start of each kind.
    pub starts: Option<Starts>,
    /// Under an objective: the bursts that it has seen, and those that it expects.
    pub bursts: Option<Bursts>,
    /// The percentage of requests that kept the objective's limits.
    pub attainment: Option<Attainment>,
    /// The removal or replacement of pods that is under way, or the sleep.
    pub plan: Option<Plan>,
    /// The pods that are about to go. Gateways give them no new requests.
    pub draining: Option<Vec<String>>,
    /// Set just before the workload is taken to 0 replicas. Only then does a gateway wake it.
    pub asleep_since: Option<String>,
    /// What the pods list to a caller with no key, or behind a shared gateway what their pages name.
    pub models: Option<Vec<String>>,
    /// True where the pods list their models only to some callers. No gateway then lists them to others.
    pub models_are_private: Option<bool>,
    /// The last 30 scalings, oldest first.
    #[serde(default)]
    pub history: Vec<Scaling>,
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, JsonSchema, Deserialize, Serialize)]
pub struct Plan {
    /// The gateway's pods echo it.
    pub id: i64,
    pub reason: PlanReason,
    /// Surge: replacements start. Close: gateways stop sending. Empty: requests end. Write: the
    /// replicas are being lowered. Done: they have been.
    pub phase: Phase,
    /// The replicas before the pods go, and after.
    pub from: u32,
    pub to: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, JsonSchema, Deserialize, Serialize)]
pub enum PlanReason {
    Spare,
    Sleep,
    Replace,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema, Deserialize, Serialize,
)]
pub enum Phase {
    Surge,
    Close,
    Empty,
    Write,
    Done,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, JsonSchema, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Attainment {
    pub last_hour: Option<f64>,
    pub last_day: Option<f64>,
    /// The requests that these are of.
    pub requests_last_hour: Option<f64>,
    pub requests_last_day: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, JsonSchema, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Starts {
    pub on_free_gpu: Option<StartPhases>,
    pub on_new_node: Option<StartPhases>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, JsonSchema, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StartPhases {
    /// From the pod's creation until its node's, if that came later.
    pub machine_seconds: u32,
    /// From then until the pod had its node.
    pub placement_seconds: u32,
    /// From then until its containers ran, without the init containers' time. It is mostly the pull.
    pub image_seconds: u32,
    pub init_seconds: u32,
    /// From then until it was Ready.
    pub load_seconds: u32,
}

#[derive(Clone, Debug, PartialEq, JsonSchema, Deserialize, Serialize)]
pub struct Scaling {
    pub time: String,
    pub from: i32,
    pub to: i32,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, JsonSchema, Deserialize, Serialize)]
pub struct LearnedFrom {
    pub target: String,
    /// The hash of the pod template, or empty where the pods have none.
    pub template: String,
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
    /// From a pod's creation until it is Ready, on a free GPU.
    pub cold_start_seconds: Option<f64>,
    /// The same where it waits for a new node.
    pub new_node_start_seconds: Option<f64>,
    /// The requests that one pod runs at once.
    pub pod_capacity: Option<f64>,
    /// The most that a pod has lately run, while none has been seen full.
    pub most_running: Option<f64>,
    /// The most that a pod can run with few enough late, where long prompts make that less than it has room for.
    pub requests_in_time: Option<f64>,
    /// A gateway gives a pod a batch request while that has fewer requests than this.
    pub batch_limit: Option<u32>,
    pub request_seconds: Option<f64>,
    /// The mean length of an answer.
    pub answer_tokens: Option<f64>,
    /// The time per token of a request that runs alone on its pod.
    pub token_seconds: Option<f64>,
    /// What each further request on that pod adds to it.
    pub token_seconds_per_request: Option<f64>,
    /// Late requests beyond the objective, in hours' worth of its allowance. Below 0 it is credit.
    pub late_debt: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, JsonSchema, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    #[schemars(with = "String")]
    pub kind: ConditionKind,
    #[schemars(with = "String")]
    pub status: ConditionStatus,
    #[schemars(with = "String")]
    pub reason: ConditionReason,
    pub message: String,
    pub last_transition_time: String,
}

vocabulary! {
    ConditionKind {
        Active,
        GatewayAvailable,
        GpusAvailable,
        MetricsAvailable,
        ModelsRouted,
        ObjectiveMet,
        ReplicasAvailable,
        SchedulesValid,
        WithinLimits,
    }
}

vocabulary! {
    ConditionStatus {
        True,
        False,
        Unknown,
    }
}

vocabulary! {
    ConditionReason {
        // Active
        Scaling,
        Recommending,
        WaitingForReadings,
        NoTarget,
        ScaledToZero,
        Asleep,
        Draining,
        Replacing,
        InvalidSpec,
        OtherAutoscaler,
        CannotScale,
        // GatewayAvailable
        Heard,
        NoGateway,
        NotInPath,
        SelectorMerged,
        GatewayUnheard,
        CannotDrain,
        // GpusAvailable
        Scheduled,
        PendingForGpus,
        // MetricsAvailable
        Read,
        NoReadings,
        // ModelsRouted
        Routed,
        NameTaken,
        NoModels,
        // ObjectiveMet, which also has PendingForGpus, NoReadings and AtMaxReplicas
        InTime,
        NoRequests,
        Surge,
        Waking,
        Bursts,
        ReplicasMissing,
        NotApplied,
        RequestsFailed,
        NotStreamed,
        TooSlowWhenIdle,
        NotMeasurable,
        BatchLate,
        // ReplicasAvailable
        Present,
        PodsUnseen,
        PodsUnread,
        PodHung,
        NodeLost,
        PodsCrashing,
        PodsNotCreated,
        PodsNotReady,
        NotReplaced,
        // SchedulesValid
        Valid,
        InvalidSchedule,
        // WithinLimits
        Within,
        AtMaxReplicas,
    }
}

impl LearnedFigures {
    /// A little over the capacity. At just that, the engine would never queue, and a figure that is
    /// too low could not rise.
    pub fn pod_limit(&self) -> Option<u32> {
        let capacity = self.pod_capacity.filter(|it| (0.5..1e6).contains(it))?;
        Some((1.1 * capacity.round()) as u32 + 1)
    }
}

impl Status {
    pub fn condition(&self, kind: &ConditionKind) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == *kind)
    }

    pub fn holds(&self, kind: &ConditionKind) -> bool {
        self.condition(kind).is_some_and(|condition| condition.status == ConditionStatus::True)
    }
}
