//! Which containers hold which devices, and since when.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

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

    /// The pods that share this device. Up to Kubernetes 1.33 the kubelet lists finished pods too,
    /// so two holders of a device that cannot be shared are a past and a present one.
    pub fn sharing(&self, ids: &[DeviceId]) -> BTreeSet<PodName> {
        self.of(ids)
            .filter(|(assignment, _)| assignment.shareable)
            .map(|(it, _)| it.pod.clone())
            .collect()
    }

    /// Whom a reading that began at `since` is published for, where the empty list is "nobody's". A
    /// reading that spans a change of hands would give one pod another's work, so it is `None` or
    /// leaves the newcomer out.
    pub fn of_reading(&self, ids: &[DeviceId], since: Instant) -> Option<Vec<(&PodName, &str)>> {
        let all: BTreeMap<_, _> =
            self.of(ids).map(|(it, seen)| ((&it.pod, it.container.as_str()), *seen)).collect();
        let settled: Vec<_> =
            all.iter().filter(|(_, seen)| **seen <= since).map(|(holder, _)| *holder).collect();
        (!settled.is_empty() || all.is_empty()).then_some(settled)
    }
}
