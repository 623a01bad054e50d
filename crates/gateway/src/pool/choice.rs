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
    pub is_idle: bool,
}

#[derive(Default)]
pub struct Choice {
    pods: BTreeMap<PodName, Load>,
    grants: u64,
    /// Those of them whose pod had under half of the prompt. Only these give a request another warm pod.
    pub cold_grants: u64,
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
    is_crowded: bool,
    last_grant: Option<u64>,
}

impl Load {
    fn is_unused(&self) -> bool {
        self.requests == 0 && self.standings.is_empty() && self.index.is_empty()
    }

    /// The slot's prompt is no longer to be computed. Gives the bytes that were.
    fn settle(&mut self, slot: &mut Slot) -> Option<u32> {
        let uncached = slot.uncached.take()?;
        self.pending -= u64::from(uncached);
        self.index.stop_expecting(slot.prompt.blocks_behind(slot.prompt.size - uncached));
        Some(uncached)
    }

    fn standing(&self, owner: Owner) -> Option<Standing> {
        self.standings.iter().find(|(other, _)| *other == owner).map(|(_, standing)| *standing)
    }
}

/// The pods.
impl Choice {
    pub fn set_standing(&mut self, owner: Owner, pod: &PodName, standing: Option<Standing>) {
        self.edit(pod, |load| {
            load.standings.retain(|(other, _)| *other != owner);
            load.standings.extend(standing.map(|standing| (owner, standing)));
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

    pub fn pending_at(&self, pod: &str) -> u64 {
        self.pods.get(pod).map_or(0, |load| load.pending)
    }

    pub fn clear_indexes(&mut self, is_lost: impl Fn(&str) -> bool) {
        self.pods.retain(|pod, load| {
            if !load.index.is_empty() && is_lost(pod) {
                load.index.clear();
            }
            !load.is_unused()
        });
    }

    fn edit<T>(&mut self, pod: &PodName, change: impl FnOnce(&mut Load) -> T) -> T {
        let load = self.pods.entry(pod.clone()).or_default();
        let outcome = change(load);
        if load.is_unused() {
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
        let uncached = self.edit(&pod, |load| {
            let uncached = load.index.uncached(&prompt);
            load.index.expect(prompt.blocks_behind(prompt.size - uncached));
            load.requests += 1;
            load.pending += u64::from(uncached);
            load.last_grant = grant;
            uncached
        });
        self.cold_grants += u64::from(uncached > prompt.size / 2);
        Slot { pod, prompt, uncached: Some(uncached) }
    }

    /// Its pod has begun to serve it. Gives what that had to compute of the prompt.
    pub fn note_answer(&mut self, now: Moment, slot: &mut Slot) -> Option<u32> {
        let most_blocks = MOST_BLOCKS_OF_POD.min(MOST_BLOCKS / self.pods.len().max(1));
        let load = self.pods.get_mut(&slot.pod)?;
        let uncached = load.settle(slot)?;
        load.last_answer = now;
        load.index.add(&slot.prompt, most_blocks);
        Some(uncached)
    }

    /// A pod that has failed a prompt loses the second half of it, or it would get it again out of turn.
    /// The first half may be what many others share.
    pub fn free_slot(&mut self, slot: &mut Slot, has_failed: bool) {
        self.edit(&slot.pod.clone(), |load| {
            load.requests -= 1;
            load.settle(slot);
            if has_failed {
                load.index.forget(slot.prompt.blocks_behind(slot.prompt.size / 2));
            }
        });
    }
}

/// The choice.
impl Choice {
    pub fn has_room(&self, owner: Owner) -> bool {
        self.pods.values().any(|load| load.standing(owner).is_some() && self.has_room_at(load))
    }

    pub fn idle_pods(&self, owner: Owner) -> usize {
        self.pods
            .values()
            .filter(|load| load.standing(owner).is_some() && load.requests == 0)
            .count()
    }

    /// Whether it has no room, and is otherwise fit.
    pub fn is_full(&self, owner: Owner, pod: &str) -> bool {
        self.pods.get(pod).is_some_and(|it| it.standing(owner).is_some() && !self.has_room_at(it))
    }

    pub fn pick(&self, now: Moment, owner: Owner, prompt: &Prompt) -> Option<Pick<'_>> {
        let mut all = Vec::from_iter(self.candidates(now, owner, prompt));
        mark_crowded(&mut all, prompt);
        let best = best_with_room(&all, prompt)?;
        // Another request will take the slot, so only what this one would cost there counts.
        let full = all.iter().filter(|it| !it.has_room && !it.is_crowded);
        let warmer = full
            .min_by_key(|it| (it.offer.uncached, it.offer.pending))
            .and_then(|it| Some((it.pod, it.offer.worth_over(&best.offer, prompt.size)?)));
        Some(Pick { pod: best.pod, warmer, is_idle: best.offer.requests == 0 })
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
                is_crowded: false,
                last_grant,
            })
        })
    }

    fn has_room_at(&self, load: &Load) -> bool {
        load.requests < self.limit.unwrap_or(u32::MAX)
    }
}

fn mark_crowded(all: &mut [Candidate<'_>], prompt: &Prompt) {
    let could_take_it =
        |it: &&Candidate<'_>| it.has_room && !it.is_out_of_turn && it.offer.keeps_up(prompt.size);
    if let Some(fewest) = all.iter().filter(could_take_it).map(|it| it.offer.requests).min() {
        all.iter_mut().for_each(|it| it.is_crowded = it.offer.is_crowded_beside(fewest));
    }
}

/// Pods that are equally cheap and equally busy take turns. One that is out of turn may have it for being
/// far warmer, and never for being empty.
fn best_with_room<'a, 'p>(all: &'a [Candidate<'p>], prompt: &Prompt) -> Option<&'a Candidate<'p>> {
    let rank = |it: &&Candidate<'_>| {
        let cost = if prompt.size == 0 { 0 } else { it.offer.cost() };
        (it.is_crowded, cost, it.offer.requests, it.last_grant)
    };
    let with_room = || all.iter().filter(|it| it.has_room);
    let in_turn = with_room().filter(|it| !it.is_out_of_turn).min_by_key(rank);
    let in_turn = in_turn.or_else(|| with_room().min_by_key(|it| it.last_grant))?;
    let cheapest = with_room().min_by_key(rank)?;
    Some(cheapest.offer.worth_over(&in_turn.offer, prompt.size).map_or(in_turn, |_| cheapest))
}
