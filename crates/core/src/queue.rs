//! An inference server's series, added up over its engines into one pod's readings.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::{ANNOTATED, Pattern, Role};
use crate::exposition::Series;
use crate::field::{self, Fault, Field};
use crate::identity::LabelSet;
use crate::page::{LAG_LIMIT_MS, Reading};
use crate::warning::{Topic, Warnings};

/// Labels that tell one queue of a known server from another. Series that differ only in others
/// repeat one queue, as tensor-parallel ranks do, or break it down beside its total, as SGLang's
/// priorities do.
const ENGINE_LABELS: [&str; 6] =
    ["engine", "engine_type", "dp_rank", "model_name", "model", "version"];
/// Where the labels are not known, or each counts its own requests, only these repeat.
const REPEATING_LABELS: [&str; 6] = ["tp_rank", "pp_rank", "moe_ep_rank", "job", "instance", "le"];
const BUCKET_LIMIT: usize = 100;
/// A pod with more series than this that count has no readings.
const SERIES_LIMIT: usize = 10_000;

/// What one pod's server said.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Queue {
    /// The namespace and name. Both are empty where the page names no pod.
    pub pod: (String, String),
    pub server: &'static str,
    /// Sorted by field.
    pub readings: Vec<Reading>,
    pub counters: Counters,
}

/// Counts since the server started.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counters {
    pub completed: Option<f64>,
    /// In rising order, seconds and the requests that waited at most that long. The last bound is
    /// infinite.
    pub waits: Vec<(f64, f64)>,
}

struct Found<'a> {
    pattern: &'a Pattern,
    engine: String,
    model: String,
    /// Of a bucket.
    bound: f64,
    value: f64,
    timestamp: Option<i64>,
}

pub(crate) struct Queues<'a> {
    patterns: &'a [Pattern],
    /// The pod whose own page this is. Its labels then have no say in that.
    own: Option<(&'a str, &'a str)>,
    family: (&'a str, Vec<&'a Pattern>),
    found: BTreeMap<(String, String), Vec<Found<'a>>>,
}

