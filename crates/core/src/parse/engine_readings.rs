//! One pod's engine series, added up over its queues into readings.

use std::collections::{BTreeMap, BTreeSet};

use super::counters::{Counters, Histogram, Sum, count_of};
use super::exposition::Series;
use super::identity::LabelSet;
use super::pattern::Pattern;
use super::queues::Place;
use super::reading::{Reading, lags};
use super::warning::{Topic, Warnings};
use crate::catalog::engine::{ENGINES, PROBES, Quirk, Role};
use crate::catalog::{Fault, Field, PodKey, field};

const BUCKET_LIMIT: usize = 100;
/// A pod with more series than this that count has no readings.
pub(super) const SERIES_LIMIT: usize = 10_000;

/// What one pod's engine said.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct EngineReadings {
    /// Both parts are empty where the page names no pod.
    pub pod: PodKey,
    pub engine: &'static str,
    pub quirk: Option<Quirk>,
    /// Sorted by field.
    pub readings: Vec<Reading>,
    pub counters: Counters,
    /// Where its queue is capped: the part of it that shows.
    pub least_waiting: Option<f64>,
}

/// A series that fits a pattern.
#[derive(Clone)]
pub(super) struct Found<'a> {
    pub pattern: &'a Pattern,
    pub place: Place,
    pub model: String,
    /// Of a bucket.
    pub bound: f64,
    pub value: f64,
    pub timestamp: Option<i64>,
}

pub(super) fn is_probe(labels: &LabelSet<'_>) -> bool {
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
            place: Place::of(labels, is_of_queue && pattern.engine.is_some(), is_scraped),
            model: labels.first(&["model"]).unwrap_or_default().to_owned(),
            bound: labels.first(&["le"]).and_then(|bound| bound.parse().ok()).unwrap_or(f64::NAN),
            value: if is_of_probes { 0.0 } else { series.value },
            timestamp: series.timestamp,
        }
    }
}

pub(super) fn add_up(
    pod: PodKey,
    mut found: Vec<Found<'_>>,
    warnings: &mut Warnings,
) -> Option<EngineReadings> {
    if found.len() > SERIES_LIMIT {
        warnings.add(Topic::TooManyNames, || {
            format!("dropped an inference server with over {SERIES_LIMIT} series")
        });
        return None;
    }
    let newest = found.iter().filter_map(|it| it.timestamp).max();
    found.retain(|it| !lags(it.timestamp, newest));
    let first = keep_one_engine(&mut found)?;
    let engine = first.engine_name();
    let quirk = first.quirk();
    keep_newest_of_each_scrape(&mut found);
    keep_one_scrape(&mut found);
    drop_parts_beside_their_total(&mut found);
    keep_counts_of_queued_models(&mut found);

    if quirk == Some(Quirk::StandsStill) {
        warnings.add(Topic::StandsStill, || {
            format!("{engine} sets its gauges only when a request ends, so they count for 30 s")
        });
    }
    let mut readings = Vec::new();
    for (field, value) in gauges(&found, quirk) {
        let Some(value) = value else { continue };
        if let Err(fault) = value {
            warnings
                .add(Topic::Dropped, || format!("dropped {} of {engine}: {fault}", field.name()));
        }
        readings.push(Reading { field, value, timestamp: newest, line: 0 });
    }
    let shown = || total(with_role(&found, Role::Waiting), |raw| field::WAITING.check(raw))?.ok();
    let least_waiting = has_admitted_its_most(&found).then(shown).flatten();
    Some(EngineReadings { pod, engine, quirk, readings, counters: counters(&found), least_waiting })
}

