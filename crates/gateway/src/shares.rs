//! Whose requests fill a gateway pod's hold, and which must go when that is full: one of the workload
//! that has most, a batch request if it has any, and the newest of the caller that has most. So nobody
//! loses a request to one who has more.

use std::collections::BTreeMap;

use crate::request::{Caller, Class};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amount {
    pub requests: usize,
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    Requests,
    Bytes,
}

/// One request's. A later one has a higher number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Holder {
    pub workload: u64,
    pub caller: Caller,
    pub number: u64,
}

#[derive(Default)]
pub struct Shares {
    all: Amount,
    workloads: BTreeMap<u64, Amount>,
    callers: BTreeMap<(u64, Caller), Amount>,
    holders: BTreeMap<Holder, Amount>,
}

impl Amount {
    fn of(self, measure: Measure) -> usize {
        match measure {
            Measure::Requests => self.requests,
            Measure::Bytes => self.bytes,
        }
    }

    fn replace_part(&mut self, old: Self, new: Self) {
        self.requests = self.requests + new.requests - old.requests;
        self.bytes = self.bytes + new.bytes - old.bytes;
    }
}

impl Shares {
    /// With nothing, it has left.
    pub fn set(&mut self, holder: Holder, new: Amount) {
        let old = self.holders.get(&holder).copied().unwrap_or_default();
        self.all.replace_part(old, new);
        replace_part(&mut self.workloads, holder.workload, old, new);
        replace_part(&mut self.callers, (holder.workload, holder.caller), old, new);
        replace_part(&mut self.holders, holder, old, new);
    }

    pub fn all(&self) -> Amount {
        self.all
    }

    /// `grown` has just taken more, and so goes before its equals.
    pub fn next_to_go(&self, limits: Amount, grown: Holder) -> Option<(Holder, Measure)> {
        let is_over = |measure: &Measure| self.all.of(*measure) > limits.of(*measure);
        let measure = [Measure::Requests, Measure::Bytes].into_iter().find(is_over)?;
        let workloads = self.workloads.iter();
        let (&workload, _) =
            workloads.max_by_key(|(it, has)| (has.of(measure), **it == grown.workload))?;
        let first = Caller { class: Class::Batch, credentials: 0 };
        let callers =
            self.callers.range((workload, first)..).take_while(|(it, _)| it.0 == workload);
        let callers = callers.map(|((_, caller), has)| (*caller, has.of(measure)));
        let (caller, _) = callers
            .filter(|(_, has)| *has > 0)
            .max_by_key(|(it, has)| (it.class == Class::Batch, *has, *it == grown.caller))?;
        let number = |number| Holder { workload, caller, number };
        let its_own = self.holders.range(number(0)..=number(u64::MAX));
        let is_its_own = number(grown.number) == grown && self.holders.contains_key(&grown);
        let newest = its_own.rev().find(|(_, has)| has.of(measure) > 0)?.0;
        Some((if is_its_own { grown } else { *newest }, measure))
    }
}

fn replace_part<K: Ord + Copy>(sums: &mut BTreeMap<K, Amount>, key: K, old: Amount, new: Amount) {
    let sum = sums.entry(key).or_default();
    sum.replace_part(old, new);
    if *sum == Amount::default() {
        sums.remove(&key);
    }
}
