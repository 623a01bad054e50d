//! A workload's pods, each in one state, and what follows for its replicas.

use crate::lifecycle::{Loss, State};
use crate::tuning::tuning;

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub replicas: Replicas,
    pub entries: Vec<Entry>,
}

/// What the workload's own object says.
#[derive(Clone, Copy, Debug, Default)]
pub struct Replicas {
    /// The pods that it should have.
    pub due: u32,
    /// Whether it gets no pod while an earlier one is not Ready.
    pub is_ordered: bool,
    pub sight: Sight,
    /// The Ready pods of others that have its labels, and so a part of its requests, as a canary does.
    pub sharing: u32,
}

/// How far the list of its pods can be believed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Sight {
    #[default]
    Whole,
    /// It has pods that the watch has not shown.
    Partial,
    /// The watch has gone silent.
    Stale,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub state: State,
    /// Whether a pod of its template serves. Otherwise another like it may well fail too.
    pub is_proven: bool,
}

/// Why the load may be more than it looks. In doubt, every replica stays (safety rule 1).
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    Unseen,
    Unread,
    /// Not all replicas serve, and those that do have no room to spare.
    NotServing,
}

impl Ledger {
    pub fn count(&self, is_meant: impl Fn(State) -> bool) -> u32 {
        self.entries.iter().filter(|entry| is_meant(entry.state)).count() as u32
    }

    /// Those that count as replicas.
    pub fn existing(&self) -> u32 {
        self.count(|state| state != State::Leaving)
    }

    /// With the unread ones.
    pub fn serving(&self) -> u32 {
        self.count(State::serves)
    }

    pub fn read(&self) -> u32 {
        self.count(|state| matches!(state, State::Serving | State::Overloaded))
    }

    /// Those that are known to take requests.
    pub fn working(&self) -> u32 {
        self.count(|state| state == State::Serving)
    }

    pub fn lost(&self) -> u32 {
        self.count(|state| matches!(state, State::Lost(_)))
    }

    pub fn is_whole(&self) -> bool {
        self.replicas.sight == Sight::Whole
    }

    /// `need` is the replicas that the readings ask for.
    pub fn doubt(&self, need: f64) -> Option<Doubt> {
        let serving = self.serving();
        // Full pods may be hiding demand, as a GPU that reads 100 does.
        let need = self.with_hidden_load(need);
        let are_full = need + tuning().spare_room * need.sqrt() >= serving.into();
        if !self.is_whole() {
            Some(Doubt::Unseen)
        } else if self.read() < serving {
            Some(Doubt::Unread)
        } else {
            (serving < self.replicas.due && are_full).then_some(Doubt::NotServing)
        }
    }

    /// A hung pod may take as many requests as any other, and no reading shows them.
    pub fn with_hidden_load(&self, need: f64) -> f64 {
        need * (1.0 + f64::from(self.hung()) / f64::from(self.serving().max(1)))
    }

    /// The replicas that it takes for `need` pods to work. A lost pod is made up for, up to double
    /// the need, where the new one can be expected to do better.
    pub fn with_replacements(&self, need: u32) -> u32 {
        let replaced = match self.replicas {
            // It waits for its lost pod. Only a hung one is still Ready.
            Replicas { is_ordered: true, .. } => self.hung(),
            // A rollout takes a quarter of the replicas away, by default, and each further one would
            // fail too. So 9 that are needed take 12.
            _ => self.lost() - self.hopeless() + self.hopeless().min(need / 3),
        };
        need.saturating_add(replaced.min(need))
    }

    fn hung(&self) -> u32 {
        self.count(|state| state == State::Lost(Loss::Hung))
    }

    /// The lost pods whose replacements would fail too, as with a bad image or a registry that is
    /// down. One of a template that works may just be on a bad node.
    fn hopeless(&self) -> u32 {
        let lost = self.entries.iter().filter(|entry| matches!(entry.state, State::Lost(_)));
        let unproven = lost.clone().filter(|entry| !entry.is_proven).count();
        let never_came = lost.filter(|entry| {
            entry.is_proven && matches!(entry.state, State::Lost(Loss::NeverRan | Loss::Overdue))
        });
        (unproven + never_came.count().saturating_sub(1)) as u32
    }
}
