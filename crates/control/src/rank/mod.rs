//! The one order in which a workload's pods should go, for drains and for deletion costs alike.
//!
//! People pay for nodes, so it empties one node after another. Each removal changes what is best
//! next, so the order is made one pod at a time.

pub mod costs;
mod for_hpas;
mod tally;

use std::cmp::Reverse;

use gpuscale_core::cluster::{Pod, Site};
use gpuscale_fleet::Fate;

pub use self::for_hpas::{HpaRanker, HpaTarget};
use self::tally::{Seat, Tally};

/// A pod that nothing drains waits its turn if it would cut this many times the idlest one's load.
const MUCH_BUSIER: f64 = 2.0;

pub struct Candidate<'a> {
    pub pod: &'a Pod,
    pub site: &'a Site,
    pub urgency: Urgency,
    /// `None` where it is not known.
    pub load: Option<f64>,
    /// Whether its requests end before it does.
    pub is_drained: bool,
}

/// What a plan knows of a pod.
#[derive(Clone, Copy, Default)]
pub struct Urgency {
    pub is_replaced: bool,
    pub is_emptying: bool,
    pub is_hung: bool,
}

/// Only some pods' turn is gpuscale's to choose.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Turn {
    /// It is not Ready, or someone else's cost puts it there.
    First,
    Open,
    Last,
}

impl Turn {
    fn of(pod: &Pod) -> Self {
        match costs::anothers(pod) {
            _ if !pod.ready => Self::First,
            Some(..0) => Self::First,
            Some(0..) => Self::Last,
            None => Self::Open,
        }
    }
}

/// The reasons, the weightiest first. The least goes first.
#[derive(PartialEq, PartialOrd)]
struct Standing {
    turn: Turn,
    is_replaced: Reverse<bool>,
    is_going: Reverse<bool>,
    is_emptying: Reverse<bool>,
    is_hung: Reverse<bool>,
    /// Of the workload's spread constraints, those that its removal would work against.
    spreads_broken: usize,
    leaves_one_node: bool,
    cuts_requests: bool,
    /// Such a warning is often withdrawn.
    is_unneeded: Reverse<bool>,
    gpus_in_use: u32,
    /// Of two such nodes, the one with more of its own is the likelier to become empty.
    own_pods: Reverse<u32>,
    load: f64,
    /// Pods that are alike keep the order that they have.
    cost: i32,
}

/// The first to go comes first.
pub fn order(candidates: Vec<Candidate<'_>>) -> impl Iterator<Item = Candidate<'_>> {
    let (mut tally, seats) = Tally::of(candidates.iter().map(|it| (it.pod, it.site)));
    let mut left = Vec::from_iter(candidates.into_iter().zip(seats));
    std::iter::from_fn(move || {
        let free = left.iter().filter(|(it, _)| Turn::of(it.pod) == Turn::Open);
        let least_load = free.map(|(it, _)| it.load()).fold(f64::INFINITY, f64::min);
        let standings = left.iter().map(|(it, seat)| it.standing(seat, &tally, least_load));
        let first = |a: (usize, Standing), b: (usize, Standing)| if b.1 < a.1 { b } else { a };
        let (position, _) = standings.enumerate().reduce(first)?;
        let (candidate, seat) = left.remove(position);
        tally.remove(&seat);
        Some(candidate)
    })
}

impl Candidate<'_> {
    fn load(&self) -> f64 {
        self.load.unwrap_or(f64::INFINITY)
    }

    fn standing(&self, seat: &Seat, tally: &Tally, least_load: f64) -> Standing {
        let node = tally.node(seat);
        Standing {
            turn: Turn::of(self.pod),
            is_replaced: Reverse(self.urgency.is_replaced),
            is_going: Reverse(self.site.fate() == Fate::Going),
            is_emptying: Reverse(self.urgency.is_emptying),
            is_hung: Reverse(self.urgency.is_hung),
            spreads_broken: tally.spreads_broken_without(seat),
            leaves_one_node: tally.is_on_one_node_without(seat),
            cuts_requests: !self.is_drained && self.load() > MUCH_BUSIER * least_load,
            is_unneeded: Reverse(self.site.fate() == Fate::Unneeded),
            gpus_in_use: node.gpus_in_use,
            // Pods with no GPUs empty no node that is paid for.
            own_pods: Reverse(node.own_pods.min(node.gpus_in_use)),
            load: self.load(),
            cost: self.pod.deletion_cost.unwrap_or(i32::MAX),
        }
    }
}
