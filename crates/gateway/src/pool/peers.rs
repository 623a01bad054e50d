//! Makes one queue of several gateway pods. One of them, the granter, keeps the others' requests
//! beside its own, and hands out the slots. Each carries its own bytes, so a pod that dies takes only
//! its own requests along. A pod that follows no granter is one.
//!
//! So only the granter's indexes know all prompts. A follower's have its own, for when it takes over.

use std::collections::{BTreeMap, VecDeque};

use gpuscale_core::parse::Warmth;

use super::choice::{Choice, Owner, Standing};
use super::message::Message;
use super::prefixes::Index;
use super::turns::Turns;
use super::waiting::{Next, Place, Places, Round};
use crate::prompt::Prompt;
use crate::request::{Caller, Class, PodName, RequestId};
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
    /// A pod gets a request while it has fewer than this, and a batch request likewise. `None` is no limit.
    limit: Option<u32>,
    batch_limit: Option<u32>,
    pub warmth: Warmth,
    gateway_pods: usize,
    choice: Choice,
    turns: Turns,
    own: Places,
    granter: Option<LinkId>,
    followers: BTreeMap<LinkId, Places>,
    regroups_until: Option<Moment>,
    actions: VecDeque<Action>,
}

/// This gateway pod's own pods and requests.
impl SharedQueue {
    /// Batch requests leave a tenth of the limit, and at least one slot of several, for whoever comes next.
    pub fn set_limits(&mut self, limit: Option<u32>, batch_limit: Option<u32>) {
        let with_room = limit.map(|limit| limit - limit.div_ceil(10));
        self.limit = limit;
        self.batch_limit = batch_limit.into_iter().chain(with_room).min().map(|it| it.max(1));
    }

    pub fn has_limit(&self) -> bool {
        self.batch_limit.is_some()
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

    pub fn pending_at(&self, pod: &str) -> u64 {
        self.choice.pending_at(pod)
    }

    pub fn clear_indexes(&mut self, is_lost: impl Fn(&str) -> bool) {
        self.choice.clear_indexes(is_lost);
    }

    pub fn indexes(&mut self) -> impl Iterator<Item = (&PodName, &mut Index)> {
        self.choice.indexes()
    }

    /// A request that had a slot gives it back.
    pub fn wait(
        &mut self,
        now: Moment,
        request: RequestId,
        caller: Caller,
        since: Moment,
        prompt: Prompt,
    ) {
        self.tell_granter(|| Message::Waiting {
            request,
            caller,
            age: now - since,
            prompt: prompt.clone(),
        });
        self.put(now, OWN, request, caller, Place::Waiting { since, prompt });
    }

    /// Its pod has begun to serve it, and so has computed its prompt.
    pub fn note_answer(&mut self, now: Moment, request: RequestId) {
        if self.note_answer_of(now, OWN, request).is_some() {
            self.tell_granter(|| Message::Answered { request });
        }
    }

    pub fn end(&mut self, now: Moment, request: RequestId, has_failed: bool) {
        self.take(now, OWN, request, has_failed);
        self.tell_granter(|| Message::Ended { request, has_failed });
    }

    pub fn held(&self) -> usize {
        self.own.waiting()
    }

    /// To be called after every change, until there is none. `patience` is the longest that a request
    /// waits for its warm pod.
    pub fn next_action(&mut self, now: Moment, patience: Moment) -> Option<Action> {
        if let Some(action) = self.actions.pop_front() {
            return Some(action);
        }
        if !self.is_granter() || self.regroups_until.is_some_and(|until| now < until) {
            return None;
        }
        let (owner, Next { request, pod, .. }) = self.next_grant(now, patience)?;
        self.grant(now, owner, request, pod.clone());
        Some(match owner {
            OWN => Action::Start { request, pod },
            link => Action::Send { link, message: Message::Granted { request, pod } },
        })
    }

    /// Batch requests take the slots that others leave, unless they have long had none.
    fn next_grant(&mut self, now: Moment, patience: Moment) -> Option<(Owner, Next)> {
        let starving = self.turns.is_batch_starving(now).then_some((Class::Batch, self.limit));
        let batch = (!self.is_last_slot_kept()).then_some((Class::Batch, self.batch_limit));
        [starving, Some((Class::Interactive, self.limit)), batch].into_iter().flatten().find_map(
            |(class, limit)| {
                self.choice.limit = self.share_of(limit);
                let round =
                    Round { now, class, choice: &self.choice, turns: &self.turns, patience };
                let followers = self.followers.iter_mut().map(|(link, places)| (*link, places));
                ([(OWN, &mut self.own)].into_iter().chain(followers))
                    .filter_map(|(owner, places)| Some((owner, places.next(owner, round)?)))
                    .min_by_key(|(_, next)| next.rank)
            },
        )
    }

    /// Where a pod has one slot, the room for whoever comes next is a whole pod.
    fn is_last_slot_kept(&self) -> bool {
        self.limit == Some(1)
            && self.choice.idle_pods(OWN) == 1
            && self.open_pods().nth(1).is_some()
    }

    /// Gateway pods that cannot reach each other split each pod's slots.
    fn share_of(&self, limit: Option<u32>) -> Option<u32> {
        let together = 1 + self.followers.len() as u64;
        let all = together.max(self.gateway_pods as u64);
        limit.map(|limit| (u64::from(limit) * together).div_ceil(all) as u32)
    }
}

/// The places of any gateway pod's requests.
impl SharedQueue {
    fn places(&mut self, owner: Owner) -> Option<(&mut Places, &mut Choice)> {
        let places =
            if owner == OWN { Some(&mut self.own) } else { self.followers.get_mut(&owner) };
        Some((places?, &mut self.choice))
    }

