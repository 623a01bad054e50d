//! A workload's requests, minute by minute.

use std::collections::BTreeMap;

/// So many minutes must show a pod with so many requests, since one sample may be wrong.
const WITNESSES: u32 = 3;

#[derive(Default)]
pub struct Demand {
    /// `None` where no counter speaks for it.
    pub minutes: Vec<Option<DemandMinute>>,
    /// For each number of requests, the minutes in which it was the most that a pod ran at once.
    pub peaks: BTreeMap<u32, u32>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct DemandMinute {
    /// Those that the counters speak for.
    pub pods: f64,
    /// With those that were refused.
    pub requests: f64,
    /// Those that ended, and the seconds that they ran for together, without their waits.
    pub completed: f64,
    pub seconds: f64,
}

impl Demand {
    pub(super) fn of_peaks(peaks: impl Iterator<Item = f64>) -> Self {
        let mut demand = Self::default();
        peaks.for_each(|at_once| demand.add_peak(at_once));
        demand
    }

    /// Of a gateway's, beside its engines'. A gateway does not see which of a pod's requests wait
    /// there. `None` if a tenth of the requests have gone past it.
    pub fn with_engines(mut self, engines: &Self) -> Option<Self> {
        let mut at_gateway = 0.0;
        let mut at_engines = 0.0;
        for (own, theirs) in self.minutes.iter_mut().zip(&engines.minutes) {
            let Some((own, theirs)) = own.as_mut().zip(*theirs) else { continue };
            at_gateway += own.requests;
            at_engines += theirs.completed;
            if theirs.seconds > 0.0 {
                (own.completed, own.seconds) = (theirs.completed, theirs.seconds);
            }
        }
        if !engines.peaks.is_empty() {
            self.peaks.clone_from(&engines.peaks);
        }
        (at_gateway >= 0.9 * at_engines).then_some(self)
    }

    pub(super) fn add_peak(&mut self, at_once: f64) {
        *self.peaks.entry(at_once.round() as u32).or_default() += 1;
    }

    /// The most requests that a pod has shown that it can run at once.
    pub fn most_running(&self) -> u32 {
        let mut witnesses = 0;
        let is_proven = |(_, minutes): &(&u32, &u32)| {
            witnesses += **minutes;
            witnesses >= WITNESSES
        };
        self.peaks.iter().rev().find(is_proven).map_or(1, |(most, _)| (*most).max(1))
    }
}
