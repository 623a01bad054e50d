//! Where one gateway pod's requests are, and which of those that wait is next: the oldest of the caller
//! whose turn it is, unless that lets others pass while the pod with its prompt is full.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::RangeInclusive;

use super::choice::{Choice, Owner, Slot};
use super::turns::{Rank, Turns};
use crate::prompt::Prompt;
use crate::request::{Caller, Class, PodName, RequestId};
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
    places: foldhash::HashMap<RequestId, (Caller, Place)>,
    /// For each class.
    lines: [Line; 2],
}

type Line = BTreeMap<Position, Option<WarmPod>>;
/// Its caller's credentials, and the time since when it waits.
type Position = (u64, Moment, RequestId);

/// Its time counts from the first slot that the request has declined.
struct WarmPod {
    pod: PodName,
    until: Moment,
    /// `Choice::cold_grants`, when no pod with room was as warm.
    as_of: u64,
}

/// What a request is chosen by.
#[derive(Clone, Copy)]
pub struct Round<'a> {
    pub now: Moment,
    pub class: Class,
    pub choice: &'a Choice,
    pub turns: &'a Turns,
    /// The longest that a request waits for its warm pod.
    pub patience: Moment,
}

pub struct Next {
    pub rank: Rank,
    pub request: RequestId,
    pub pod: PodName,
}

impl Place {
    pub fn has_slot(&self) -> bool {
        matches!(self, Self::At(_))
    }

    pub fn into_prompt(self) -> Prompt {
        match self {
            Self::Waiting { prompt, .. } | Self::At(Slot { prompt, .. }) => prompt,
        }
    }
}

impl Places {
    /// It must have none yet.
    pub fn put(&mut self, request: RequestId, caller: Caller, place: Place) {
        if let Place::Waiting { since, .. } = place {
            self.lines[caller.class as usize].insert((caller.credentials, since, request), None);
        }
        self.places.insert(request, (caller, place));
    }

    pub fn take(&mut self, request: RequestId) -> Option<(Caller, Place)> {
        let (caller, place) = self.places.remove(&request)?;
        if let Place::Waiting { since, .. } = place {
            self.lines[caller.class as usize].remove(&(caller.credentials, since, request));
        }
        Some((caller, place))
    }

    pub fn get_mut(&mut self, request: RequestId) -> Option<(Caller, &mut Place)> {
        self.places.get_mut(&request).map(|(caller, place)| (*caller, place))
    }

    pub fn all(&self) -> impl Iterator<Item = (RequestId, Caller, &Place)> {
        self.places.iter().map(|(request, (caller, place))| (*request, *caller, place))
    }

    pub fn waiting(&self) -> usize {
        self.lines.iter().map(Line::len).sum()
    }

    pub fn next(&mut self, owner: Owner, round: Round<'_>) -> Option<Next> {
        let Round { now, class, choice, turns, patience } = round;
        let line = &mut self.lines[class as usize];
        if line.is_empty() || !choice.has_room(owner) {
            return None;
        }
        let rank = |credentials, since| turns.rank(Caller { class, credentials }, since);
        let ranked = |&(caller, since, _): &Position| Reverse((rank(caller, since), caller));
        let mut callers = BinaryHeap::from_iter(heads(line).map(ranked));
        let last = line.len() - 1;
        let mut positions = 0..;
        while let Some(Reverse((_, caller))) = callers.pop() {
            for ((&(_, since, request), awaited), passed) in
                line.range_mut(part_of(caller)).zip(&mut positions)
            {
                let may_wait =
                    passed < MOST_PASSED && awaited.as_ref().is_none_or(|it| now < it.until);
                let is_as_it_was =
                    |it: &WarmPod| it.as_of == choice.cold_grants && choice.is_full(owner, &it.pod);
                if may_wait && passed < last && awaited.as_ref().is_some_and(is_as_it_was) {
                    continue;
                }
                let (_, Place::Waiting { prompt, .. }) = self.places.get(&request)? else {
                    continue;
                };
                let pick = choice.pick(now, owner, prompt)?;
                // A whole pod does not stand idle for the sake of a cache.
                let may_wait = may_wait && !(pick.is_idle && passed == last);
                let Some((pod, worth)) = pick.warmer.filter(|(_, worth)| may_wait && *worth > 0)
                else {
                    return Some(Next {
                        rank: rank(caller, since),
                        request,
                        pod: pick.pod.clone(),
                    });
                };
                let until = awaited.as_ref().map_or(now + worth.min(patience), |it| it.until);
                *awaited = Some(WarmPod { pod: pod.clone(), until, as_of: choice.cold_grants });
            }
        }
        None
    }
}

/// Each caller's oldest.
fn heads(line: &Line) -> impl Iterator<Item = &Position> {
    std::iter::successors(line.keys().next(), |(caller, ..)| {
        Some(line.range(part_of(caller.checked_add(1)?).start()..).next()?.0)
    })
}

fn part_of(caller: u64) -> RangeInclusive<Position> {
    (caller, Moment::MIN, 0)..=(caller, Moment::MAX, RequestId::MAX)
}
