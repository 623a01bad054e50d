//! A pod, reduced to what the value rules need.

use std::sync::Arc;

use super::node::{Digest, Spread};
use super::placement::Placement;
use super::reference::Reference;
use super::scrape_target::ScrapeTarget;
use crate::catalog::sharing::Scheme;
use crate::catalog::{Absence, PodKey};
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
    /// The containers that ask for GPUs, each with how many. A claim for a GPU or a fraction of one
    /// counts as 0, for "some".
    pub gpus: Vec<(String, u32)>,
    /// Of the names of those resources.
    pub gpu_kind: Digest,
    /// Each container with a ResourceClaim that it uses. The cluster adds those for GPUs to `gpus`.
    pub claims: Box<[(String, String)]>,
    /// The devices that those have been given.
    pub claimed_gpus: u32,
    pub sharing: Option<Scheme>,
    /// In a LeaderWorkerSet: the pods that its group should have, or 0 if it does not say.
    pub group_size: u32,
    /// Of a leader. The cluster keeps them up to date.
    pub workers: Box<[Arc<Pod>]>,
    pub phase: Phase,
    pub terminating: bool,
    pub ready: bool,
    /// When the Ready condition last changed. Times are milliseconds since the epoch.
    pub ready_changed: Option<i64>,
    /// When the last of its running containers started, or else when it was created.
    pub started: i64,
    /// How far in the future that start was when it was first seen, by its node's clock.
    pub clock_ahead: i64,
    pub all_containers_running: bool,
    /// Whether it is unready while its containers are ready. Only the node controller writes that,
    /// when a kubelet has gone silent.
    pub node_lost: bool,
    pub scrape_target: ScrapeTarget,
    pub created: i64,
    /// When it was given its node, if it has one.
    pub placed: i64,
    /// Of all its containers.
    pub restarts: u32,
    pub most_restarts: Restarts,
    /// The time in which its init containers ran.
    pub init_seconds: u32,
    pub spreads: Box<[Spread]>,
    /// Its resourceVersion, or 0 where that is no number.
    pub version: u64,
    /// Whether a container waits because it has crashed, or because of its image or its
    /// configuration.
    pub cannot_start: bool,
    /// Whether the scheduler finds no free GPU for it.
    pub lacks_gpus: bool,
    /// Only while it does.
    pub placement: Option<Box<Placement>>,
    /// While it is Pending: what the scheduler or its kubelet says.
    pub why_pending: Option<Box<str>>,
    /// Its `pod-deletion-cost`.
    pub deletion_cost: Option<i32>,
    /// The first 16 digits of its UID, by which a ReplicaSet orders pods that are much alike.
    pub uid_start: u64,
    /// Whether a container has a preStop hook, with which it can end its requests before it goes.
    pub has_pre_stop: bool,
}

/// The most of any one container, as a ReplicaSet compares them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Restarts {
    pub of_containers: u32,
    pub of_sidecars: u32,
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
    pub fn key(&self) -> PodKey {
        (self.namespace.clone(), self.name.clone())
    }

    /// Value rule 6. A pod that stopped being Ready while it ran is overloaded, and its load is
    /// real. A leader serves when all of its group does.
    pub fn serving(&self) -> Result<(), Absence> {
        self.serving_itself()?;
        for worker in &self.workers {
            let pod = || worker.name.clone();
            worker.serving().map_err(|why| Absence::OfWorker { pod: pod(), cause: why.into() })?;
        }
        if self.lacks_workers() { Err(Absence::WorkersMissing) } else { Ok(()) }
    }

    fn serving_itself(&self) -> Result<(), Absence> {
        match self.phase {
            _ if self.terminating => Err(Absence::Terminating),
            Phase::Finished => Err(Absence::Finished),
            Phase::Pending => Err(Absence::Pending),
            Phase::Running if self.ready => Ok(()),
            Phase::Running if self.node_lost => Err(Absence::NodeLost),
            Phase::Running if !self.all_containers_running => Err(Absence::ContainerDown),
            Phase::Running if self.ready_changed > Some(self.started) => Ok(()),
            Phase::Running => Err(Absence::Loading),
        }
    }

    /// Whether it keeps crashing, cannot start, or has lost its node. One restart may be a download
    /// that was tried again.
    pub fn has_failed(&self) -> bool {
        let is_broken = self.cannot_start || self.restarts > 1 || self.node_lost;
        (is_broken && self.serving_itself().is_err())
            || self.workers.iter().any(|worker| worker.has_failed())
    }

    /// Whether it counts as one of its workload's replicas.
    pub fn is_alive(&self) -> bool {
        !self.terminating && self.phase != Phase::Finished
    }

    /// By the server's clock. `None` unless it is Ready, with all of its workers.
    pub fn became_ready(&self) -> Option<i64> {
        let own = self.ready_changed.filter(|_| self.ready && !self.lacks_workers())?;
        let later = |last: i64, worker: &Arc<Pod>| Some(last.max(worker.became_ready()?));
        self.workers.iter().try_fold(own - self.clock_ahead, later)
    }

    /// Earlier samples are of another run. Samples are timed by the server's clock.
    pub fn first_sample_time(&self) -> i64 {
        self.started - self.clock_ahead
    }

    /// What its controller calls the pod template that it was made from.
    pub fn template(&self) -> Option<&str> {
        let keys = [
            "leaderworkerset.sigs.k8s.io/template-revision-hash",
            "pod-template-hash",
            "controller-revision-hash",
            "rollouts-pod-template-hash",
        ];
        keys.iter().find_map(|key| self.labels.get(*key)).map(String::as_str)
    }

    pub fn is_serving(&self) -> bool {
        self.serving().is_ok()
    }

    /// Whether the HPA counts this pod when it multiplies a `Value` ratio. It does count
    /// terminating ones.
    pub fn counts_as_ready(&self) -> bool {
        self.phase == Phase::Running && self.ready
    }

    /// Whether it has been given the GPUs that it asks for, and has not given them back.
    pub fn occupies_gpus(&self) -> bool {
        !self.gpus.is_empty() && !self.node.is_empty() && self.phase != Phase::Finished
    }

    /// With those of its claims. A fraction counts as one.
    pub fn gpus_held(&self) -> u32 {
        self.gpu_count().saturating_add(self.claimed_gpus).max(u32::from(!self.gpus.is_empty()))
    }

    pub fn gpu_count(&self) -> u32 {
        self.gpus.iter().fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }
}
