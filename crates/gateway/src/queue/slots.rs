//! The queue itself: the oldest request goes to the pod with the fewest, once that pod has room.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Nanoseconds on a clock that is never set.
pub type Moment = i64;
pub const MILLISECOND: Moment = 1_000_000;
pub const SECOND: Moment = 1000 * MILLISECOND;

pub type PodName = Arc<str>;
/// Each gateway pod counts its own.
pub type RequestId = u64;
/// The gateway pod that has a request's connection.
pub type Owner = u64;

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Waiting { since: Moment },
    At(PodName),
}

pub struct Grant {
    pub owner: Owner,
    pub request: RequestId,
    pub pod: PodName,
}

#[derive(Default)]
pub struct Slots {
    /// For each pod. `None` is no limit.
    pub limit: Option<u32>,
    pods: BTreeMap<PodName, PodLoad>,
    owners: BTreeMap<Owner, Requests>,
    grants: u64,
}

#[derive(Default)]
struct PodLoad {
    requests: u32,
    /// Each gateway pod judges for itself which pods it can use.
    open_to: Vec<Owner>,
    /// So that equally busy pods take turns.
    last_grant: u64,
}

#[derive(Default)]
struct Requests {
    places: foldhash::HashMap<RequestId, Place>,
    waiting: BTreeSet<(Moment, RequestId)>,
}

impl Slots {
    pub fn set_open(&mut self, owner: Owner, pod: &PodName, is_open: bool) {
        self.edit_pod(pod, |load| {
            load.open_to.retain(|other| *other != owner);
            load.open_to.extend(is_open.then_some(owner));
        });
    }

    pub fn open_pods(&self, owner: Owner) -> impl Iterator<Item = &PodName> {
        self.pods.iter().filter(move |(_, load)| load.open_to.contains(&owner)).map(|(pod, _)| pod)
    }

    /// Adds or moves a request, or with `None` removes it.
    pub fn put(&mut self, owner: Owner, request: RequestId, place: Option<Place>) {
        if let Some(Place::At(pod)) = &place {
            self.edit_pod(pod, |load| load.requests += 1);
        }
        let requests = self.owners.entry(owner).or_default();
        let before = requests.places.remove(&request);
        if let Some(Place::Waiting { since }) = before {
            requests.waiting.remove(&(since, request));
        }
        if let Some(Place::Waiting { since }) = place {
            requests.waiting.insert((since, request));
        }
        requests.places.extend(place.map(|place| (request, place)));
        if let Some(Place::At(pod)) = before {
            self.edit_pod(&pod, |load| load.requests -= 1);
        }
    }

    pub fn place(&self, owner: Owner, request: RequestId) -> Option<&Place> {
        self.owners.get(&owner)?.places.get(&request)
    }

    pub fn places(&self, owner: Owner) -> impl Iterator<Item = (RequestId, &Place)> {
        let places = self.owners.get(&owner).into_iter().flat_map(|requests| &requests.places);
        places.map(|(request, place)| (*request, place))
    }

    pub fn waiting(&self, owner: Owner) -> usize {
        self.owners.get(&owner).map_or(0, |requests| requests.waiting.len())
    }

    pub fn oldest_waiting(&self, owner: Owner) -> Option<Moment> {
        Some(self.owners.get(&owner)?.waiting.first()?.0)
    }

    pub fn forget(&mut self, owner: Owner) {
        for pod in Vec::from_iter(self.open_pods(owner).cloned()) {
            self.set_open(owner, &pod, false);
        }
        for place in self.owners.remove(&owner).unwrap_or_default().places.into_values() {
            if let Place::At(pod) = place {
                self.edit_pod(&pod, |load| load.requests -= 1);
            }
        }
    }

    /// Gives one request its slot, if any can have one.
    pub fn grant(&mut self) -> Option<Grant> {
        let candidates = self.owners.iter().filter_map(|(owner, requests)| {
            let (since, request) = *requests.waiting.first()?;
            Some((since, Grant { owner: *owner, request, pod: self.emptiest_pod(*owner)? }))
        });
        let (_, grant) = candidates.min_by_key(|(since, _)| *since)?;
        self.put(grant.owner, grant.request, Some(Place::At(grant.pod.clone())));
        self.grants += 1;
        self.pods.get_mut(&grant.pod)?.last_grant = self.grants;
        Some(grant)
    }

    fn emptiest_pod(&self, owner: Owner) -> Option<PodName> {
        let limit = self.limit.unwrap_or(u32::MAX);
        (self.pods.iter())
            .filter(|(_, load)| load.requests < limit && load.open_to.contains(&owner))
            .min_by_key(|(_, load)| (load.requests, load.last_grant))
            .map(|(pod, _)| pod.clone())
    }

    fn edit_pod(&mut self, pod: &PodName, change: impl FnOnce(&mut PodLoad)) {
        let load = self.pods.entry(pod.clone()).or_default();
        change(load);
        if load.requests == 0 && load.open_to.is_empty() {
            self.pods.remove(pod);
        }
    }
}
