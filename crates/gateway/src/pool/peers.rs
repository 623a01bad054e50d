//! Makes one queue of several gateway pods. One of them, the granter, keeps the others' requests
//! beside its own, and hands out the slots. Each carries its own bytes, so a pod that dies takes only
//! its own requests along. A pod that follows no granter is one.

use std::collections::{BTreeMap, VecDeque};

use super::choice::{Choice, Owner, Standing};
use super::message::Message;
use super::waiting::{Place, Places};
use crate::request::{PodName, RequestId};
use crate::time::{MILLISECOND, Moment};

/// A connection to another gateway pod. None is 0.
pub type LinkId = Owner;
const OWN: Owner = 0;

/// After one has come or gone, the gateway's pods find each other within this. Until then the counts
/// are too low, and a grant could overfill a pod.
const REGROUPING: Moment = 300 * MILLISECOND;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Start { request: RequestId, pod: PodName },
    Send { link: LinkId, message: Message },
}

#[derive(Default)]
pub struct SharedQueue {
    /// For each pod. `None` is no limit.
    limit: Option<u32>,
    gateway_pods: usize,
    choice: Choice,
    own: Places,
    granter: Option<LinkId>,
    followers: BTreeMap<LinkId, Places>,
    regroups_until: Option<Moment>,
    actions: VecDeque<Action>,
}

/// This gateway pod's own pods and requests.
impl SharedQueue {
    pub fn set_limit(&mut self, limit: Option<u32>) {
        self.limit = limit;
    }

    pub fn has_limit(&self) -> bool {
        self.limit.is_some()
    }

    pub fn set_standings(&mut self, standings: &BTreeMap<PodName, Standing>) {
        let closed = self.open_pods().filter(|pod| !standings.contains_key(*pod));
        for pod in Vec::from_iter(closed.cloned()) {
            self.choice.set_standing(OWN, &pod, None);
            self.tell_granter(|| Message::Closed(pod));
        }
        for (pod, standing) in standings {
            if self.choice.standing(OWN, pod) != Some(*standing) {
                self.choice.set_standing(OWN, pod, Some(*standing));
                self.tell_granter(|| Message::Open(pod.clone(), *standing));
            }
        }
    }

    pub fn open_pods(&self) -> impl Iterator<Item = &PodName> {
        self.choice.standings(OWN).map(|(pod, _)| pod)
    }

    /// A granter counts the other gateway pods' too.
    pub fn requests_at(&self, pod: &str) -> u32 {
        self.choice.requests_at(pod)
    }

    pub fn is_open(&self, pod: &str) -> bool {
        self.choice.standing(OWN, pod).is_some()
    }

    /// A request that had a slot gives it back.
    pub fn wait(&mut self, now: Moment, request: RequestId, since: Moment) {
        self.put(OWN, request, Some(Place::Waiting { since }));
        self.tell_granter(|| Message::Waiting { request, age: now - since });
    }

    pub fn end(&mut self, request: RequestId) {
        self.put(OWN, request, None);
        self.tell_granter(|| Message::Ended { request });
    }

    pub fn held(&self) -> usize {
        self.own.waiting()
    }

    /// To be called after every change, until there is none.
    pub fn next_action(&mut self, now: Moment) -> Option<Action> {
        if let Some(action) = self.actions.pop_front() {
            return Some(action);
        }
        if !self.is_granter() || self.regroups_until.is_some_and(|until| now < until) {
            return None;
        }
        let (owner, request, pod) = self.next_grant()?;
        self.put(owner, request, Some(Place::At(pod.clone())));
        Some(match owner {
            OWN => Action::Start { request, pod },
            link => Action::Send { link, message: Message::Granted { request, pod } },
        })
    }

    /// The oldest request that can have a slot.
    fn next_grant(&self) -> Option<(Owner, RequestId, PodName)> {
        let followers = self.followers.iter().map(|(link, places)| (*link, places));
        let candidates =
            [(OWN, &self.own)].into_iter().chain(followers).filter_map(|(owner, it)| {
                let (since, request) = it.next()?;
                Some((since, owner, request, self.choice.pick(owner, self.share_of_limit())?))
            });
        let (_, owner, request, pod) = candidates.min_by_key(|(since, ..)| *since)?;
        Some((owner, request, pod.clone()))
    }

    /// Gateway pods that cannot reach each other split each pod's slots.
    fn share_of_limit(&self) -> Option<u32> {
        let together = 1 + self.followers.len() as u64;
        let all = together.max(self.gateway_pods as u64);
        self.limit.map(|limit| (u64::from(limit) * together).div_ceil(all) as u32)
    }

