//! Finds GPUs for each waiting pod, the oldest first: those that are on their way to being free, or
//! else spare replicas', or else those of the workload that has been idle longest.

use std::collections::{BTreeMap, BTreeSet};

use gpuscale_core::cluster::{Pod, Site};
use gpuscale_fleet::{Fate, tuning};

use super::stake::{Gift, Stake};

/// In one round. The others' turn comes once these have their GPUs.
const MOST_WAITING: usize = 32;

/// As `Exchange` has it.
pub struct Past<'a> {
    pub now: f64,
    pub given: &'a BTreeMap<(String, String), f64>,
    pub departures: &'a mut BTreeMap<String, Departure>,
    /// Of the last round.
    pub gifts: &'a BTreeMap<String, Gift>,
}

/// Of pods from one node.
#[derive(Clone, Copy)]
pub struct Departure {
    pub began: f64,
    pub last_seen: f64,
}

struct Round<'a> {
    stakes: BTreeMap<&'a str, &'a Stake>,
    past: Past<'a>,
    nodes: BTreeMap<String, Room<'a>>,
    /// By giver.
    gifts: BTreeMap<String, Gift>,
}

/// One node's.
struct Room<'a> {
    site: Site,
    /// The GPUs that no pod has, or will have for long.
    vacant: u32,
    /// Whether they have only just come free, or have yet to. The scheduler has refused any others.
    is_freed: bool,
    /// The cheapest first.
    offers: Vec<Offer<'a>>,
}

#[derive(Clone, Copy)]
struct Offer<'a> {
    giver: &'a str,
    pod: &'a Pod,
    /// For how long its workload has been idle, if that must sleep for it.
    idle: Option<f64>,
    /// Whether the last round has chosen its giver.
    was_chosen: bool,
}

/// Gives the gifts by their givers.
pub fn settle<'a>(
    stakes: BTreeMap<&'a str, &'a Stake>,
    past: Past<'a>,
    site: &impl Fn(&str) -> Site,
) -> BTreeMap<String, Gift> {
    let waiting_of = |(name, stake): (&&'a str, &&'a Stake)| {
        Vec::from_iter(stake.waiting.iter().map(|pod| (*name, &**pod)))
    };
    let mut waiting = Vec::from_iter(stakes.iter().flat_map(waiting_of));
    if waiting.is_empty() {
        return BTreeMap::new();
    }
    waiting.sort_by_key(|(_, pod)| pod.created);
    let mut round = Round::new(stakes, past, site);
    // One that nothing can help must not use up the others' turns.
    let served =
        waiting.into_iter().take(8 * MOST_WAITING).filter(|(taker, pod)| round.serve(taker, pod));
    served.take(MOST_WAITING).for_each(drop);
    round.gifts
}

impl Room<'_> {
    /// A pod that lingers for longer than the usual preStop may be stuck.
    fn new(site: Site, name: &str, past: &mut Past<'_>) -> Self {
        let now = past.now;
        let mut vacant =
            site.node.as_ref().map_or(0, |it| it.gpus.saturating_sub(site.gpus_in_use));
        let mut is_freed = past.departures.contains_key(name);
        if site.gpus_leaving > 0 {
            let first_sight = Departure { began: now, last_seen: now };
            let departure = past.departures.entry(name.to_owned()).or_insert(first_sight);
            departure.last_seen = now;
            is_freed = now - departure.began <= tuning().recent + tuning().settling;
            if !is_freed {
                vacant = vacant.saturating_sub(site.gpus_leaving);
            }
        }
        Self { site, vacant, is_freed, offers: Vec::new() }
    }
}

impl Offer<'_> {
    /// Stakes are up to a moment apart in age. Of two that fell idle together, the one that has spoken
    /// last would else always be chosen, and no longer be by its next step.
    fn cost(&self) -> f64 {
        let lead = if self.was_chosen { tuning().moment } else { 0.0 };
        self.idle.map_or(f64::MIN, |idle| -idle - lead)
    }
}

