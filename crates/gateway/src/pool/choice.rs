//! Which pod a request goes to, among those that have room: the cheapest for its prompt, or with no
//! prompt the one with the fewest requests.

use std::collections::BTreeMap;

use super::cost::Offer;
use super::prefixes::Index;
use crate::prompt::Prompt;
use crate::request::PodName;
use crate::time::Moment;

/// The blocks of all pods' indexes, and of one. Each takes about 50 bytes.
const MOST_BLOCKS: usize = 1 << 19;
const MOST_BLOCKS_OF_POD: usize = 1 << 14;

/// The gateway pod that has a request's connection.
pub type Owner = u64;

/// How a gateway pod will use a pod. One that it will not use has none.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Standing {
    Trusted,
    /// It may be empty only because it ends requests without serving them. So it waits for its turn,
    /// as behind a Service, while another has room and is about as warm.
    Doubted,
}

/// A request's place at a pod.
#[derive(Clone, Debug)]
pub struct Slot {
    pub pod: PodName,
    pub prompt: Prompt,
    /// What the pod has to compute of the prompt. `None` once it has.
    pub uncached: Option<u32>,
}

pub struct Pick<'a> {
    pub pod: &'a PodName,
    /// A full pod that has far more of the prompt, and for how long it is worth waiting for.
    pub warmer: Option<(&'a PodName, Moment)>,
}

#[derive(Default)]
pub struct Choice {
    pods: BTreeMap<PodName, Load>,
    grants: u64,
    /// For each pod. `None` is no limit.
    pub limit: Option<u32>,
}

#[derive(Default)]
struct Load {
    requests: u32,
    /// The sum of its slots' `uncached`.
    pending: u64,
    /// When its latest answer to a prompt began.
    last_answer: Moment,
    index: Index,
    /// Each gateway pod judges for itself.
    standings: Vec<(Owner, Standing)>,
    /// Counted in grants.
    last_grant: Option<u64>,
}

struct Candidate<'a> {
    pod: &'a PodName,
    offer: Offer,
    has_room: bool,
    is_out_of_turn: bool,
    last_grant: Option<u64>,
}

impl Load {
    fn standing(&self, owner: Owner) -> Option<Standing> {
        self.standings.iter().find(|(other, _)| *other == owner).map(|(_, standing)| *standing)
    }
}

/// The pods.
impl Choice {
    /// One that no gateway pod will use is failing, draining or restarting, and loses its index.
    pub fn set_standing(&mut self, owner: Owner, pod: &PodName, standing: Option<Standing>) {
        self.edit(pod, |load| {
            load.standings.retain(|(other, _)| *other != owner);
            load.standings.extend(standing.map(|standing| (owner, standing)));
            if load.standings.is_empty() {
                load.index.clear();
            }
        });
    }

    pub fn standing(&self, owner: Owner, pod: &str) -> Option<Standing> {
        self.pods.get(pod)?.standing(owner)
    }

    pub fn standings(&self, owner: Owner) -> impl Iterator<Item = (&PodName, Standing)> {
        self.pods.iter().filter_map(move |(pod, load)| Some((pod, load.standing(owner)?)))
    }

    pub fn requests_at(&self, pod: &str) -> u32 {
        self.pods.get(pod).map_or(0, |load| load.requests)
    }

    pub fn indexes(&mut self) -> impl Iterator<Item = (&PodName, &mut Index)> {
        self.pods.iter_mut().map(|(pod, load)| (pod, &mut load.index))
    }

    fn edit<T>(&mut self, pod: &PodName, change: impl FnOnce(&mut Load) -> T) -> T {
        let load = self.pods.entry(pod.clone()).or_default();
        let outcome = change(load);
        if load.requests == 0 && load.standings.is_empty() {
            self.pods.remove(pod);
        }
        outcome
    }
}

/// A slot's life.
impl Choice {
    pub fn take_slot(&mut self, pod: PodName, prompt: Prompt) -> Slot {
        self.grants += 1;
        let grant = Some(self.grants);
        let most_blocks = MOST_BLOCKS_OF_POD.min(MOST_BLOCKS / self.pods.len().max(1));
        let uncached = self.edit(&pod, |load| {
            let uncached = load.index.uncached(&prompt);
            load.index.add(&prompt, most_blocks);
            load.requests += 1;
            load.pending += u64::from(uncached);
            load.last_grant = grant;
            uncached
        });
        Slot { pod, prompt, uncached: Some(uncached) }
    }

