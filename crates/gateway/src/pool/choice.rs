//! Which pod a request goes to: the one with the fewest, among those that have room.

use std::collections::BTreeMap;

use crate::request::PodName;

/// The gateway pod that has a request's connection.
pub type Owner = u64;

/// How a gateway pod will use a pod. One that it will not use has none.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Standing {
    Trusted,
    /// It may be empty only because it ends requests without serving them. So it waits for its turn,
    /// as behind a Service, while another has room.
    Doubted,
}

#[derive(Default)]
pub struct Choice {
    pods: BTreeMap<PodName, Load>,
    grants: u64,
}

#[derive(Default)]
struct Load {
    requests: u32,
    /// Each gateway pod judges for itself.
    standings: Vec<(Owner, Standing)>,
    /// Counted in grants.
    last_grant: Option<u64>,
}

impl Load {
    fn standing(&self, owner: Owner) -> Option<Standing> {
        self.standings.iter().find(|(other, _)| *other == owner).map(|(_, standing)| *standing)
    }
}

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

    pub fn take_slot(&mut self, pod: &PodName) {
        self.grants += 1;
        let grant = Some(self.grants);
        self.edit(pod, |load| {
            load.requests += 1;
            load.last_grant = grant;
        });
    }

    pub fn free_slot(&mut self, pod: &PodName) {
        self.edit(pod, |load| load.requests -= 1);
    }

    /// Equally busy pods take turns.
    pub fn pick(&self, owner: Owner, limit: Option<u32>) -> Option<&PodName> {
        let round = self.pods.len() as u64;
        let has_had_its_turn = |load: &Load| {
            load.standing(owner) == Some(Standing::Doubted)
                && load.last_grant.is_some_and(|last| self.grants + 1 - last < round)
        };
        (self.pods.iter())
            .filter(|(_, load)| load.requests < limit.unwrap_or(u32::MAX))
            .filter(|(_, load)| load.standing(owner).is_some())
            .min_by_key(|(_, load)| match has_had_its_turn(load) {
                false => (false, load.requests, load.last_grant),
                true => (true, 0, load.last_grant),
            })
            .map(|(pod, _)| pod)
    }

    fn edit(&mut self, pod: &PodName, change: impl FnOnce(&mut Load)) {
        let load = self.pods.entry(pod.clone()).or_default();
        change(load);
        if load.requests == 0 && load.standings.is_empty() {
            self.pods.remove(pod);
        }
    }
}
