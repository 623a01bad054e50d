//! What a pod's engine has said.

use super::scope::Scope;
use super::source::EngineHistory;
use super::sources::Store;
use crate::catalog::{Absence, SourceId};
use crate::cluster::Pod;
use crate::parse::Counters;
use crate::sample::Sample;

impl Store {
    /// `None` until a page has shown one.
    pub fn engine_name(&self, pod: &Pod) -> Option<&'static str> {
        self.engine_sources(pod).find_map(|source| source.engine(pod)).map(|engine| engine.name)
    }

    pub fn counters(&self, pod: &Pod, now: i64) -> Result<&Counters, Absence> {
        self.ask_engine(pod, now, |engine| Ok(&engine.counters))
    }

    pub(super) fn engine_value(&self, pod: &Pod, scope: &Scope) -> Result<Sample, Absence> {
        let field = scope.metric.preferred_field();
        self.ask_engine(pod, scope.now, |engine| {
            if let Some(history) = engine.histories.iter().find(|it| it.field == *field) {
                return history.mean(pod.started, scope.window, scope.now);
            }
            let offered: Vec<&str> = engine.histories.iter().map(|it| it.field.name()).collect();
            Err(Absence::EngineLacks {
                engine: engine.name,
                metric: scope.metric.name().to_owned(),
                offered: offered.join(", "),
            })
        })
    }

    /// What `ask` makes of the pod's engine, from the first source with which it succeeds.
    fn ask_engine<'a, T>(
        &'a self,
        pod: &Pod,
        now: i64,
        ask: impl Fn(&'a EngineHistory) -> Result<T, Absence>,
    ) -> Result<T, Absence> {
        pod.serving()?;
        let mut reason = Absence::NoEngine;
        for source in self.engine_sources(pod) {
            let engine = source.engine(pod);
            // An exporter that is down says nothing about an engine that it never spoke of.
            if engine.is_none() && matches!(source.id, SourceId::Named { .. }) {
                continue;
            }
            let fresh = self.check_fresh(source, now);
            match fresh.and_then(|()| ask(engine.ok_or(Absence::NoEngine)?)) {
                Ok(answer) => return Ok(answer),
                Err(absence) if absence.says_more_than(&reason) => reason = absence,
                Err(_) => {}
            }
        }
        Err(reason)
    }
}