    /// Its pod has begun to serve it. Gives what that had to compute of the prompt.
    pub fn note_answer(&mut self, now: Moment, slot: &mut Slot) -> Option<u32> {
        let uncached = slot.uncached.take()?;
        self.edit(&slot.pod, |load| {
            load.pending -= u64::from(uncached);
            load.last_answer = now;
            load.index.note_answer(&slot.prompt);
        });
        Some(uncached)
    }

    /// A pod that has not served a prompt must not look warm for it, or it would get it again.
    pub fn free_slot(&mut self, slot: &Slot, is_served: bool) {
        self.edit(&slot.pod, |load| {
            load.requests -= 1;
            load.pending -= u64::from(slot.uncached.unwrap_or(0));
            if !is_served {
                load.index.forget(&slot.prompt);
            }
        });
    }
}

/// The choice.
impl Choice {
    pub fn has_room(&self, owner: Owner) -> bool {
        self.pods.values().any(|load| load.standing(owner).is_some() && self.has_room_at(load))
    }

    /// Whether it has no room, and is otherwise fit.
    pub fn is_full(&self, owner: Owner, pod: &str) -> bool {
        self.pods.get(pod).is_some_and(|it| it.standing(owner).is_some() && !self.has_room_at(it))
    }

    /// Pods that are equally cheap and equally busy take turns.
    pub fn pick(&self, now: Moment, owner: Owner, prompt: &Prompt) -> Option<Pick<'_>> {
        let all = Vec::from_iter(self.candidates(now, owner, prompt));
        let with_room = all.iter().filter(|it| it.has_room);
        let in_turn = with_room.clone().filter(|it| !it.is_out_of_turn);
        let keeping_up = in_turn.clone().filter(|it| it.offer.keeps_up(prompt.size));
        let fewest = keeping_up.map(|it| it.offer.requests).min();
        let is_crowded =
            |it: &Candidate<'_>| fewest.is_some_and(|few| it.offer.is_crowded_beside(few));
        let rank = |it: &&Candidate<'_>| {
            let cost = if prompt.size == 0 { 0 } else { it.offer.cost() };
            (is_crowded(it), cost, it.offer.requests, it.last_grant)
        };
        let next = in_turn
            .min_by_key(rank)
            .or_else(|| with_room.clone().min_by_key(|it| it.last_grant))?;
        let far_warmer =
            |other: &&Candidate<'_>| other.offer.worth_over(&next.offer, prompt.size).is_some();
        // It has served this prompt, so its warmth is no illusion, though its emptiness may be.
        let next = with_room.min_by_key(rank).filter(far_warmer).unwrap_or(next);

        // Another request will take the slot, so only what this one would cost there counts.
        let full = all.iter().filter(|it| !it.has_room && !is_crowded(it));
        let warmer = full
            .min_by_key(|it| (it.offer.uncached, it.offer.pending))
            .and_then(|it| Some((it.pod, it.offer.worth_over(&next.offer, prompt.size)?)));
        Some(Pick { pod: next.pod, warmer })
    }

    fn candidates(
        &self,
        now: Moment,
        owner: Owner,
        prompt: &Prompt,
    ) -> impl Iterator<Item = Candidate<'_>> {
        let round = self.pods.len() as u64;
        self.pods.iter().filter_map(move |(pod, load)| {
            let Load { requests, pending, last_grant, .. } = *load;
            let is_out_of_turn = load.standing(owner)? == Standing::Doubted
                && last_grant.is_some_and(|last| self.grants + 1 - last < round);
            let uncached = load.index.uncached(prompt);
            let offer = Offer { requests, pending, answer_age: now - load.last_answer, uncached };
            Some(Candidate {
                pod,
                offer,
                has_room: self.has_room_at(load),
                is_out_of_turn,
                last_grant,
            })
        })
    }

    fn has_room_at(&self, load: &Load) -> bool {
        load.requests < self.limit.unwrap_or(u32::MAX)
    }
}