    /// A slot that it gives back is one that has failed it.
    fn put(&mut self, now: Moment, owner: Owner, request: RequestId, caller: Caller, place: Place) {
        self.take(now, owner, request, true);
        let has_slot = place.has_slot();
        if let Some((places, _)) = self.places(owner) {
            places.put(request, caller, place);
            self.turns.add(now, caller, has_slot);
        }
    }

    fn take(
        &mut self,
        now: Moment,
        owner: Owner,
        request: RequestId,
        has_failed: bool,
    ) -> Option<(Caller, Prompt)> {
        let (places, choice) = self.places(owner)?;
        let (caller, mut place) = places.take(request)?;
        if let Place::At(slot) = &mut place {
            choice.free_slot(slot, has_failed);
        }
        self.turns.remove(now, caller, place.has_slot());
        Some((caller, place.into_prompt()))
    }

    fn grant(&mut self, now: Moment, owner: Owner, request: RequestId, pod: PodName) {
        if let Some((caller, prompt)) = self.take(now, owner, request, false) {
            let slot = self.choice.take_slot(pod, prompt);
            self.put(now, owner, request, caller, Place::At(slot));
        }
    }

    /// `None` unless it has a prompt, and this is news.
    fn note_answer_of(&mut self, now: Moment, owner: Owner, request: RequestId) -> Option<()> {
        let (places, choice) = self.places(owner)?;
        let (_, Place::At(slot)) = places.get_mut(request)? else { return None };
        let size = Some(slot.prompt.size).filter(|size| *size > 0)?;
        let uncached = choice.note_answer(now, slot)?;
        if self.is_granter() {
            self.warmth.add(size, uncached);
        }
        Some(())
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
            self.forget(now, follower);
        }
        self.granter = Some(link);
        let of_request = |(request, caller, place)| report(now, request, caller, place);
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

    pub fn held_for_followers(&self) -> usize {
        self.followers.values().map(Places::waiting).sum()
    }

    pub fn has_link(&self, link: LinkId) -> bool {
        self.granter == Some(link) || self.followers.contains_key(&link)
    }

    pub fn end_link(&mut self, now: Moment, link: LinkId) {
        if self.has_link(link) {
            self.granter = None;
            self.forget(now, link);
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
            Message::Waiting { request, caller, age, prompt } => {
                let since = now.saturating_sub(age);
                self.put(now, link, request, caller, Place::Waiting { since, prompt });
            }
            Message::Running { request, caller, pod } => {
                let (_, prompt) = self.take(now, link, request, false).unwrap_or_default();
                let slot = self.choice.take_slot(pod, prompt);
                self.put(now, link, request, caller, Place::At(slot));
            }
            Message::Answered { request } => _ = self.note_answer_of(now, link, request),
            Message::Ended { request, has_failed } => _ = self.take(now, link, request, has_failed),
        }
    }

    /// The request may have ended or had another grant, or the pod been closed, while the grant was on its way.
    fn take_grant(&mut self, now: Moment, request: RequestId, pod: PodName) {
        let is_open = self.is_open(&pod);
        match self.own.get_mut(request) {
            Some((_, Place::Waiting { .. })) if is_open => {
                self.grant(now, OWN, request, pod.clone());
                self.actions.push_back(Action::Start { request, pod });
            }
            Some((caller, place)) => {
                let message = report(now, request, caller, place);
                self.tell_granter(|| message);
            }
            None => {}
        }
    }

    /// A follower names its open pods after its requests.
    fn has_all_counts(&self) -> bool {
        let has_told = |link: &LinkId| self.choice.standings(*link).next().is_some();
        1 + self.followers.len() >= self.gateway_pods && self.followers.keys().all(has_told)
    }

    fn forget(&mut self, now: Moment, follower: LinkId) {
        for pod in Vec::from_iter(self.choice.standings(follower).map(|(pod, _)| pod.clone())) {
            self.choice.set_standing(follower, &pod, None);
        }
        let places = self.followers.get(&follower).into_iter().flat_map(Places::all);
        for request in Vec::from_iter(places.map(|(request, ..)| request)) {
            self.take(now, follower, request, false);
        }
        self.followers.remove(&follower);
    }

    fn tell_granter(&mut self, message: impl FnOnce() -> Message) {
        if let Some(link) = self.granter {
            self.actions.push_back(Action::Send { link, message: message() });
        }
    }
}

/// Tells the granter where a request is.
fn report(now: Moment, request: RequestId, caller: Caller, place: &Place) -> Message {
    match place {
        Place::Waiting { since, prompt } => {
            Message::Waiting { request, caller, age: now - since, prompt: prompt.clone() }
        }
        Place::At(slot) => Message::Running { request, caller, pod: slot.pod.clone() },
    }
}
