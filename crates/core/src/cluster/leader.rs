//! The groups of a LeaderWorkerSet, each of which is one replica. They are known by their labels.

use std::sync::Arc;

use super::pod::Pod;

pub const GROUP_SIZE: &str = "leaderworkerset.sigs.k8s.io/size";
const SET: &str = "leaderworkerset.sigs.k8s.io/name";
const GROUP: &str = "leaderworkerset.sigs.k8s.io/group-index";
const MEMBER: &str = "leaderworkerset.sigs.k8s.io/worker-index";
/// Of one leader. Labels are anyone's to write.
pub(super) const WORKER_LIMIT: usize = 1024;

/// The set's name and the group's index.
pub(super) type GroupKey = (String, String);

impl Pod {
    pub(super) fn leader_worker_set(&self) -> Option<&str> {
        self.labels.get(SET).map(String::as_str)
    }

    pub(super) fn group_key(&self) -> Option<GroupKey> {
        Some((self.labels.get(SET)?.clone(), self.labels.get(GROUP)?.clone()))
    }

    pub(super) fn is_leader(&self) -> bool {
        self.labels.get(MEMBER).is_some_and(|index| index == "0")
    }

    pub(super) fn lacks_workers(&self) -> bool {
        self.workers.len() + 1 < self.group_size as usize && self.is_leader()
    }

    /// For a leader, one pod with the troubles of all of its group. Any other stays as it is.
    pub fn as_replica(self: &Arc<Self>) -> Arc<Self> {
        if self.workers.is_empty() {
            return self.clone();
        }
        let mut replica = Self::clone(self);
        for worker in &self.workers {
            replica.restarts = replica.restarts.max(worker.restarts);
            replica.cannot_start |= worker.cannot_start;
            replica.lacks_gpus |= worker.lacks_gpus;
            replica.node_lost |= worker.node_lost;
            if self.ready {
                replica.ready_changed = replica.ready_changed.max(worker.ready_changed);
            }
        }
        replica.into()
    }
}
