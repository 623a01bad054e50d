//! What one source has said lately, and whether it can still be believed (value rule 7).

use std::time::Duration;

use gpuscale_api::reason::FailureKind;
use gpuscale_fleet::progress::{Counts, Progress};

use super::backlog::Backlog;
use super::counted::{EngineRates, SeriesHistory};
use super::devices::{Devices, Holding};
use super::history::{self, History, TIMESTAMP_LIMIT};
use super::stillness::Stillness;
use crate::catalog::engine::Quirk;
use crate::catalog::{Absence, Field, PodKey, ReadFailure, SourceId, field};
use crate::cluster::Pod;
use crate::parse::{BriefRequests, Counters, EngineReadings, Page, PageValues};
use crate::sample::{millis, seconds};

#[derive(Debug)]
pub(super) struct Source {
    pub id: SourceId,
    /// When the last successful read began.
    pub last_read: Option<i64>,
    /// Since when it has been read with no long gap.
    read_since: i64,
    /// Of the last read.
    failure: Option<Box<ReadFailure>>,
    left_out: Option<&'static str>,
    pub devices: Devices,
    /// In order of pod.
    engines: Vec<EngineHistory>,
    /// Of a pod's page that is read for one metric, and not for its engine.
    pub series: Option<Box<SeriesHistory>>,
}

/// The history of one pod's engine.
#[derive(Debug)]
pub(super) struct EngineHistory {
    pod: PodKey,
    /// Since when every page has had it.
    shown_since: i64,
    pub name: &'static str,
    pub histories: Vec<History>,
    pub counters: Counters,
    pub progress: Progress,
    pub rates: EngineRates,
    pub least_waiting: Option<f64>,
    pub brief_requests: Option<BriefRequests>,
    stillness: Option<Box<Stillness>>,
    backlog: Option<Box<Backlog>>,
}

impl Source {
    pub fn new(id: SourceId) -> Self {
        Self {
            id,
            last_read: None,
            read_since: 0,
            failure: None,
            left_out: None,
            devices: Devices::default(),
            engines: Vec::new(),
            series: None,
        }
    }

    pub fn record(&mut self, page: Page, now: i64, keep_all_windows: bool) {
        self.left_out = page.left_out;
        self.record_engines(page.engines, now);
        if let Some((series, finding)) = self.series.as_mut().zip(page.finding) {
            series.record(finding, now);
        }
        let mut devices = page.devices;
        // A discovered source is on its node, whatever its page calls that.
        if let Some(node) = self.id.node() {
            devices.iter_mut().for_each(|device| node.clone_into(&mut device.identity.host));
        }
        self.devices.record(devices, now, keep_all_windows);
        self.succeed(now);
    }

    pub fn update(&mut self, values: &PageValues, now: i64) {
        self.devices.update(values, now);
        self.succeed(now);
    }

    pub fn fail(&mut self, failure: ReadFailure) {
        self.failure = Some(failure.into());
    }

    fn succeed(&mut self, now: i64) {
        if self.last_read.replace(now).is_none_or(|last| now - last > millis(TIMESTAMP_LIMIT)) {
            self.read_since = now;
        }
        self.failure = None;
    }

    /// A page has its engines in order of pod too.
    fn record_engines(&mut self, engines: Vec<EngineReadings>, now: i64) {
        let are_known = self.engines.len() == engines.len()
            && self.engines.iter().zip(&engines).all(|(old, new)| old.is_of(new));
        if !are_known {
            let mut old = std::mem::take(&mut self.engines).into_iter().peekable();
            let history_of = |new: &EngineReadings| {
                while old.next_if(|old| old.pod < new.pod).is_some() {}
                old.next_if(|old| old.is_of(new)).unwrap_or_else(|| EngineHistory::new(new, now))
            };
            self.engines = engines.iter().map(history_of).collect();
        }
        self.engines.iter_mut().zip(engines).for_each(|(history, new)| history.add(new, now));
    }

