//! Which of a pod's engine series count.

use std::collections::{BTreeMap, BTreeSet};

use super::found::{Found, with_role};
use super::pattern::Pattern;
use crate::catalog::engine::{ENGINES, Role};

/// Of all of a pod's ports together.
pub(super) fn drop_repeated_scrapes(found: &mut Vec<Found<'_>>) {
    keep_newest_of_each_scrape(found);
    keep_one_scrape(found);
}

/// Of one engine.
pub(super) fn drop_what_misleads(found: &mut Vec<Found<'_>>) {
    drop_parts_beside_their_total(found);
    keep_counts_of_queued_models(found);
    if with_role(found, Role::TimesPerToken).next().is_some() {
        for series in found {
            if let Role::Unstreamed(role) = series.role {
                series.role = *role;
            }
        }
    }
}

/// The page is of the first engine in the catalogue that it has a gauge of, and any mark.
pub(super) fn keep_one_engine<'a>(found: &mut Vec<Found<'a>>) -> Option<&'a Pattern> {
    let marked = BTreeSet::from_iter(with_role(found, Role::Mark).map(|it| it.pattern.engine));
    let needs_mark = |engine: usize| ENGINES[engine].series.iter().any(|it| it.0 == Role::Mark);
    let gauges = found.iter().map(|it| it.pattern).filter(|pattern| pattern.role.is_gauge());
    let first = gauges
        .filter(|it| marked.contains(&it.engine) || !it.engine.is_some_and(needs_mark))
        .min_by_key(|pattern| pattern.engine)?;
    found.retain(|it| it.pattern.engine == first.engine);
    Some(first)
}

/// The series of one scrape have one time. Any older ones are another's, or have been relabelled.
fn keep_newest_of_each_scrape(found: &mut Vec<Found<'_>>) {
    if found.iter().all(|it| it.timestamp == found[0].timestamp) {
        return;
    }
    let key = |Found { role, place, .. }: &Found<'_>| {
        (*role, place.known.clone(), place.scrape.clone(), place.port)
    };
    let mut newest = BTreeMap::new();
    for series in found.iter() {
        let time = newest.entry(key(series)).or_insert(series.timestamp);
        *time = series.timestamp.max(*time);
    }
    found.retain(|it| newest.get(&key(it)) == Some(&it.timestamp));
}

/// Two jobs may each add labels of their own. The one with the highest figures counts.
fn keep_one_scrape(found: &mut Vec<Found<'_>>) {
    if found.iter().all(|it| it.place.scrape == found[0].place.scrape) {
        return;
    }
    let key = |it: &Found<'_>| (it.role, it.place.known.clone());
    let mut sums: BTreeMap<_, BTreeMap<_, f64>> = BTreeMap::new();
    for series in found.iter() {
        let scrapes = sums.entry(key(series)).or_default();
        *scrapes.entry(series.place.scrape.clone()).or_default() += series.value.max(0.0);
    }
    let highest = |(key, scrapes): (_, BTreeMap<_, f64>)| {
        Some((key, scrapes.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?.0))
    };
    let kept = BTreeMap::from_iter(sums.into_iter().filter_map(highest));
    found.retain(|it| kept.get(&key(it)) == Some(&it.place.scrape));
}

fn drop_parts_beside_their_total(found: &mut Vec<Found<'_>>) {
    if found.iter().all(|it| it.place.total.is_none()) {
        return;
    }
    let all = BTreeSet::from_iter(found.iter().map(|it| (it.role, it.place.queue.clone())));
    found.retain_mut(|it| {
        it.place.total.take().is_none_or(|total| !all.contains(&(it.role, total)))
    });
}

/// In a Triton ensemble a request also ends in each model before and after the one with the queue.
fn keep_counts_of_queued_models(found: &mut Vec<Found<'_>>) {
    let gauges = found.iter().filter(|it| it.role.is_gauge());
    let is_of_all_models = |role: Role| role.is_gauge() || role == Role::GpuBusy;
    let queued: BTreeSet<String> = gauges.map(|it| it.model.clone()).collect();
    if queued.iter().any(|model| !model.is_empty()) {
        found.retain(|it| is_of_all_models(it.role) || queued.contains(&it.model));
    }
}
