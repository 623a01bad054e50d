//! Why there is no value (value rule 1).

use std::time::Duration;

use crate::field::Fault;
use crate::metric::did_you_mean;

/// Shown to users as is, in the HPA's conditions and events, so each variant names the broken link.
///
/// The text stays the same while the cause does, or Kubernetes could not merge the events. It names
/// nothing in another namespace than the one asked about.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr)]
pub enum Absence {
    #[error("there is no metric named \"{name}\"{}", or_else(did_you_mean(.closest), METRIC_NAMES))]
    UnknownMetric { name: String, closest: Option<String> },
    #[error("there is no {kind} named \"{name}\" in this namespace")]
    NoSuchObject { kind: String, name: String },
    #[error("no pod in this namespace matches the selector {selector}")]
    NoMatch { selector: String },
    #[error("{subject} has no pods")]
    NoPods { subject: String },
    #[error("no {kind} in this namespace matches the selector")]
    NoObjects { kind: &'static str },
    #[error(
        "Service \"{service}\" stands for no single workload: {workloads} workloads in this namespace hold GPUs, \
         and not exactly one HPA names it; use a Pods metric instead"
    )]
    AmbiguousService { service: String, workloads: usize },

    #[error("pod {pod}{}: {cause}", others(*.more))]
    OfPod { pod: String, more: usize, cause: Box<Absence> },
    #[error(
        "only {read} of {serving} serving pods have a reading, and a total needs more than half; {cause}"
    )]
    TooFewRead { read: usize, serving: usize, cause: Box<Absence> },
    #[error(
        "no pod is Ready, so there is no value for each Ready pod; the total, with the suffix _sum, still works"
    )]
    NoneReady,

    #[error(
        "no GpuAutoscaler has a recent answer for this object; the status of one that targets it says why"
    )]
    NoRecommendation,

    #[error("it is still Pending")]
    Pending,
    #[error("it has not been Ready since its containers started")]
    Loading,
    #[error("one of its containers is not running")]
    ContainerDown,
    #[error("it has finished")]
    Finished,
    #[error("it is terminating")]
    Terminating,
    #[error("it holds no GPU")]
    NoGpu,
    #[error("it has no container that holds a GPU and matches the metric selector")]
    NoContainer,

    #[error(
        "no GPU exporter covers node {node}; run gpuscale's agent or dcgm-exporter there, or use --exporter"
    )]
    NoSource { node: String },
    #[error(
        "an exporter on node {node} is not trusted, because {why}; mend that, or name it with --exporter"
    )]
    Untrusted { node: String, why: &'static str },
    #[error("{exporter} has not been read yet")]
    NotReadYet { exporter: String },
    #[error("{exporter} cannot be read: {cause}")]
    Unreadable { exporter: String, cause: String },
    #[error("{exporter} is frozen: its energy counter has stood still for 3 minutes; restart it")]
    Frozen { exporter: String },
    #[error("{exporter} publishes no GPU metrics; its log should say why")]
    NoGpuMetrics { exporter: String },
    #[error(
        "{exporter} names no pods, and the node's GPUs are not all held by one workload; set \
         DCGM_EXPORTER_KUBERNETES=true on it (on GKE also DCGM_EXPORTER_KUBERNETES_GPU_ID_TYPE=device-name)"
    )]
    NamesNoPods { exporter: String },
    #[error(
        "{agent} does not list it as a GPU's holder; if that lasts, the agent's log says whether the GPU or the kubelet fails"
    )]
    NotAttributed { agent: String },
    #[error(
        "{exporter} names no pods, so its GPUs cannot be told from those of a pod there that is not serving"
    )]
    MixedNode { exporter: String },
    #[error(
        "{exporter} names other pods but not this one; on a shared GPU it needs --kubernetes-virtual-gpus"
    )]
    NotNamed { exporter: String },
    #[error(
        "{exporter} does not publish {metric} for its GPU: the hardware lacks it, or it is switched off{}",
        .instead.map(|name| format!("; {name} works there")).unwrap_or_default()
    )]
    Unsupported { exporter: String, metric: String, instead: Option<&'static str> },
    #[error(
        "no page of a known inference server is found for it; switch the server's metrics on, or set the pod's \
         gpuscale.dev/port and gpuscale.dev/path, or name its series with gpuscale.dev/requests-in-flight"
    )]
    NoServer,
    #[error("{server} does not publish {metric}; it has {offered}")]
    ServerLacks { server: &'static str, metric: String, offered: String },
    #[error("its reading of {field} is dropped, because {fault}")]
    Dropped { field: String, fault: Fault },
    #[error("its newest sample is timestamped over {} s ago; check the source and its clock", .limit.as_secs())]
    OldSamples { limit: Duration },
    #[error("there is no sample since its containers started")]
    NoSampleSinceStart,
}

const METRIC_NAMES: &str = "; the names are gpu_utilization, gpu_memory_used_mib, requests_running, requests_waiting, requests_in_flight, \
     kv_cache_utilization and DCGM_FI_*, and --alias adds others";

fn or_else(text: String, otherwise: &str) -> String {
    if text.is_empty() { otherwise.to_owned() } else { text }
}

fn others(more: usize) -> String {
    if more == 0 { String::new() } else { format!(" (and {more} more without a value)") }
}

impl Absence {
    /// The name of the innermost cause, such as `NoSource`. It is offered in `/metrics` and to
    /// `doctor`, so it stays.
    pub fn code(&self) -> &'static str {
        match self {
            Self::OfPod { cause, .. } | Self::TooFewRead { cause, .. } => cause.code(),
            other => other.into(),
        }
    }

    /// Of several causes, the one furthest along the chain from pod to reading says the most.
    pub(crate) fn depth(&self) -> u8 {
        match self {
            Self::Finished | Self::Terminating => 0,
            Self::NoGpu | Self::NoContainer => 1,
            Self::Pending => 2,
            Self::Loading | Self::ContainerDown => 3,
            Self::NoSource { .. } | Self::NoServer => 4,
            Self::Untrusted { .. } => 5,
            Self::NotReadYet { .. } | Self::NoGpuMetrics { .. } => 6,
            Self::NamesNoPods { .. }
            | Self::MixedNode { .. }
            | Self::NotNamed { .. }
            | Self::NotAttributed { .. } => 7,
            Self::Unsupported { .. } => 8,
            Self::Unreadable { .. } | Self::Frozen { .. } => 9,
            _ => 10,
        }
    }
}