    fn put(&mut self, owner: Owner, request: RequestId, place: Option<Place>) {
        let places =
            if owner == OWN { Some(&mut self.own) } else { self.followers.get_mut(&owner) };
        let Some(places) = places else { return };
        if let Some(Place::At(pod)) = &place {
            self.choice.take_slot(pod);
        }
        if let Some(pod) = places.put(request, place) {
            self.choice.free_slot(&pod);
        }
    }
}

/// The links.
impl SharedQueue {
    pub fn set_gateway_pods(&mut self, now: Moment, count: usize) {
        if count > self.gateway_pods.max(1 + self.followers.len()) {
            self.regroups_until = Some(now + REGROUPING);
        }
        self.gateway_pods = count;
    }

    /// Its own followers are let go, and must look for the granter too.
    pub fn follow(&mut self, now: Moment, link: LinkId) {
        while let Some(follower) = self.followers.keys().next().copied() {
            self.forget(follower);
        }
        self.granter = Some(link);
        let of_request = |(request, place): (RequestId, &Place)| match place {
            Place::Waiting { since } => Message::Waiting { request, age: now - since },
            Place::At(pod) => Message::Running { request, pod: pod.clone() },
        };
        // The open pods come last, so that nothing is granted on a part of the counts.
        let open = self.choice.standings(OWN).map(|(pod, it)| Message::Open(pod.clone(), it));
        let messages = self.own.all().map(of_request).chain(open);
        self.actions.extend(messages.map(|message| Action::Send { link, message }));
    }

    pub fn is_granter(&self) -> bool {
        self.granter.is_none()
    }

    /// Only a granter takes one.
    pub fn add_follower(&mut self, now: Moment, link: LinkId) {
        if self.is_granter() {
            self.followers.entry(link).or_default();
            self.regroups_until = Some(now + REGROUPING);
        }
    }

    pub fn has_link(&self, link: LinkId) -> bool {
        self.granter == Some(link) || self.followers.contains_key(&link)
    }

    pub fn end_link(&mut self, now: Moment, link: LinkId) {
        if self.has_link(link) {
            self.granter = None;
            self.forget(link);
            self.regroups_until = Some(now + REGROUPING);
        }
    }

    pub fn receive(&mut self, now: Moment, link: LinkId, message: Message) {
        match message {
            Message::Granted { request, pod } if self.granter == Some(link) => {
                self.take_grant(now, request, pod);
            }
            Message::Granted { .. } => {}
            _ if !self.followers.contains_key(&link) => {}
            Message::Open(pod, standing) => {
                self.choice.set_standing(link, &pod, Some(standing));
                self.regroups_until = self.regroups_until.filter(|_| !self.has_all_counts());
            }
            Message::Closed(pod) => self.choice.set_standing(link, &pod, None),
            Message::Waiting { request, age } => {
                self.put(link, request, Some(Place::Waiting { since: now.saturating_sub(age) }));
            }
            Message::Running { request, pod } => self.put(link, request, Some(Place::At(pod))),
            Message::Ended { request } => self.put(link, request, None),
        }
    }

    /// The request may have ended, or the pod been closed, while the grant was on its way.
    fn take_grant(&mut self, now: Moment, request: RequestId, pod: PodName) {
        let Some(&Place::Waiting { since }) = self.own.get(request) else { return };
        if self.is_open(&pod) {
            self.put(OWN, request, Some(Place::At(pod.clone())));
            self.actions.push_back(Action::Start { request, pod });
        } else {
            self.wait(now, request, since);
        }
    }

    /// A follower names its open pods after its requests.
    fn has_all_counts(&self) -> bool {
        let has_told = |link: &LinkId| self.choice.standings(*link).next().is_some();
        1 + self.followers.len() >= self.gateway_pods && self.followers.keys().all(has_told)
    }

    fn forget(&mut self, follower: LinkId) {
        for pod in Vec::from_iter(self.choice.standings(follower).map(|(pod, _)| pod.clone())) {
            self.choice.set_standing(follower, &pod, None);
        }
        for (_, place) in self.followers.remove(&follower).unwrap_or_default().all() {
            if let Place::At(pod) = place {
                self.choice.free_slot(pod);
            }
        }
    }

    fn tell_granter(&mut self, message: impl FnOnce() -> Message) {
        if let Some(link) = self.granter {
            self.actions.push_back(Action::Send { link, message: message() });
        }
    }
}