impl<'a> Queues<'a> {
    pub fn new(patterns: &'a [Pattern], own: Option<(&'a str, &'a str)>) -> Self {
        Self { patterns, own, family: ("", Vec::new()), found: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    pub fn offer(&mut self, series: &Series<'a>) {
        if self.own.is_some() && self.found.values().any(|found| found.len() > SERIES_LIMIT) {
            return;
        }
        if self.family.0 != series.name {
            self.family =
                (series.name, self.patterns.iter().filter(|it| it.name == series.name).collect());
        }
        for pattern in &self.family.1 {
            let labels = LabelSet::of(series);
            if !pattern
                .labels
                .iter()
                .all(|(name, value)| labels.first(&[name]).unwrap_or_default() == value)
            {
                continue;
            }
            // Never `exported_pod`: that is the page's own claim, and a server is believed only
            // about its own pod.
            let label = |names: &[&str]| labels.first(names).unwrap_or_default();
            let (namespace, pod) = self.own.unwrap_or_else(|| {
                (
                    label(&["namespace", "kubernetes_namespace"]),
                    label(&["pod", "kubernetes_pod_name", "pod_name"]),
                )
            });
            let engine = if pattern.server == ANNOTATED || pattern.role == Role::Completed {
                labels.key(|name| !REPEATING_LABELS.contains(&name))
            } else {
                labels.key(|name| ENGINE_LABELS.contains(&name))
            };
            let (bound, Series { value, timestamp, .. }) =
                (label(&["le"]).parse().unwrap_or(f64::NAN), *series);
            let pod = (if pod.is_empty() { "" } else { namespace }.to_owned(), pod.to_owned());
            self.found.entry(pod).or_default().push(Found {
                pattern,
                engine,
                model: label(&["model"]).into(),
                bound,
                value,
                timestamp,
            });
        }
    }

    pub fn finish(self, warnings: &mut Warnings) -> Vec<Queue> {
        self.found.into_iter().filter_map(|(pod, found)| queue(pod, found, warnings)).collect()
    }
}

fn queue(
    pod: (String, String),
    mut found: Vec<Found<'_>>,
    warnings: &mut Warnings,
) -> Option<Queue> {
    if found.len() > SERIES_LIMIT {
        warnings.add(Topic::TooManyNames, || {
            format!("dropped an inference server with over {SERIES_LIMIT} series")
        });
        return None;
    }
    let newest = found.iter().filter_map(|it| it.timestamp).max();
    found.retain(|it| {
        it.timestamp.zip(newest).is_none_or(|(own, newest)| newest - own <= LAG_LIMIT_MS)
    });
    let gauges = found.iter().map(|it| it.pattern).filter(|pattern| pattern.role < Role::Completed);
    let server = gauges.min_by_key(|pattern| pattern.rank)?.server;
    found.retain(|it| it.pattern.server == server);
    // In a Triton ensemble a request also ends in each model before and after the one that has the
    // queue.
    let queued: BTreeSet<String> = found
        .iter()
        .filter(|it| it.pattern.role < Role::Completed)
        .map(|it| it.model.clone())
        .collect();
    found.retain(|it| it.pattern.role != Role::Completed || queued.contains(&it.model));

    let of = |role: Role| found.iter().filter(move |it| it.pattern.role == role);
    let total = |role: Role, field: &Field| {
        let engines = per_engine(of(role), field, 1.0);
        (!engines.is_empty()).then(|| engines.into_iter().sum::<Result<f64, Fault>>())
    };
    let (running, waiting) =
        (total(Role::Running, &field::RUNNING), total(Role::Waiting, &field::WAITING));
    let both = running.zip(waiting).map(|(running, waiting)| Ok(running? + waiting?));
    let caches = per_engine(of(Role::KvCache), &field::KV_CACHE, 100.0);
    let usable: Vec<f64> = caches.iter().flatten().copied().collect();
    let cache = (!usable.is_empty()).then(|| Ok(usable.iter().sum::<f64>() / usable.len() as f64));
    let values = [
        (field::KV_CACHE, cache.or(caches.first().copied())),
        (field::IN_FLIGHT, total(Role::InFlight, &field::IN_FLIGHT).or(both)),
        (field::RUNNING, running),
        (field::WAITING, waiting),
    ];
    let reading = |(field, value): (Field, Option<_>)| {
        Some(Reading { field, value: value?, timestamp: newest, line: 0 })
    };
    let readings: Vec<Reading> = values.into_iter().filter_map(reading).collect();
    for Reading { field, value, .. } in &readings {
        if let Err(fault) = value {
            warnings
                .add(Topic::Dropped, || format!("dropped {} of {server}: {fault}", field.name()));
        }
    }
    let completed = total(Role::Completed, &field::COUNTER).and_then(Result::ok);
    Some(Queue {
        pod,
        server,
        readings,
        counters: Counters { completed, waits: histogram(of(Role::Waits)) },
    })
}

/// One value for each engine: of the series that repeat it, the highest usable one.
fn per_engine<'a>(
    found: impl Iterator<Item = &'a Found<'a>>,
    field: &Field,
    factor: f64,
) -> Vec<Result<f64, Fault>> {
    let mut engines: BTreeMap<&str, Result<f64, Fault>> = BTreeMap::new();
    for it in found {
        let value = field.check(it.value * factor);
        let best = engines.entry(&it.engine).or_insert(value);
        if value.ok() > best.ok() {
            *best = value;
        }
    }
    engines.into_values().collect()
}

/// Empty unless the buckets form a sound histogram.
fn histogram<'a>(found: impl Iterator<Item = &'a Found<'a>>) -> Vec<(f64, f64)> {
    let mut buckets: Vec<&Found<'_>> = found.filter(|it| it.bound >= 0.0).collect();
    buckets.sort_by(|a, b| a.bound.total_cmp(&b.bound));
    let bucket = |same: &[&'a Found<'a>]| {
        let count = per_engine(same.iter().copied(), &field::COUNTER, 1.0)
            .into_iter()
            .sum::<Result<f64, Fault>>();
        Some((same.first()?.bound, count.ok()?))
    };
    let all: Option<Vec<(f64, f64)>> =
        buckets.chunk_by(|a, b| a.bound == b.bound).map(bucket).collect();
    let whole = |all: &Vec<(f64, f64)>| {
        all.len() > 1 && all.last().is_some_and(|(bound, _)| bound.is_infinite())
    };
    all.filter(|all| {
        whole(all) && all.len() <= BUCKET_LIMIT && all.is_sorted_by_key(|(_, count)| *count)
    })
    .unwrap_or_default()
}
