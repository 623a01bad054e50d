//! Which containers hold which devices, and since when.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use gpuscale_core::catalog::sharing::is_reservation;

use crate::device_id::DeviceId;

/// How long the last list stands while the kubelet gives no new one. Pods outlive a kubelet's
/// restart.
const LIST_LIFETIME: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Assignment {
    pub device: DeviceId,
    pub pod: PodName,
    pub container: String,
    /// Whether other pods can hold the device at the same time.
    pub shareable: bool,
}

/// The pods that may have processes on a device.
pub enum Users {
    These(BTreeSet<PodName>),
    /// The kubelet knows only of KAI's reservation.
    Unlisted,
}

impl Users {
    pub fn may_include(&self, pod: &PodName) -> bool {
        match self {
            Self::These(pods) => pods.contains(pod),
            Self::Unlisted => !is_reservation(&pod.name),
        }
    }
}

#[derive(Default)]
pub struct Holders {
    listed: Option<Instant>,
    pub kubelet_answers: bool,
    /// Each with the time when it was first seen.
    assignments: HashMap<Assignment, Instant>,
}

impl Holders {
    pub fn update(&mut self, list: Vec<Assignment>) {
        let (now, old) = (Instant::now(), std::mem::take(&mut self.assignments));
        let since = |assignment: &Assignment| old.get(assignment).copied().unwrap_or(now);
        self.assignments =
            list.into_iter().map(|assignment| (assignment.clone(), since(&assignment))).collect();
        (self.listed, self.kubelet_answers) = (Some(now), true);
    }

    fn of<'a>(&'a self, ids: &[DeviceId]) -> impl Iterator<Item = (&'a Assignment, &'a Instant)> {
        let current = self.listed.is_some_and(|listed| listed.elapsed() < LIST_LIFETIME);
        self.assignments
            .iter()
            .filter(move |(assignment, _)| current && ids.contains(&assignment.device))
    }

    pub fn users(&self, ids: &[DeviceId]) -> Users {
        if self.of(ids).any(|(it, _)| is_reservation(&it.pod.name)) {
            return Users::Unlisted;
        }
        Users::These(self.of(ids).map(|(it, _)| it.pod.clone()).collect())
    }

    /// Up to Kubernetes 1.33 the kubelet lists finished pods too, so two holders of a device that
    /// cannot be shared are a past and a present one.
    pub fn is_shared(&self, ids: &[DeviceId]) -> bool {
        let sharing = self.of(ids).filter(|(assignment, _)| assignment.shareable);
        BTreeSet::from_iter(sharing.map(|(assignment, _)| &assignment.pod)).len() > 1
    }

    /// Whether a pod has an id of the form `UUID-N`.
    pub fn has_virtual_ids(&self, uuid: &str) -> bool {
        self.assignments.keys().any(|assignment| match &assignment.device {
            DeviceId::Uuid(id) => id.strip_prefix(uuid).is_some_and(|rest| rest.starts_with('-')),
            _ => false,
        })
    }

    /// Whom a reading that began at `since` is published for, where the empty list is "nobody's". A
    /// reading that spans a change of hands would give one pod another's work, so it is `None` or
    /// leaves the newcomer out.
    pub fn of_reading(&self, ids: &[DeviceId], since: Instant) -> Option<Vec<(&PodName, &str)>> {
        let working = self.of(ids).filter(|(it, _)| !is_reservation(&it.pod.name));
        let all: BTreeMap<_, _> =
            working.map(|(it, seen)| ((&it.pod, it.container.as_str()), *seen)).collect();
        let settled: Vec<_> =
            all.iter().filter(|(_, seen)| **seen <= since).map(|(holder, _)| *holder).collect();
        (!settled.is_empty() || all.is_empty()).then_some(settled)
    }
}
