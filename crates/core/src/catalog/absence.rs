//! Why there is no value (value rule 1).

use std::time::Duration;

use gpuscale_api::reason::{Code, Details, Reason};

use super::field::Fault;
use super::names::UnknownMetric;
use super::source::{ReadFailure, SourceId};

/// Shown to users as is, in the HPA's conditions and events, so each variant names the broken link.
///
/// The text stays the same while the cause does, or Kubernetes could not merge the events. It names
/// nothing in another namespace than the one asked about.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Absence {
    #[error(transparent)]
    UnknownMetric(#[from] UnknownMetric),
    #[error("there is no {kind} named \"{name}\" in this namespace")]
    NoSuchObject { kind: String, name: String },
    #[error("no pod in this namespace matches the selector {selector}")]
    NoMatch { selector: String },
    #[error("{subject} has no pods")]
    NoPods { subject: String },
    #[error("no {kind} in this namespace matches the selector")]
    NoObjects { kind: &'static str },
    #[error(
        "Service \"{service}\" stands for no single workload: {workloads} workloads in this \
         namespace hold GPUs, and not exactly one HPA names it; use a Pods metric instead"
    )]
    AmbiguousService { service: String, workloads: usize },

    #[error("pod {pod}{}: {cause}", others(*.more))]
    OfPod { pod: String, more: usize, cause: Box<Absence> },
    #[error(
        "only {read} of {serving} serving pods have a reading, and a total needs more than half; \
         {cause}"
    )]
    TooFewRead { read: usize, serving: usize, cause: Box<Absence> },
    #[error(
        "no pod is Ready, so there is no value for each Ready pod; the total, with the suffix \
         _sum, still works"
    )]
    NoneReady,
    #[error("the total would shrink the workload, and may be too low, because {0}")]
    InDoubt(Doubt),
    #[error(
        "the total would grow the workload for a backlog, though the replicas that are asked for \
         can keep up with the requests that arrive"
    )]
    OnlyBacklog,

    #[error(
        "no GpuAutoscaler has a recent answer for this object; the status of one that targets it \
         says why"
    )]
    NoRecommendation,

    #[error("its worker {pod}: {cause}")]
    OfWorker { pod: String, cause: Box<Absence> },
    #[error("its group does not have all of its workers yet")]
    WorkersMissing,
    #[error("it is still Pending")]
    Pending,
    #[error("it has not been Ready since its containers started")]
    Loading,
    #[error("one of its containers is not running")]
    ContainerDown,
    #[error("its node has stopped answering")]
    NodeLost,
    #[error("its engine has hung: it holds requests and ends none, while the other pods' do")]
    Hung,
    #[error("it has finished")]
    Finished,
    #[error("it is terminating")]
    Terminating,
    #[error("it holds no GPU")]
    NoGpu,
    #[error("it has no container that holds a GPU and matches the metric selector")]
    NoContainer,

    #[error(
        "no GPU exporter covers node {node}; run gpuscale's agent or dcgm-exporter there, or use \
         --exporter"
    )]
    NoSource { node: String },
    #[error(
        "an exporter on node {node} is not trusted, because {why}; mend that, or name it with \
         --exporter"
    )]
    Untrusted { node: String, why: &'static str },
    #[error("{0} has not been read yet")]
    NotReadYet(SourceId),
    #[error("{id} cannot be read: {failure}")]
    Unreadable { id: SourceId, failure: ReadFailure },
    #[error("{0} cannot be read: its last read is overdue")]
    Overdue(SourceId),
    #[error("{0} is frozen: its energy counter has stood still for 3 minutes; restart it")]
    Frozen(SourceId),
    #[error("{0} publishes no GPU metrics; its log should say why")]
    NoGpuMetrics(SourceId),
    #[error(
        "{0} names no pods, and the node's GPUs are not all held by one workload; set \
         DCGM_EXPORTER_KUBERNETES=true on it (on GKE also \
         DCGM_EXPORTER_KUBERNETES_GPU_ID_TYPE=device-name)"
    )]
    NamesNoPods(SourceId),
    #[error(
        "{0} does not list it as a GPU's holder; if that lasts, the agent's log says whether the \
         GPU or the kubelet fails"
    )]
    NotAttributed(SourceId),
    #[error(
        "{0} names no pods, so its GPUs cannot be told from those of a pod there that is not \
         serving"
    )]
    MixedNode(SourceId),
    #[error(
        "{0} names other pods but not this one; on a shared GPU it needs --kubernetes-virtual-gpus"
    )]
    NotNamed(SourceId),
    #[error(
        "HAMi or Volcano shares its GPU, and no monitor of theirs (port 9394) that is read names \
         it; that begins once it uses the GPU"
    )]
    NotInMonitor,
    #[error(
        "KAI shares its GPU, and no process of it has been seen there; that takes gpuscale's agent \
         with agent.perPodShares"
    )]
    NotTraced,
    #[error("one of its GPUs has no reading, and a sum over the others would be too low")]
    DeviceMissing,
    #[error(
        "{id} does not publish {metric} for its GPU: the hardware lacks it, or it is switched \
         off{}",
        .instead.map(|name| format!("; {name} works there")).unwrap_or_default()
    )]
    Unsupported { id: SourceId, metric: String, instead: Option<&'static str> },
    #[error(
        "no page of a known inference server is found for it; switch the server's metrics on, or \
         set the pod's gpuscale.dev/port and gpuscale.dev/path, or name its series with \
         gpuscale.dev/requests-in-flight"
    )]
    NoEngine,
    #[error("the gateway's pod {pod} is not heard: {why}")]
    GatewayUnheard { pod: String, why: String },
    #[error(
        "{engine} does not publish {metric}; it has {offered}, and a gateway can count any server's requests"
    )]
    EngineLacks { engine: &'static str, metric: String, offered: String },
    #[error("its page has {series}, but {why}")]
    UnusableSeries { series: String, why: &'static str },
    #[error("its page has {series}, but none of its series matches the metric selector")]
    NoSeriesMatches { series: String },
    #[error("a rate takes readings over 2 s, and it has not been read for that long")]
    NoRateYet,
    #[error("what it would be divided by is 0, as when requests wait and none ends")]
    NoDivisor,
    #[error("its reading of {field} is dropped, because {fault}")]
    Dropped { field: String, fault: Fault },
    #[error(
        "its newest sample is timestamped over {} s ago; check the source and its clock",
        .limit.as_secs()
    )]
    OldSamples { limit: Duration },
    #[error("there is no sample since its containers started")]
    NoSampleSinceStart,
}

