//! How a workload's pods lie on nodes and in topology domains, while they are taken away.

use std::collections::BTreeMap;

use gpuscale_core::cluster::{Digest, Pod, Site};

#[derive(Default)]
pub struct Tally {
    nodes: Vec<OnNode>,
    /// One for each spread constraint.
    spreads: Vec<Domains>,
    pods: u32,
    occupied_nodes: u32,
}

#[derive(Clone, Copy)]
pub struct OnNode {
    pub own_pods: u32,
    /// By any workload.
    pub gpus_in_use: u32,
}

struct Domains {
    max_skew: u32,
    pods: Vec<u32>,
    most: u32,
}

/// One pod's positions in those lists.
pub struct Seat {
    node: usize,
    domains: Vec<usize>,
    gpus: u32,
}

/// Numbers the keys from 0, in the order in which they come.
fn number<K: Ord>(numbers: &mut BTreeMap<K, usize>, key: K) -> usize {
    let next = numbers.len();
    *numbers.entry(key).or_insert(next)
}

impl Tally {
    /// The seats are in the order of the pods. The constraints are the newest pod's.
    pub fn of<'a>(pods: impl Iterator<Item = (&'a Pod, &'a Site)> + Clone) -> (Self, Vec<Seat>) {
        let mut tally = Self::default();
        let mut seats = Vec::new();
        let mut nodes = BTreeMap::new();
        for (pod, site) in pods.clone() {
            let node = number(&mut nodes, &pod.node);
            tally.nodes.resize(nodes.len(), OnNode { own_pods: 0, gpus_in_use: site.gpus_in_use });
            tally.nodes[node].own_pods += 1;
            seats.push(Seat { node, domains: Vec::new(), gpus: pod.gpus_held() });
        }
        tally.pods = seats.len() as u32;
        tally.occupied_nodes = nodes.len() as u32;

        let newest = pods.clone().map(|(pod, _)| pod).max_by_key(|pod| pod.created);
        for spread in newest.iter().flat_map(|pod| &pod.spreads) {
            let mut domains = BTreeMap::new();
            let mut counts = Vec::new();
            for ((pod, site), seat) in pods.clone().zip(&mut seats) {
                // A node whose labels are not known is a domain of its own.
                let label = site.node.as_ref().and_then(|node| node.domain(*spread));
                let domain = number(&mut domains, label.unwrap_or_else(|| Digest::of(&pod.node)));
                counts.resize(domains.len(), 0);
                counts[domain] += 1;
                seat.domains.push(domain);
            }
            let most = counts.iter().copied().max().unwrap_or(0);
            tally.spreads.push(Domains { max_skew: spread.max_skew, pods: counts, most });
        }
        (tally, seats)
    }

    pub fn node(&self, seat: &Seat) -> OnNode {
        self.nodes[seat.node]
    }

    /// Taking from the fullest domain breaks none.
    pub fn spreads_broken_without(&self, seat: &Seat) -> usize {
        let is_broken = |(spread, domain): &(&Domains, &usize)| {
            spread.most - spread.pods[**domain] >= spread.max_skew
        };
        self.spreads.iter().zip(&seat.domains).filter(is_broken).count()
    }

    /// Whether several pods would be left, all on one node.
    pub fn is_on_one_node_without(&self, seat: &Seat) -> bool {
        self.occupied_nodes == 2 && self.node(seat).own_pods == 1 && self.pods > 2
    }

    pub fn remove(&mut self, seat: &Seat) {
        let node = &mut self.nodes[seat.node];
        node.own_pods -= 1;
        node.gpus_in_use = node.gpus_in_use.saturating_sub(seat.gpus);
        self.occupied_nodes -= u32::from(node.own_pods == 0);
        self.pods -= 1;
        for (spread, domain) in self.spreads.iter_mut().zip(&seat.domains) {
            spread.pods[*domain] -= 1;
            spread.most = spread.pods.iter().copied().max().unwrap_or(0);
        }
    }
}
