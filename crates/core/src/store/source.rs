//! What one source has said lately, and whether it can still be believed (value rule 7).

use std::collections::HashMap;
use std::time::Duration;

use super::devices::{Devices, Holding};
use super::history::{self, History};
use crate::catalog::{Absence, PodKey, ReadFailure, SourceId};
use crate::cluster::Pod;
use crate::parse::{Counters, EngineReadings, Page, PageValues};
use crate::sample::millis;

#[derive(Debug)]
pub(super) struct Source {
    pub id: SourceId,
    /// When the last successful read began.
    pub last_read: Option<i64>,
    /// Of the last read.
    failure: Option<Box<ReadFailure>>,
    pub devices: Devices,
    engines: HashMap<PodKey, EngineHistory>,
}

/// The history of one pod's engine.
#[derive(Debug)]
pub(super) struct EngineHistory {
    pub name: &'static str,
    pub histories: Vec<History>,
    pub counters: Counters,
}

impl Source {
    pub fn new(id: SourceId) -> Self {
        Self {
            id,
            last_read: None,
            failure: None,
            devices: Devices::default(),
            engines: HashMap::new(),
        }
    }

    pub fn record(&mut self, page: Page, now: i64, keep_all_windows: bool) {
        self.record_engines(page.engines, now);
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
        self.last_read = Some(now);
        self.failure = None;
    }

    fn record_engines(&mut self, engines: Vec<EngineReadings>, now: i64) {
        let mut old = std::mem::take(&mut self.engines);
        for EngineReadings { pod, engine, readings, counters } in engines {
            let known = old.remove(&pod).map(|old| old.histories).unwrap_or_default();
            let histories = history::extend(known, readings, now, true);
            self.engines.insert(pod, EngineHistory { name: engine, histories, counters });
        }
    }

    pub fn engine(&self, pod: &Pod) -> Option<&EngineHistory> {
        if self.engines.is_empty() { None } else { self.engines.get(&pod.key()) }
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