/// Why a total may be less than the demand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Doubt {
    #[error("gpuscale's list of pods is out of date")]
    Unseen,
    #[error("a serving pod has no reading")]
    Unread,
    #[error("not all replicas are serving, and those that are have no room to spare")]
    NotServing,
    #[error("a pod is full, and refuses requests")]
    Refusing,
    #[error("it has not settled, and the HPA has no earlier value to weigh it against")]
    FirstValue,
}

fn others(more: usize) -> String {
    if more == 0 { String::new() } else { format!(" (and {more} more without a value)") }
}

impl Absence {
    /// Without details, for a list.
    pub fn brief_reason(&self) -> Reason {
        Reason { code: self.code(), message: self.to_string(), details: Details::default() }
    }

    pub fn reason(&self) -> Reason {
        Reason { details: self.details(), ..self.brief_reason() }
    }

    /// Of the innermost cause.
    pub fn code(&self) -> Code {
        match self {
            Self::OfPod { cause, .. } | Self::TooFewRead { cause, .. } => cause.code(),
            Self::OfWorker { cause, .. } => cause.code(),
            Self::WorkersMissing => Code::Pending,
            Self::NotInMonitor | Self::NotTraced => Code::NoShare,
            Self::DeviceMissing => Code::NotAttributed,
            Self::UnknownMetric(_) => Code::UnknownMetric,
            Self::NoSuchObject { .. } => Code::NoSuchObject,
            Self::NoMatch { .. } => Code::NoMatch,
            Self::NoPods { .. } => Code::NoPods,
            Self::NoObjects { .. } => Code::NoObjects,
            Self::AmbiguousService { .. } => Code::AmbiguousService,
            Self::NoneReady => Code::NoneReady,
            Self::InDoubt(_) | Self::OnlyBacklog => Code::InDoubt,
            Self::NodeLost => Code::NodeLost,
            Self::Hung => Code::Hung,
            Self::NoRecommendation => Code::NoRecommendation,
            Self::Pending => Code::Pending,
            Self::Loading => Code::Loading,
            Self::ContainerDown => Code::ContainerDown,
            Self::Finished => Code::Finished,
            Self::Terminating => Code::Terminating,
            Self::NoGpu => Code::NoGpu,
            Self::NoContainer => Code::NoContainer,
            Self::NoSource { .. } => Code::NoSource,
            Self::Untrusted { .. } => Code::Untrusted,
            Self::NotReadYet(_) => Code::NotReadYet,
            Self::Unreadable { .. } | Self::Overdue(_) => Code::Unreadable,
            Self::Frozen(_) => Code::Frozen,
            Self::NoGpuMetrics(_) => Code::NoGpuMetrics,
            Self::NamesNoPods(_) => Code::NamesNoPods,
            Self::NotAttributed(_) => Code::NotAttributed,
            Self::MixedNode(_) => Code::MixedNode,
            Self::NotNamed(_) => Code::NotNamed,
            Self::Unsupported { .. } => Code::Unsupported,
            Self::NoEngine => Code::NoServer,
            Self::GatewayUnheard { .. } => Code::GatewayUnheard,
            Self::EngineLacks { .. } => Code::ServerLacks,
            Self::Dropped { .. }
            | Self::UnusableSeries { .. }
            | Self::NoSeriesMatches { .. }
            | Self::NoDivisor => Code::Dropped,
            Self::OldSamples { .. } => Code::OldSamples,
            Self::NoSampleSinceStart | Self::NoRateYet => Code::NoSampleSinceStart,
        }
    }

