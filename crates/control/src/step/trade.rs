//! A step's part in its namespace's exchange of GPUs.

use std::time::Duration;

use gpuscale_fleet::tuning;
use gpuscale_policy::{Course, Decision};

use super::Controller;
use crate::exchange::{Gift, Stake};
use crate::input::{Now, Snapshot};
use crate::plan::{Wish, removable};

impl Controller {
    /// After each step, for the `Exchange`.
    pub fn take_stake(&mut self) -> Stake {
        std::mem::take(&mut self.stake)
    }

    pub(super) fn note_spare(&mut self, now: Now, target: &Snapshot, decision: &Decision) {
        let has_spare = target.replicas.due > decision.needed;
        self.spare_since = has_spare.then(|| self.spare_since.unwrap_or(now.seconds()));
    }

    /// `idle` is for how long it has been, if it may sleep. A group's leader does not stand for the GPUs
    /// of its workers, so groups take no part.
    pub(super) fn stake(
        &self,
        wish: &Wish<'_>,
        decision: &Decision,
        idle: Option<Duration>,
    ) -> Stake {
        let idle = idle.map(|it| it.as_secs_f64()).filter(|idle| *idle >= tuning().moment);
        let needless = wish.target.replicas.due.saturating_sub(decision.needed);
        let spare_for = self.spare_since.map_or(0.0, |since| wish.now.seconds() - since);
        let spare = if spare_for >= tuning().brief { needless } else { 0 };
        let pods = || {
            let all = wish.target.pods.iter().flatten().map(|it| &it.pod);
            all.filter(|pod| pod.is_alive() && pod.workers.is_empty())
        };
        let unplaced = pods().filter(|pod| pod.lacks_gpus).filter(|_| idle.is_none());
        let waiting = Vec::from_iter(unplaced.skip(needless as usize).cloned());
        let is_free = !self.planner.is_resting(wish.now)
            && self.planner.refusal.is_none()
            && self.planner.replacer.shown().is_none();
        let placed = || pods().filter(|pod| is_free && !pod.node.is_empty());
        let names =
            if spare > 0 { removable(wish, self.planner.closed_pods()) } else { Vec::new() };
        let named = |name: &String| placed().find(|pod| pod.name == *name).cloned();
        Stake {
            waiting,
            spare,
            spare_for,
            removable: names.iter().filter_map(named).collect(),
            idle: idle.map(|idle| (idle, placed().cloned().collect())),
            cold_start: decision.cold_start,
            has_given: None,
        }
    }

    /// As far as it can still do without the pods.
    pub(super) fn give(&self, target: &Snapshot, decision: Decision) -> Decision {
        let (replicas, cause) = match &target.trade.gift {
            Some(Gift { is_all: true, .. }) if self.stake.idle.is_some() => {
                (0, "it has been idle longest, and its GPUs are wanted")
            }
            Some(Gift { is_all: false, pods, .. }) => {
                let is_offered =
                    |name: &&String| self.stake.removable.iter().any(|it| it.name == **name);
                let count = self.stake.spare.min(pods.iter().filter(is_offered).count() as u32);
                (target.replicas.due - count, "only a hold kept more, and their GPUs are wanted")
            }
            None if target.trade.is_contested => (
                self.without_needless_pods(target),
                "its pods would take the GPUs that others wait for",
            ),
            _ => return decision,
        };
        let gives = replicas < decision.replicas.min(target.replicas.due);
        if gives { Decision::for_cause(replicas, Course::GivenUp, cause) } else { decision }
    }

    /// The replicas without those that find no GPU, and that it can do without.
    fn without_needless_pods(&self, target: &Snapshot) -> u32 {
        let pods = target.pods.iter().flatten().filter(|it| it.pod.is_alive());
        let unplaced = pods.filter(|it| it.pod.lacks_gpus).count() as u32;
        let needless =
            if self.stake.idle.is_some() { unplaced } else { unplaced.min(self.stake.spare) };
        target.replicas.due.saturating_sub(needless)
    }
}