fn counters(found: &[Found<'_>]) -> Counters {
    let counter = |role: Role| total(with_role(found, role), field::check_counter)?.ok();
    let sum = |count: Role, seconds: Role| {
        Some(Sum { count: counter(count)?, seconds: counter(seconds)? })
    };
    let waits = histogram(found, Role::Waits);
    let mut first_tokens = histogram(found, Role::FirstTokens);
    let in_milliseconds = histogram(found, Role::FirstTokensInMilliseconds);
    first_tokens.extend(in_milliseconds.iter().map(|(bound, count)| (bound / 1000.0, *count)));
    // TGI does not time its first tokens. They come about one prefill after the wait.
    if let Some(prefills) = sum(Role::Prefills, Role::PrefillSeconds).filter(|it| it.count > 0.0) {
        let prefill = prefills.seconds / prefills.count;
        first_tokens.extend(waits.iter().map(|(bound, count)| (bound + prefill, *count)));
    }
    let completed = counter(Role::Completed);
    let of_microseconds = |role: Role| counter(role).map(|sum| sum / 1e6);
    let waited = of_microseconds(Role::WaitMicroseconds);
    let wait_times = count_of(&waits).zip(counter(Role::WaitSeconds)).or(completed.zip(waited));
    Counters {
        completed,
        wait_times: wait_times.map(|(count, seconds)| Sum { count, seconds }),
        generated_tokens: counter(Role::GeneratedTokens),
        running_seconds: (of_microseconds(Role::RequestMicroseconds).zip(waited))
            .map(|(whole, waited)| whole - waited),
        waits,
        first_tokens,
        first_token_seconds: counter(Role::FirstTokenSeconds)
            .or(counter(Role::FirstTokenMilliseconds).map(|sum| sum / 1000.0)),
        times_per_token: histogram(found, Role::TimesPerToken),
        token_times: sum(Role::Tokens, Role::TokenSeconds),
    }
}

/// The page is of the first engine in the catalogue that it has a gauge of, and any mark.
fn keep_one_engine<'a>(found: &mut Vec<Found<'a>>) -> Option<&'a Pattern> {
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
    let key = |it: &Found<'_>| (it.pattern.role, it.place.known.clone(), it.place.scrape.clone());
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
    let key = |it: &Found<'_>| (it.pattern.role, it.place.known.clone());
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
    let all = BTreeSet::from_iter(found.iter().map(|it| (it.pattern.role, it.place.queue.clone())));
    found.retain_mut(|it| {
        it.place.total.take().is_none_or(|total| !all.contains(&(it.pattern.role, total)))
    });
}

/// In a Triton ensemble a request also ends in each model before and after the one with the queue.
fn keep_counts_of_queued_models(found: &mut Vec<Found<'_>>) {
    let gauges = found.iter().filter(|it| it.pattern.role.is_gauge());
    let queued: BTreeSet<String> = gauges.map(|it| it.model.clone()).collect();
    if queued.iter().any(|model| !model.is_empty()) {
        found.retain(|it| it.pattern.role.is_gauge() || queued.contains(&it.model));
    }
}

/// In order of field. A value is `None` where the page has no series for it.
fn gauges(found: &[Found<'_>], quirk: Option<Quirk>) -> [(Field, Option<Result<f64, Fault>>); 4] {
    let requests = |role: Role| total(with_role(found, role), |raw| field::RUNNING.check(raw));
    let add = |a: Result<f64, Fault>, b: Result<f64, Fault>| Ok(a? + b?);
    let mut running = requests(Role::Running);
    let further = found.iter().map(|it| it.pattern.role);
    let further = BTreeSet::from_iter(further.filter(|role| matches!(role, Role::WaitingIn(_))));
    let mut waiting = requests(Role::Waiting)
        .map(|first| further.into_iter().filter_map(requests).fold(first, add));
    if quirk == Some(Quirk::HidesQueue) {
        running = Some(Err(Fault::HiddenQueue));
        waiting = running;
    } else if has_admitted_its_most(found) {
        waiting = Some(Err(Fault::CappedQueue));
    }
    let both = running.zip(waiting).map(|(running, waiting)| add(running, waiting));
    let in_flight = requests(Role::InFlight).or(both);
    let rest = in_flight.zip(waiting).map(|(all, waiting)| Ok((all? - waiting?).max(0.0)));
    [
        (field::KV_CACHE, mean_cache_use(found)),
        (field::IN_FLIGHT, in_flight),
        (field::RUNNING, running.or(rest)),
        (field::WAITING, waiting),
    ]
}

/// In any one model.
fn has_admitted_its_most(found: &[Found<'_>]) -> bool {
    let limits = with_role(found, Role::MostAdmitted).filter(|it| it.value > 0.0);
    let limits = BTreeMap::from_iter(limits.map(|it| (&it.model, it.value)));
    with_role(found, Role::Admitted)
        .any(|it| limits.get(&it.model).is_some_and(|most| it.value >= *most))
}

fn with_role<'a>(found: &'a [Found<'a>], role: Role) -> impl Iterator<Item = &'a Found<'a>> {
    found.iter().filter(move |it| it.pattern.role == role)
}

/// A total with a bad part is absent, since it would be too low.
fn total<'a>(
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

/// A mean does without its bad parts.
fn mean_cache_use(found: &[Found<'_>]) -> Option<Result<f64, Fault>> {
    let as_percent = |ratio: f64| field::KV_CACHE.check(ratio * 100.0);
    let queues = for_each_queue(with_role(found, Role::KvCache), as_percent);
    let usable: Vec<f64> = queues.iter().flatten().copied().collect();
    if usable.is_empty() {
        return queues.first().copied();
    }
    Some(Ok(usable.iter().sum::<f64>() / usable.len() as f64))
}

/// One value for each queue: of the series that repeat it, the highest usable one.
fn for_each_queue<'a>(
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
fn histogram(found: &[Found<'_>], role: Role) -> Histogram {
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
