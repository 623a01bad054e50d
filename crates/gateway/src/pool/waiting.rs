//! Where one gateway pod's requests are, and which of those that wait is next: the oldest, unless it
//! lets others pass while the pod with its prompt is full.

use std::collections::BTreeMap;

use super::choice::{Choice, Owner, Slot};
use crate::prompt::Prompt;
use crate::request::{PodName, RequestId};
use crate::time::Moment;

/// So many requests may let others pass at one time. The next takes any slot.
const MOST_PASSED: usize = 256;

#[derive(Debug)]
pub enum Place {
    Waiting { since: Moment, prompt: Prompt },
    At(Slot),
}

#[derive(Default)]
pub struct Places {
    places: foldhash::HashMap<RequestId, Place>,
    /// By the time since when each waits.
    waiting: BTreeMap<(Moment, RequestId), Option<WarmPod>>,
}

/// Its time counts from the first slot that the request has declined.
struct WarmPod {
    pod: PodName,
    until: Moment,
    /// `Choice::cold_grants`, when no pod with room was as warm.
    as_of: u64,
}

pub struct Next {
    pub since: Moment,
    pub request: RequestId,
    pub pod: PodName,
}

impl Place {
    pub fn into_prompt(self) -> Prompt {
        match self {
            Self::Waiting { prompt, .. } | Self::At(Slot { prompt, .. }) => prompt,
        }
    }
}

impl Places {
    /// It must have none yet.
    pub fn put(&mut self, request: RequestId, place: Place) {
        if let Place::Waiting { since, .. } = place {
            self.waiting.insert((since, request), None);
        }
        self.places.insert(request, place);
    }

    pub fn take(&mut self, request: RequestId) -> Option<Place> {
        let place = self.places.remove(&request)?;
        if let Place::Waiting { since, .. } = place {
            self.waiting.remove(&(since, request));
        }
        Some(place)
    }

    pub fn get_mut(&mut self, request: RequestId) -> Option<&mut Place> {
        self.places.get_mut(&request)
    }

    pub fn into_places(self) -> impl Iterator<Item = Place> {
        self.places.into_values()
    }

    pub fn all(&self) -> impl Iterator<Item = (RequestId, &Place)> {
        self.places.iter().map(|(request, place)| (*request, place))
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// `patience` is the longest that a request waits for its warm pod.
    pub fn next(
        &mut self,
        now: Moment,
        owner: Owner,
        choice: &Choice,
        patience: Moment,
    ) -> Option<Next> {
        if self.waiting.is_empty() || !choice.has_room(owner) {
            return None;
        }
        let last = self.waiting.len() - 1;
        for (passed, (&(since, request), awaited)) in self.waiting.iter_mut().enumerate() {
            let may_wait = passed < MOST_PASSED && awaited.as_ref().is_none_or(|it| now < it.until);
            let is_as_it_was =
                |it: &WarmPod| it.as_of == choice.cold_grants && choice.is_full(owner, &it.pod);
            if may_wait && passed < last && awaited.as_ref().is_some_and(is_as_it_was) {
                continue;
            }
            let Place::Waiting { prompt, .. } = self.places.get(&request)? else { continue };
            let pick = choice.pick(now, owner, prompt)?;
            // A whole pod does not stand idle for the sake of a cache.
            let may_wait = may_wait && !(pick.is_idle && passed == last);
            let Some((pod, worth)) = pick.warmer.filter(|(_, worth)| may_wait && *worth > 0) else {
                return Some(Next { since, request, pod: pick.pod.clone() });
            };
            let until = awaited.as_ref().map_or(now + worth.min(patience), |it| it.until);
            *awaited = Some(WarmPod { pod: pod.clone(), until, as_of: choice.cold_grants });
        }
        None
    }
}
