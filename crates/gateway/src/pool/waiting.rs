//! Where one gateway pod's requests are, and which of those that wait is next: the oldest.

use std::collections::BTreeSet;

use crate::request::{PodName, RequestId};
use crate::time::Moment;

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Waiting { since: Moment },
    At(PodName),
}

#[derive(Default)]
pub struct Places {
    places: foldhash::HashMap<RequestId, Place>,
    waiting: BTreeSet<(Moment, RequestId)>,
}

impl Places {
    /// Adds or moves a request, or with `None` removes it. Gives the pod where it had a slot.
    pub fn put(&mut self, request: RequestId, place: Option<Place>) -> Option<PodName> {
        let waits_since = match place {
            Some(Place::Waiting { since }) => Some(since),
            _ => None,
        };
        let before = match place {
            Some(place) => self.places.insert(request, place),
            None => self.places.remove(&request),
        };
        if let Some(Place::Waiting { since }) = before {
            self.waiting.remove(&(since, request));
        }
        self.waiting.extend(waits_since.map(|since| (since, request)));
        match before {
            Some(Place::At(pod)) => Some(pod),
            _ => None,
        }
    }

    pub fn get(&self, request: RequestId) -> Option<&Place> {
        self.places.get(&request)
    }

    pub fn all(&self) -> impl Iterator<Item = (RequestId, &Place)> {
        self.places.iter().map(|(request, place)| (*request, place))
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// With the time since when it waits.
    pub fn next(&self) -> Option<(Moment, RequestId)> {
        self.waiting.first().copied()
    }
}
