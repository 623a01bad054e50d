//! A pod, reduced to what the value rules need.

use std::sync::Arc;

use crate::absence::Absence;
use crate::locator::Locator;
use crate::selector::Labels;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    /// Shared with the pods that have the same.
    pub labels: Arc<Labels>,
    /// Empty until the pod is scheduled.
    pub node: String,
    pub controller: Option<Reference>,
    /// The containers that ask for GPUs, each with how many. A resource claim counts as 0, for
    /// "some".
    pub gpus: Vec<(String, u32)>,
    pub phase: Phase,
    pub terminating: bool,
    pub ready: bool,
    /// When the Ready condition last changed. Times are milliseconds since the epoch.
    pub ready_changed: Option<i64>,
    /// When the last of its running containers started, or else when it was created.
    pub started: i64,
    pub all_containers_running: bool,
    pub locator: Locator,
    pub created: i64,
    /// Of all its containers.
    pub restarts: u32,
    /// Whether a container waits because it has crashed, or because of its image or its
    /// configuration.
    pub cannot_start: bool,
    /// Whether the scheduler finds no free GPU for it.
    pub lacks_gpus: bool,
    /// Its `pod-deletion-cost`.
    pub deletion_cost: Option<i32>,
}

/// Another object in the same namespace.
#[derive(
    Clone,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct Reference {
    pub kind: String,
    pub name: String,
}

impl Reference {
    /// Kubernetes takes a kind in lower case too.
    pub fn is(&self, other: &Self) -> bool {
        self.name == other.name && self.kind.eq_ignore_ascii_case(&other.kind)
    }
}

/// Whether the scheduler's message on a pod that it cannot place blames the GPUs.
pub fn blames_gpus(message: &str) -> bool {
    ["Insufficient nvidia.com/", "Insufficient amd.com/", "cannot allocate all claims"]
        .iter()
        .any(|it| message.contains(it))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Finished,
}

impl Pod {
    pub fn key(&self) -> (String, String) {
        (self.namespace.clone(), self.name.clone())
    }

    /// Value rule 6. A pod that stopped being Ready while it ran is overloaded, and its load is
    /// real.
    pub fn serving(&self) -> Result<(), Absence> {
        match self.phase {
            _ if self.terminating => Err(Absence::Terminating),
            Phase::Finished => Err(Absence::Finished),
            Phase::Pending => Err(Absence::Pending),
            Phase::Running if self.ready => Ok(()),
            Phase::Running if !self.all_containers_running => Err(Absence::ContainerDown),
            Phase::Running if self.ready_changed > Some(self.started) => Ok(()),
            Phase::Running => Err(Absence::Loading),
        }
    }

    /// Whether the HPA counts this pod when it multiplies a `Value` ratio. It does count
    /// terminating ones.
    pub fn counts_as_ready(&self) -> bool {
        self.phase == Phase::Running && self.ready
    }

    pub fn gpu_count(&self) -> u32 {
        self.gpus.iter().fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }
}

/// A set of pods in order of namespace and name. Each index of the cluster shares the same objects.
#[derive(Debug, Default)]
pub(crate) struct Pods(Vec<Arc<Pod>>);

impl Pods {
    pub const NONE: Self = Self(Vec::new());

    fn position(&self, pod: &Pod) -> Result<usize, usize> {
        self.0.binary_search_by_key(&(&pod.namespace, &pod.name), |it| (&it.namespace, &it.name))
    }

    pub fn insert(&mut self, pod: Arc<Pod>) {
        match self.position(&pod) {
            Ok(at) => self.0[at] = pod,
            Err(at) => self.0.insert(at, pod),
        }
    }

    pub fn remove(&mut self, pod: &Pod) -> &Self {
        if let Ok(at) = self.position(pod) {
            self.0.remove(at);
        }
        self
    }

    /// For the pods of one namespace.
    pub fn named(&self, name: &str) -> Option<&Arc<Pod>> {
        self.0.get(self.0.binary_search_by(|it| it.name.as_str().cmp(name)).ok()?)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Pod> {
        self.0.iter().map(Arc::as_ref)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