impl<'a> Round<'a> {
    fn new(
        stakes: BTreeMap<&'a str, &'a Stake>,
        mut past: Past<'a>,
        site: &impl Fn(&str) -> Site,
    ) -> Self {
        let mut offers = Vec::new();
        for (&giver, stake) in &stakes {
            let was_chosen = past.gifts.contains_key(giver);
            let offer = |pod, idle| Offer { giver, pod, idle, was_chosen };
            offers.extend(stake.removable.iter().map(|pod| offer(pod, None)));
            if let Some((idle, pods)) = &stake.idle {
                offers.extend(pods.iter().map(|pod| offer(pod, Some(*idle))));
            }
        }
        offers.sort_by(|a, b| a.cost().total_cmp(&b.cost()));
        let names = offers.iter().map(|it| &it.pod.node).chain(past.departures.keys());
        let names = BTreeSet::from_iter(names.cloned());
        let room = |name: String| {
            let room = Room::new(site(&name), &name, &mut past);
            (name, room)
        };
        let mut nodes = BTreeMap::from_iter(names.into_iter().map(room));
        for offer in offers {
            nodes.get_mut(&*offer.pod.node).into_iter().for_each(|room| room.offers.push(offer));
        }
        Self { stakes, past, nodes, gifts: BTreeMap::new() }
    }

    /// Says whether there will be room for it.
    fn serve(&mut self, taker: &str, pod: &Pod) -> bool {
        let ways = self.nodes.iter().filter_map(|(name, room)| {
            let offers = self.offers_for(taker, pod, name, room)?;
            let cost = offers.last().map_or(f64::NEG_INFINITY, Offer::cost);
            Some((cost, name.clone(), offers))
        });
        let cheapest = ways.min_by(|a, b| a.0.total_cmp(&b.0).then(a.2.len().cmp(&b.2.len())));
        let Some((_, node, offers)) = cheapest else { return false };
        offers.into_iter().for_each(|offer| self.take(taker, offer));
        if let Some(room) = self.nodes.get_mut(&node) {
            room.vacant = room.vacant.saturating_sub(pod.gpu_count());
        }
        true
    }

    /// Those that it takes for the pod to fit on this node.
    fn offers_for(
        &self,
        taker: &str,
        pod: &Pod,
        name: &str,
        room: &Room<'a>,
    ) -> Option<Vec<Offer<'a>>> {
        let node = room.site.node.as_ref().filter(|node| node.fate != Fate::Going)?;
        let needed = Some(pod.gpu_count()).filter(|count| *count > 0)?;
        if pod.placement.as_ref().is_some_and(|placement| !placement.admits(name, node)) {
            return None;
        }
        // Something other than GPUs keeps it off this node.
        if room.vacant >= needed && !room.is_freed {
            return None;
        }
        let mut found = room.vacant;
        let mut chosen: Vec<Offer<'a>> = Vec::new();
        for offer in &room.offers {
            let is_new = chosen.iter().all(|it| it.pod.name != offer.pod.name);
            let is_of_use = found < needed && offer.pod.gpu_kind == pod.gpu_kind;
            if is_of_use && is_new && self.stands(offer, taker, &chosen) {
                found += offer.pod.gpu_count();
                chosen.push(*offer);
            }
        }
        (found >= needed).then_some(chosen)
    }

    /// Whether its giver can still do without the pod, beside those that it gives already.
    fn stands(&self, offer: &Offer<'_>, taker: &str, chosen: &[Offer<'_>]) -> bool {
        let stake = self.stakes[offer.giver];
        let given = self.gifts.get(offer.giver).map_or(&[][..], |gift| &gift.pods);
        let count = given.len() + chosen.iter().filter(|it| it.giver == offer.giver).count();
        // A GPU goes back to whom it was taken from only after a pause that is worth a start.
        let taken_at = self.past.given.get(&(taker.to_owned(), offer.giver.to_owned()));
        let has_rested = taken_at.is_none_or(|_| {
            offer.idle.unwrap_or(stake.spare_for) >= stake.cold_start.max(tuning().settling)
        });
        offer.giver != taker
            && has_rested
            && !given.contains(&offer.pod.name)
            && (offer.idle.is_some() || count < stake.spare as usize)
    }

    fn take(&mut self, taker: &str, offer: Offer<'a>) {
        let all = self.stakes[offer.giver].idle.as_ref().filter(|_| offer.idle.is_some());
        let gift = self.gifts.entry(offer.giver.to_owned()).or_default();
        gift.is_all |= all.is_some();
        if !gift.takers.iter().any(|it| it == taker) {
            gift.takers.push(taker.to_owned());
        }
        let others = all.into_iter().flat_map(|(_, pods)| pods).map(|pod| &**pod);
        for pod in others.chain([offer.pod]) {
            if !gift.pods.contains(&pod.name)
                && let Some(room) = self.nodes.get_mut(&*pod.node)
            {
                gift.pods.push(pod.name.clone());
                gift.nodes.push(pod.node.clone());
                room.vacant += pod.gpu_count();
                room.is_freed = true;
            }
        }
    }
}