    fn details(&self) -> Details {
        let about = |id: &SourceId| Details { source: Some(id.kind()), ..Details::default() };
        match self {
            Self::OfPod { cause, .. } | Self::TooFewRead { cause, .. } => cause.details(),
            Self::OfWorker { cause, .. } => cause.details(),
            Self::UnknownMetric(unknown) => {
                Details { suggestion: unknown.closest.clone(), ..Details::default() }
            }
            Self::Unreadable { id, failure } => {
                Details { failure: Some(failure.kind.clone()), ..about(id) }
            }
            Self::NotReadYet(id)
            | Self::Overdue(id)
            | Self::Frozen(id)
            | Self::NoGpuMetrics(id)
            | Self::NamesNoPods(id)
            | Self::NotAttributed(id)
            | Self::MixedNode(id)
            | Self::NotNamed(id)
            | Self::Unsupported { id, .. } => about(id),
            _ => Details::default(),
        }
    }

    /// Of two causes, the one further along the chain from pod to reading says more.
    pub(crate) fn says_more_than(&self, other: &Self) -> bool {
        self.depth() > other.depth()
    }

    fn depth(&self) -> u8 {
        match self {
            Self::Finished | Self::Terminating => 0,
            Self::NoGpu | Self::NoContainer => 1,
            Self::OfWorker { cause, .. } => cause.depth(),
            Self::Pending | Self::WorkersMissing => 2,
            Self::Loading | Self::ContainerDown | Self::NodeLost => 3,
            Self::NoSource { .. } | Self::NoEngine | Self::UnknownMetric(_) => 4,
            Self::Untrusted { .. } => 5,
            Self::NotReadYet(_) | Self::NoGpuMetrics(_) => 6,
            Self::NamesNoPods(_)
            | Self::MixedNode(_)
            | Self::NotNamed(_)
            | Self::NotAttributed(_) => 7,
            Self::Unsupported { .. } => 8,
            Self::Unreadable { .. } | Self::Overdue(_) | Self::Frozen(_) => 9,
            _ => 10,
        }
    }
}