    pub fn engine(&self, pod: &Pod) -> Option<&EngineHistory> {
        let key = (&pod.namespace, &pod.name);
        let position = self.engines.binary_search_by_key(&key, |it| (&it.pod.0, &it.pod.1)).ok()?;
        self.engines.get(position)
    }

    /// The end of the last gap in what it says of this pod. Prometheus still answers during one.
    pub fn shows_since(&self, pod: &Pod) -> i64 {
        let of_node = self.devices.host(&pod.node).map(|host| host.shown_since);
        let of_engine = self.engine(pod).map(|engine| engine.shown_since);
        of_node.max(of_engine).unwrap_or(0).max(self.read_since)
    }

    pub fn check_fresh(&self, now: i64, max_age: Duration) -> Result<(), Absence> {
        let id = || self.id.clone();
        match (self.last_read, self.failure.as_deref()) {
            (Some(read), _) if now.abs_diff(read) <= millis(max_age).unsigned_abs() => Ok(()),
            (_, Some(failure)) => Err(Absence::Unreadable { id: id(), failure: failure.clone() }),
            (Some(_), None) => Err(Absence::Overdue(id())),
            (None, None) => Err(Absence::NotReadYet(id())),
        }
    }

    /// Why its page lacks something: the usual reason, unless series were left out of it.
    pub fn lacks(&self, usual: Absence) -> Absence {
        let failure = self.left_out.map(|why| ReadFailure::new(FailureKind::NoPage, why));
        failure.map_or(usual, |failure| Absence::Unreadable { id: self.id.clone(), failure })
    }

    pub fn check_moving(&self, holding: &Holding) -> Result<(), Absence> {
        if self.last_read.is_some_and(|read| self.devices.host_of(holding).is_frozen(read)) {
            return Err(Absence::Frozen(self.id.clone()));
        }
        Ok(())
    }

    pub fn is_wholly_frozen(&self) -> bool {
        let hosts = self.devices.hosts();
        let all_frozen = |read: i64| hosts.iter().all(|host| host.is_frozen(read));
        !hosts.is_empty() && self.last_read.is_some_and(all_frozen)
    }
}

impl EngineHistory {
    fn new(first: &EngineReadings, now: i64) -> Self {
        Self {
            pod: first.pod.clone(),
            shown_since: now,
            name: first.engine,
            histories: Vec::new(),
            counters: Counters::default(),
            progress: Progress::default(),
            rates: EngineRates::default(),
            least_waiting: None,
            brief_requests: None,
            stillness: None,
            backlog: None,
        }
    }

    fn is_of(&self, readings: &EngineReadings) -> bool {
        self.pod == readings.pod && self.name == readings.engine
    }

    fn add(&mut self, mut new: EngineReadings, now: i64) {
        match new.quirk {
            Some(Quirk::StandsStill) => self.stillness.get_or_insert_default().check(&mut new, now),
            Some(Quirk::HidesQueue) => self.backlog.get_or_insert_default().fill_in(&mut new, now),
            _ => {}
        }
        let timestamp = new.readings.first().and_then(|reading| reading.timestamp);
        self.rates.add(&new.counters, timestamp.map_or(now, |time| time.min(now)));
        match counts(&new, now) {
            Some(counts) => self.progress.add(counts),
            None => self.progress = Progress::default(),
        }
        self.histories =
            history::extend(std::mem::take(&mut self.histories), new.readings, now, true);
        self.counters = new.counters;
        self.least_waiting = new.least_waiting;
        self.brief_requests = new.brief_requests;
    }
}

/// `None` for an engine that does not count its completions.
fn counts(engine: &EngineReadings, now: i64) -> Option<Counts> {
    let reading = |field: Field| engine.readings.iter().find(|it| it.field == field);
    let waiting = reading(field::WAITING)?;
    Some(Counts {
        time: seconds(waiting.timestamp.unwrap_or(now)),
        running: reading(field::RUNNING).and_then(|it| it.value.ok()).unwrap_or(0.0),
        waiting: waiting.value.ok()?,
        completed: engine.counters.completed?,
        refused: engine.counters.refused.unwrap_or(0.0),
        tokens: engine.counters.tokens(),
    })
}
