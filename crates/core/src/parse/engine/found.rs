//! One pod's engine series, and their totals over its queues.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use super::counters::Histogram;
use super::pattern::Pattern;
use super::queues::Place;
use crate::catalog::engine::{PROBES, Role};
use crate::catalog::{Fault, field};
use crate::parse::exposition::Series;
use crate::parse::identity::LabelSet;

const BUCKET_LIMIT: usize = 100;

/// A series that fits a pattern.
#[derive(Clone)]
pub(super) struct Found<'a> {
    pub pattern: &'a Pattern,
    pub role: Role,
    pub place: Place,
    /// Triton's.
    pub model: String,
    /// Of any engine's name for it.
    pub model_digest: u64,
    /// Of a bucket.
    pub bound: f64,
    pub value: f64,
    pub timestamp: Option<i64>,
}

pub fn is_probe(labels: &LabelSet<'_>) -> bool {
    PROBES.iter().any(|(names, values)| labels.first(names).is_some_and(|it| values.contains(&it)))
}

impl<'a> Found<'a> {
    pub fn new(
        pattern: &'a Pattern,
        series: &Series<'_>,
        labels: &LabelSet<'_>,
        is_scraped: bool,
    ) -> Self {
        // SGLang's schedulers keep its waits, and each rank repeats them as it does the gauges.
        let is_of_queue =
            pattern.role.is_gauge() || matches!(pattern.role, Role::Waits | Role::WaitSeconds);
        let is_of_probes = pattern.role == Role::Completed && is_probe(labels);
        Self {
            pattern,
            role: pattern.role,
            place: Place::of(labels, is_of_queue && pattern.engine.is_some(), is_scraped),
            model: labels.first(&["model"]).unwrap_or_default().to_owned(),
            model_digest: FixedState::default().hash_one(labels.first(&["model_name", "model"])),
            bound: labels.first(&["le"]).and_then(|bound| bound.parse().ok()).unwrap_or(f64::NAN),
            value: if is_of_probes { 0.0 } else { series.value },
            timestamp: series.timestamp,
        }
    }
}

pub(super) fn with_role<'a>(
    found: &'a [Found<'a>],
    role: Role,
) -> impl Iterator<Item = &'a Found<'a>> {
    found.iter().filter(move |it| it.role == role)
}

/// A total with a bad part is absent, since it would be too low.
pub(super) fn total<'a>(
    found: impl Iterator<Item = &'a Found<'a>>,
    check: impl Fn(f64) -> Result<f64, Fault>,
) -> Option<Result<f64, Fault>> {
    let mut found = found.peekable();
    let first = found.next()?;
    if found.peek().is_none() {
        return Some(check(first.value));
    }
    let queues = for_each_queue([first].into_iter().chain(found), check);
    Some(queues.into_iter().sum())
}

pub(super) fn counter(found: &[Found<'_>], role: Role) -> Option<f64> {
    total(with_role(found, role), field::check_counter)?.ok()
}

/// One value for each queue: of the series that repeat it, the highest usable one.
pub(super) fn for_each_queue<'a>(
    found: impl Iterator<Item = &'a Found<'a>>,
    check: impl Fn(f64) -> Result<f64, Fault>,
) -> Vec<Result<f64, Fault>> {
    let mut queues: BTreeMap<&str, Result<f64, Fault>> = BTreeMap::new();
    for series in found {
        let value = check(series.value);
        let best = queues.entry(&series.place.queue).or_insert(value);
        if value.ok() > best.ok() {
            *best = value;
        }
    }
    queues.into_values().collect()
}

/// Empty unless the buckets form a sound histogram.
pub(super) fn histogram(found: &[Found<'_>], role: Role) -> Histogram {
    let mut series: Vec<_> = with_role(found, role).filter(|it| it.bound >= 0.0).collect();
    series.sort_by(|a, b| a.bound.total_cmp(&b.bound));
    let mut buckets = Vec::new();
    for same_bound in series.chunk_by(|a, b| a.bound == b.bound) {
        match total(same_bound.iter().copied(), field::check_counter) {
            Some(Ok(count)) => buckets.push((same_bound[0].bound, count)),
            _ => return Vec::new(),
        }
    }
    let is_sound = (2..=BUCKET_LIMIT).contains(&buckets.len())
        && buckets.last().is_some_and(|(bound, _)| bound.is_infinite())
        && buckets.is_sorted_by_key(|(_, count)| *count);
    if is_sound { buckets } else { Vec::new() }
}
