//! cluster-autoscaler, with its default timers.

use std::collections::BTreeSet;

use gpuscale_fleet::Fate;

use super::{End, Node, Nodes};
use crate::outage::{Outage, Outages};
use crate::time::SECOND;

const REVIEW_PERIOD: u64 = 10 * SECOND;
/// A node goes once it has been unneeded for so long, and none has been ordered for so long.
const PATIENCE: u64 = 600 * SECOND;

/// Which nodes it removes.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames, strum::Display,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Removal {
    /// Where pods may not be evicted.
    Empty,
    /// Also those that are at most half full, if their pods fit elsewhere.
    Evict,
}

impl Nodes {
    pub(super) fn scale(&mut self, now: u64, wall: i64, outages: &Outages) {
        let unplaced = self.pods().filter(|pod| pod.node.is_empty());
        let wanted = unplaced.map(|pod| pod.gpus_held()).sum::<u32>().div_ceil(self.group.gpus);
        let mut coming = 0;
        for node in self.all.iter_mut().filter(|node| node.created.is_none()) {
            coming += 1;
            if now >= node.ready_at && !outages.has(Outage::NewNodes) {
                node.created = Some(wall);
                self.version += 1;
            }
        }
        if now < self.last_review + REVIEW_PERIOD {
            return;
        }
        self.last_review = now;
        // A node that has just come has its pods within a second.
        let has_just_come = self.all.iter().any(|node| node.created >= Some(wall - 1000));
        for _ in (coming..wanted).filter(|_| !has_just_come && !outages.has(Outage::Gpus)) {
            self.order(now + self.group.start);
            self.last_order = Some(now);
        }
        self.remove_unneeded(now);
    }

    fn remove_unneeded(&mut self, now: u64) {
        let unneeded = self.unneeded();
        let may_remove = self.last_order.is_none_or(|time| now >= time + PATIENCE);
        let mut is_draining = self.all.iter().any(|node| node.end.is_some());
        for (position, node) in self.all.iter_mut().enumerate().filter(|(_, node)| node.is_open()) {
            let since = unneeded.contains(&position).then(|| node.unneeded_since.unwrap_or(now));
            if since != std::mem::replace(&mut node.unneeded_since, since) {
                node.fate = if since.is_some() { Fate::Unneeded } else { Fate::Staying };
                self.version += 1;
            }
            let is_due = may_remove && since.is_some_and(|since| now >= since + PATIENCE);
            // It drains one node at a time.
            if is_due && (node.in_use == 0 || !std::mem::replace(&mut is_draining, true)) {
                (node.fate, node.end) = (Fate::Going, Some(End::Drained));
                self.version += 1;
            }
        }
        let is_gone = |node: &mut Node| node.fate == Fate::Going && node.held == 0;
        self.version += self.all.extract_if(.., is_gone).count() as u64;
    }

    /// Their positions. The emptiest are tried first, and their pods go to the fullest.
    fn unneeded(&self) -> BTreeSet<usize> {
        let most_in_use =
            if self.group.removal == Removal::Evict { self.group.gpus / 2 } else { 0 };
        let mut open = Vec::from_iter((0..self.all.len()).filter(|it| self.all[*it].is_open()));
        open.sort_by_key(|position| self.all[*position].in_use);
        let mut free = Vec::from_iter(open.iter().map(|it| self.group.gpus - self.all[*it].held));
        let mut unneeded = BTreeSet::new();
        for (rank, position) in open.into_iter().enumerate() {
            let node = &self.all[position];
            let has_received = free[rank] + node.held < self.group.gpus;
            if node.in_use > most_in_use || has_received {
                continue;
            }
            if node.in_use == 0 {
                unneeded.insert(position);
                continue;
            }
            let mut left = free.clone();
            let mut pods = self.pods().filter(|pod| pod.node == node.name && pod.is_alive());
            let all_fit = pods.all(|pod| {
                let room = left[rank + 1..].iter_mut().rfind(|room| **room >= pod.gpus_held());
                room.map(|room| *room -= pod.gpus_held()).is_some()
            });
            if all_fit {
                free = left;
                unneeded.insert(position);
            }
        }
        unneeded
    }
}
