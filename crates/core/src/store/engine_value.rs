//! What a pod's engine has said.

use std::collections::BTreeMap;
use std::time::Duration;

use gpuscale_fleet::progress::{Progress, median_patience};

use super::scope::Scope;
use super::source::EngineHistory;
use super::sources::Store;
use crate::catalog::engine::has_uncounted_work;
use crate::catalog::{Absence, Fault, Field, Metric, SourceId, field};
use crate::cluster::{Cluster, Pod};
use crate::parse::Counters;
use crate::sample::Sample;

/// Over which an engine's requests are set against its GPU.
const COMPARED_OVER: Duration = Duration::from_secs(15);

pub struct Queue<'a> {
    /// Not every engine says.
    pub running: Result<Sample, Absence>,
    pub waiting: Sample,
    pub counters: &'a Counters,
}

/// Where nothing has happened, nothing has taken any time. With no such 0 an idle workload would
/// never shrink. It does not hold for a pod whose requests only fail to end.
pub(super) fn ratio(above: Sample, below: Sample, is_stuck: bool) -> Result<Sample, Absence> {
    if below.value > 0.0 {
        Ok(above.times(1.0 / below.value))
    } else if above.value == 0.0 && !is_stuck {
        Ok(above)
    } else {
        Err(Absence::NoDivisor)
    }
}

impl EngineHistory {
    fn mean(
        &self,
        field: &Field,
        pod: &Pod,
        window: Duration,
        now: i64,
    ) -> Result<Sample, Absence> {
        if let Some(history) = self.histories.iter().find(|it| it.field == *field) {
            return history.mean(pod.first_sample_time(), window, now);
        }
        Err(self.lacks(field))
    }

    fn counted(&self, pod: &Pod, scope: &Scope) -> Result<Sample, Absence> {
        let Scope { window, now, .. } = *scope;
        let field = scope.metric.preferred_field();
        let counted = if *field == field::IN_FLIGHT { &field::RUNNING } else { field };
        let rates = self.rates.of(counted, pod.first_sample_time(), window, now);
        let rates = rates.ok_or_else(|| self.lacks(field))??;
        if *field == field::IN_FLIGHT {
            let waiting = self.mean(&field::WAITING, pod, window, now)?;
            return Ok(Sample { value: rates.above.value + waiting.value, ..waiting });
        }
        let has = |gauge: &Field| {
            self.mean(gauge, pod, Duration::ZERO, now).is_ok_and(|it| it.value > 0.0)
        };
        let is_stuck =
            has(&field::WAITING) || (*field == field::TIME_PER_TOKEN && has(&field::RUNNING));
        rates.below.map_or(Ok(rates.above), |below| ratio(rates.above, below, is_stuck))
    }

    fn lacks(&self, field: &Field) -> Absence {
        let offered: Vec<&str> = self.histories.iter().map(|it| it.field.name()).collect();
        let metric = field.name().to_owned();
        Absence::EngineLacks { engine: self.name, metric, offered: offered.join(", ") }
    }
}

