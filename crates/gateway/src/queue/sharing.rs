//! Makes one queue of several gateway pods. One of them, the granter, keeps the others' requests
//! beside its own, and hands out the slots. Each carries its own bytes, so a pod that dies takes only
//! its own requests along. A pod that follows no granter is one.

use std::collections::{BTreeSet, VecDeque};

use super::message::Message;
use super::slots::{Grant, MILLISECOND, Moment, Owner, Place, PodName, RequestId, Slots};

/// A connection to another gateway pod. None is 0.
pub type LinkId = Owner;
const OWN: Owner = 0;

/// After a link has ended, the pods that remain find each other within this. Until then the counts
/// are too low, and a grant could overfill a pod.
const REGROUPING: Moment = 300 * MILLISECOND;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Start { request: RequestId, pod: PodName },
    Send { link: LinkId, message: Message },
}

#[derive(Default)]
pub struct SharedQueue {
    slots: Slots,
    granter: Option<LinkId>,
    followers: BTreeSet<LinkId>,
    regroups_until: Option<Moment>,
    actions: VecDeque<Action>,
}

impl SharedQueue {
    pub fn set_limit(&mut self, limit: Option<u32>) {
        self.slots.limit = limit;
    }

    pub fn has_limit(&self) -> bool {
        self.slots.limit.is_some()
    }

    pub fn set_open_pods(&mut self, open: &BTreeSet<PodName>) {
        let before = BTreeSet::from_iter(self.open_pods().cloned());
        for pod in before.difference(open) {
            self.slots.set_open(OWN, pod, false);
            self.tell_granter(|| Message::Closed(pod.clone()));
        }
        for pod in open.difference(&before) {
            self.slots.set_open(OWN, pod, true);
            self.tell_granter(|| Message::Open(pod.clone()));
        }
    }

    pub fn open_pods(&self) -> impl Iterator<Item = &PodName> {
        self.slots.open_pods(OWN)
    }

    /// A request that had a slot gives it back.
    pub fn wait(&mut self, now: Moment, request: RequestId, since: Moment) {
        self.slots.put(OWN, request, Some(Place::Waiting { since }));
        self.tell_granter(|| Message::Waiting { request, age: now - since });
    }

    pub fn end(&mut self, request: RequestId) {
        self.slots.put(OWN, request, None);
        self.tell_granter(|| Message::Ended { request });
    }

    /// These four are of this pod's own requests.
    pub fn places(&self) -> impl Iterator<Item = (RequestId, &Place)> {
        self.slots.places(OWN)
    }

    pub fn place(&self, request: RequestId) -> Option<&Place> {
        self.slots.place(OWN, request)
    }

    pub fn held(&self) -> usize {
        self.slots.waiting(OWN)
    }

    pub fn held_since(&self) -> Option<Moment> {
        self.slots.oldest_waiting(OWN)
    }

    /// Its own followers are let go, and must look for the granter too.
    pub fn follow(&mut self, now: Moment, link: LinkId) {
        for follower in std::mem::take(&mut self.followers) {
            self.slots.forget(follower);
        }
        self.granter = Some(link);
        let of_request = |(request, place): (RequestId, &Place)| match place {
            Place::Waiting { since } => Message::Waiting { request, age: now - since },
            Place::At(pod) => Message::Running { request, pod: pod.clone() },
        };
        // The open pods come last, so that nothing is granted on a part of the counts.
        let messages = self.slots.places(OWN).map(of_request);
        let messages = messages.chain(self.slots.open_pods(OWN).cloned().map(Message::Open));
        self.actions.extend(messages.map(|message| Action::Send { link, message }));
    }

    pub fn is_granter(&self) -> bool {
        self.granter.is_none()
    }

    /// Only a granter takes one.
    pub fn add_follower(&mut self, link: LinkId) {
        if self.is_granter() {
            self.followers.insert(link);
        }
    }

    pub fn has_link(&self, link: LinkId) -> bool {
        self.granter == Some(link) || self.followers.contains(&link)
    }

    pub fn end_link(&mut self, now: Moment, link: LinkId) {
        if self.has_link(link) {
            self.granter = None;
            self.followers.remove(&link);
            self.slots.forget(link);
            self.regroups_until = Some(now + REGROUPING);
        }
    }

    pub fn receive(&mut self, now: Moment, link: LinkId, message: Message) {
        match message {
            Message::Granted { request, pod } if self.granter == Some(link) => {
                self.take_grant(now, request, pod);
            }
            Message::Granted { .. } => {}
            _ if !self.followers.contains(&link) => {}
            Message::Open(pod) => self.slots.set_open(link, &pod, true),
            Message::Closed(pod) => self.slots.set_open(link, &pod, false),
            Message::Waiting { request, age } => {
                let since = now.saturating_sub(age);
                self.slots.put(link, request, Some(Place::Waiting { since }));
            }
            Message::Running { request, pod } => {
                self.slots.put(link, request, Some(Place::At(pod)));
            }
            Message::Ended { request } => self.slots.put(link, request, None),
        }
    }

    /// To be called after every change, until there is none.
    pub fn next_action(&mut self, now: Moment) -> Option<Action> {
        if let Some(action) = self.actions.pop_front() {
            return Some(action);
        }
        if !self.is_granter() || self.regroups_until.is_some_and(|until| now < until) {
            return None;
        }
        let Grant { owner, request, pod } = self.slots.grant()?;
        Some(match owner {
            OWN => Action::Start { request, pod },
            link => Action::Send { link, message: Message::Granted { request, pod } },
        })
    }

    /// The request may have ended, or the pod been closed, while the grant was on its way.
    fn take_grant(&mut self, now: Moment, request: RequestId, pod: PodName) {
        let Some(&Place::Waiting { since }) = self.place(request) else { return };
        if self.open_pods().any(|open| *open == pod) {
            self.slots.put(OWN, request, Some(Place::At(pod.clone())));
            self.actions.push_back(Action::Start { request, pod });
        } else {
            self.wait(now, request, since);
        }
    }

    fn tell_granter(&mut self, message: impl FnOnce() -> Message) {
        self.actions.extend(self.granter.map(|link| Action::Send { link, message: message() }));
    }
}
