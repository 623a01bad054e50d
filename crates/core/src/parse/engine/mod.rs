//! From a page's engine series to each pod's readings.
//!
//! ```text
//! pattern ─► series ─► found, queues ─► choice ─┬─► gauges ──┬─► EngineReadings ─► ports
//!                                               └─► counted ─┘
//! ```

mod choice;
mod counted;
pub(super) mod counters;
pub(super) mod found;
mod gauges;
pub(super) mod pattern;
pub(super) mod ports;
pub(super) mod queues;
pub(super) mod series;

use std::collections::BTreeMap;

use self::counters::Counters;
use self::found::{Found, with_role};
use self::gauges::Gauges;
use super::reading::{Reading, lags};
use super::warning::{Topic, Warnings};
use crate::catalog::engine::{Quirk, Role};
use crate::catalog::{Field, PodKey, field};

/// A pod with more series than this that count has no readings.
const SERIES_LIMIT: usize = 10_000;
/// In seconds. Handing a request on takes less, and so does a small model.
const BRIEF_REQUEST: f64 = 0.02;

/// What one pod's engine said.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct EngineReadings {
    /// Both parts are empty where the page names no pod.
    pub pod: PodKey,
    pub engine: &'static str,
    pub quirk: Option<Quirk>,
    /// A digest of the models that it names.
    pub models: u64,
    /// Sorted by field.
    pub readings: Vec<Reading>,
    pub counters: Counters,
    /// Where its queue is capped: the part of it that shows.
    pub least_waiting: Option<f64>,
    pub brief_requests: Option<BriefRequests>,
}

/// Of an engine whose requests are so short that it may only hand them on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BriefRequests {
    /// From 0 to 1, by its own word.
    pub gpu_busy: Option<f64>,
    /// Whether its waiting requests include those that it has handed on.
    pub shows_backlog: bool,
}

impl BriefRequests {
    /// Whether that would make this figure wrong.
    pub fn may_hide(&self, field: &Field) -> bool {
        *field != field::REQUEST_RATE && !(self.shows_backlog && *field == field::WAITING)
    }
}

fn add_up(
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
    choice::drop_repeated_scrapes(&mut found);
    let mut by_port: BTreeMap<Option<u16>, Vec<Found<'_>>> = BTreeMap::new();
    if found.iter().all(|it| it.place.port == found[0].place.port) {
        by_port.insert(None, found);
    } else {
        found.into_iter().for_each(|it| by_port.entry(it.place.port).or_default().push(it));
    }
    let engines = by_port.into_values().filter_map(|found| of_one_port(found, newest, warnings));
    engines.reduce(EngineReadings::with).map(|readings| EngineReadings { pod, ..readings })
}

fn of_one_port(
    mut found: Vec<Found<'_>>,
    timestamp: Option<i64>,
    warnings: &mut Warnings,
) -> Option<EngineReadings> {
    let first = choice::keep_one_engine(&mut found)?;
    let engine = first.engine_name();
    let quirk = first.quirk();
    choice::drop_what_misleads(&mut found);
    if quirk == Some(Quirk::StandsStill) {
        warnings.add(Topic::StandsStill, || {
            format!("{engine} sets its gauges only when a request ends, so they count for 30 s")
        });
    }
    let Gauges { figures, least_waiting } = Gauges::of(&found, quirk);
    let mut readings = Vec::new();
    for (field, value) in figures {
        let Some(value) = value else { continue };
        if let Err(fault) = value {
            warnings
                .add(Topic::Dropped, || format!("dropped {} of {engine}: {fault}", field.name()));
        }
        readings.push(Reading { field, value, timestamp, line: 0 });
    }
    let counters = counted::counters(&found, quirk);
    Some(EngineReadings {
        pod: PodKey::default(),
        engine,
        quirk,
        models: found.iter().filter(|it| it.role.is_gauge()).map(|it| it.model_digest).max()?,
        readings,
        brief_requests: brief_requests(&found, &counters).filter(|_| quirk.is_none()),
        counters,
        least_waiting,
    })
}

fn brief_requests(found: &[Found<'_>], counters: &Counters) -> Option<BriefRequests> {
    (counters.running_seconds? < BRIEF_REQUEST * counters.completed?).then(|| BriefRequests {
        gpu_busy: with_role(found, Role::GpuBusy).map(|it| it.value).reduce(f64::max),
        shows_backlog: with_role(found, Role::Answered).any(|it| it.value > 0.0),
    })
}