impl Store {
    /// `None` until a page has shown one.
    pub fn engine_name(&self, pod: &Pod) -> Option<&'static str> {
        self.engine_sources(pod).find_map(|source| source.engine(pod)).map(|engine| engine.name)
    }

    /// The newest figures of all.
    pub fn queue(&self, cluster: &Cluster, pod: &Pod, now: i64) -> Result<Queue<'_>, Absence> {
        self.ask_engine(pod, now, |engine| {
            self.check_counts_its_work(cluster, pod, engine, &field::RUNNING, now)?;
            let newest = |field: &Field| engine.mean(field, pod, Duration::ZERO, now);
            let waiting = newest(&field::WAITING)?;
            Ok(Queue { running: newest(&field::RUNNING), waiting, counters: &engine.counters })
        })
    }

    /// For an engine that has admitted all that it can. At least this many wait, and it is full.
    pub fn capped_queue(&self, pod: &Pod, now: i64) -> Option<Queue<'_>> {
        let queue = self.ask_engine(pod, now, |engine| {
            let least = engine.least_waiting.ok_or_else(|| engine.lacks(&field::WAITING))?;
            let running = engine.mean(&field::RUNNING, pod, Duration::ZERO, now)?;
            let waiting = Sample { value: least.max(1.0), ..running };
            Ok(Queue { running: Ok(running), waiting, counters: &engine.counters })
        });
        queue.ok()
    }

    pub(crate) fn check_engine_is_read(&self, pod: &Pod, now: i64) -> Result<(), Absence> {
        self.ask_engine(pod, now, |_| Ok(()))
    }

    pub(crate) fn progress(&self, pod: &Pod, now: i64) -> Option<&Progress> {
        self.ask_engine(pod, now, |engine| Ok(&engine.progress)).ok()
    }

    /// Those of the pods whose engines have hung, each judged by the pods of its own controller.
    pub fn hung<'p>(&self, pods: &[&'p Pod], now: i64) -> Vec<&'p Pod> {
        let all: Vec<_> =
            pods.iter().filter_map(|pod| Some((*pod, self.progress(pod, now)?))).collect();
        let suspects =
            all.iter().filter(|(pod, progress)| pod.controller.is_some() && progress.is_suspect());
        let mut patience = BTreeMap::new();
        let hung = suspects.filter(|(pod, progress)| {
            let peers = all.iter().filter(|(peer, _)| peer.controller == pod.controller);
            let of_peers = patience
                .entry(&pod.controller)
                .or_insert_with(|| median_patience(peers.map(|(_, progress)| *progress)));
            of_peers.is_some_and(|patience| progress.has_hung(patience))
        });
        hung.map(|(pod, _)| *pod).collect()
    }

    pub(super) fn engine_value(
        &self,
        cluster: &Cluster,
        pod: &Pod,
        scope: &Scope,
    ) -> Result<Sample, Absence> {
        let field = scope.metric.preferred_field();
        self.ask_engine(pod, scope.now, |engine| {
            self.check_counts_its_work(cluster, pod, engine, field, scope.now)?;
            engine.mean(field, pod, scope.window, scope.now)
        })
    }

    /// What the engine has no gauge of.
    pub(super) fn counted_value(&self, pod: &Pod, scope: &Scope) -> Result<Sample, Absence> {
        self.ask_engine(pod, scope.now, |engine| engine.counted(pod, scope))
    }

    /// A Triton that only hands its requests on looks idle, and its GPU gives it away.
    fn check_counts_its_work(
        &self,
        cluster: &Cluster,
        pod: &Pod,
        engine: &EngineHistory,
        field: &Field,
        now: i64,
    ) -> Result<(), Absence> {
        let Some(brief) = engine.brief_requests.filter(|it| it.may_hide(field)) else {
            return Ok(());
        };
        let is_alone = pod.sharing.is_none() && self.gpus_held(pod).is_none_or(|it| it >= 1.0);
        let of_gpus = Scope::new(Metric::utilization(), COMPARED_OVER, now);
        let percent = self.gpu_value(cluster, pod, &of_gpus).ok();
        let busy = percent.map(|it| it.value / 100.0).or(brief.gpu_busy).filter(|_| is_alone);
        let running = engine.rates.of(&field::RUNNING, pod.first_sample_time(), COMPARED_OVER, now);
        let running = running.and_then(Result::ok).map_or(0.0, |rates| rates.above.value);
        if busy.is_some_and(|busy| has_uncounted_work(running, busy)) {
            return Err(Absence::Dropped { field: field.name().into(), fault: Fault::HiddenQueue });
        }
        Ok(())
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
            match fresh.and_then(|()| ask(engine.ok_or_else(|| source.lacks(Absence::NoEngine))?)) {
                Ok(answer) => return Ok(answer),
                Err(absence) if absence.says_more_than(&reason) => reason = absence,
                Err(_) => {}
            }
        }
        Err(reason)
    }
}
