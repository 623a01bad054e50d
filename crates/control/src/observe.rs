//! From the pods and their loads to the ledger, and to what the policy sees. Times are milliseconds.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use gpuscale_api::autoscaler::Starts;
use gpuscale_core::catalog::Absence;
use gpuscale_core::cluster::{self, Pod, Site};
use gpuscale_core::sample::seconds;
use gpuscale_fleet::{Ledger, Loss, Reading, Replicas, State, tuning};
use gpuscale_policy::{self as policy, Load, Start};

use crate::input::PodSnapshot;
use crate::starts;

#[derive(Default)]
pub struct Observer {
    /// By the id that the policy knows the pod under.
    pods: BTreeMap<u64, Memory>,
    pub starts: Starts,
}

#[derive(Clone, Copy)]
enum Memory {
    Starting { began: i64, placed: i64, last_seen: i64 },
    Served(Service),
}

#[derive(Clone, Copy)]
struct Service {
    /// When it was first Ready. Overload makes its Ready condition come and go.
    since: i64,
    /// If it was watched. That goes by no node's clock, and no later change misleads it.
    start: Option<Start>,
    newest_sample: Option<i64>,
    /// The usual seconds between two samples.
    interval: f64,
}

pub struct Observation<'a> {
    /// Those that are neither terminating nor finished, in the ledger's order.
    pub pods: Vec<Observed<'a>>,
    pub ledger: Ledger,
    pub serving: Vec<policy::Pod<'a>>,
    /// Of those that serve, the one that came last.
    pub template: Option<&'a str>,
    pub apparent_cold_start: Option<f64>,
}

pub struct Observed<'a> {
    pub object: &'a Pod,
    pub site: &'a Site,
    pub state: State,
    pub load: Result<&'a Load, Absence>,
}

impl Observer {
    pub fn new(starts: Starts) -> Self {
        Self { pods: BTreeMap::new(), starts }
    }

    /// `cold_start` is what has been learned.
    pub fn observe<'a>(
        &mut self,
        now: i64,
        snapshots: &'a [PodSnapshot],
        replicas: Replicas,
        cold_start: Option<f64>,
    ) -> Observation<'a> {
        let alive = snapshots.iter().filter(|it| it.pod.is_alive());
        let mut alive = Vec::from_iter(alive.map(|it| (id(&it.pod), it)));
        alive.sort_by_key(|(id, _)| *id);
        self.pods.retain(|id, _| alive.binary_search_by_key(id, |(id, _)| *id).is_ok());
        let observe = |(id, it): &(u64, &'a PodSnapshot)| Observed {
            object: &it.pod,
            site: &it.site,
            state: State::Coming,
            load: self.load(*id, it, now),
        };
        let mut pods = Vec::from_iter(alive.iter().map(observe));

        let template = newest_template(&pods);
        let newest = pods.iter().map(|it| it.object).filter(|pod| pod.template() == template);
        let apparent_cold_start = cluster::apparent_cold_start(newest);
        let readings = pods.iter().map(|pod| (pod.object, pod.reading()));
        let ledger = cluster::ledger(replicas, readings, cold_start.or(apparent_cold_start), now);
        let mut serving = Vec::with_capacity(pods.len());
        for ((pod, entry), (id, _)) in pods.iter_mut().zip(&ledger.entries).zip(alive) {
            pod.state = entry.state;
            match self.pods.get(&id) {
                Some(Memory::Served(service)) => {
                    serving.extend(pod.state.serves().then(|| policy::Pod {
                        id,
                        state: pod.state,
                        serving_for: seconds(now - service.since),
                        start: service.start,
                        is_of_newest_template: pod.object.template() == template,
                        load: pod.load.as_ref().ok().copied().filter(|load| load.is_possible()),
                    }))
                }
                // Behind a silent watch, it may have been Ready for long.
                Some(Memory::Starting { .. }) if !ledger.is_whole() => {}
                _ if pod.object.restarts == 0 => self.watch_start(id, pod, now),
                _ => {}
            }
        }
        Observation { pods, ledger, serving, template, apparent_cold_start }
    }

    fn load<'a>(&mut self, id: u64, it: &'a PodSnapshot, now: i64) -> Result<&'a Load, Absence> {
        it.pod.serving()?;
        let mut service = match self.pods.get(&id) {
            Some(Memory::Served(service)) => *service,
            Some(Memory::Starting { began, placed, last_seen })
                if seconds(now - last_seen) <= tuning().lasting =>
            {
                let start = Start {
                    took: seconds(now - began),
                    waited: seconds(placed - began),
                    is_on_new_node: starts::is_on_new_node(&it.pod, &it.site),
                };
                starts::note(&mut self.starts, &it.pod, &it.site, now);
                Service::new(now, Some(start))
            }
            _ => {
                let became_ready = it.pod.ready_changed.filter(|_| it.pod.ready);
                Service::new(became_ready.unwrap_or(it.pod.started).min(now), None)
            }
        };
        let load = it.load.as_ref().map_err(Absence::clone);
        let load = load.and_then(|load| service.check_sample(load.time, now).map(|()| load));
        self.pods.insert(id, Memory::Served(service));
        load
    }

    /// A wait for a GPU is part of a start only for as long as a new node may take.
    fn watch_start(&mut self, id: u64, pod: &Observed<'_>, now: i64) {
        let (began, placed) = match self.pods.get(&id) {
            Some(Memory::Starting { began, placed, .. }) => (*began, *placed),
            _ => (pod.object.created, pod.object.created),
        };
        let (began, placed) = match pod.state {
            _ if pod.is_unplaced() => (began.max(now - 1000 * tuning().slow_start as i64), now),
            State::Coming | State::Lost(Loss::Overdue) => (began, placed),
            _ => (now, now),
        };
        self.pods.insert(id, Memory::Starting { began, placed, last_seen: now });
    }
}

impl Service {
    fn new(since: i64, start: Option<Start>) -> Self {
        Self { since, start, newest_sample: None, interval: tuning().study }
    }

    /// A sample outlasts its source by a while, and counters that stand still would look like a lull.
    fn check_sample(&mut self, time: i64, now: i64) -> Result<(), Absence> {
        if let Some(earlier) = self.newest_sample.replace(time).filter(|earlier| *earlier < time) {
            // It falls by halves, because a reader's second sample comes early, on its tick.
            self.interval = seconds(time - earlier).min(tuning().study).max(self.interval / 2.0);
        }
        let limit = 2.0 * self.interval + tuning().lasting;
        if seconds(now - time) > limit {
            return Err(Absence::OldSamples { limit: Duration::from_secs_f64(limit) });
        }
        Ok(())
    }
}

impl Observation<'_> {
    /// In seconds, of the pods that find no node.
    pub fn longest_wait(&self, now: i64) -> Option<f64> {
        let unplaced = self.pods.iter().filter(|pod| pod.is_unplaced());
        Some(seconds(now - unplaced.map(|pod| pod.object.created).min()?))
    }

    /// Why the first unread pod has no load.
    pub fn absence(&self) -> Option<Absence> {
        let pod = self.pods.iter().find(|pod| pod.state == State::Unread)?;
        let cause = pod.load.clone().err()?.into();
        Some(Absence::OfPod { pod: pod.object.name.clone(), more: 0, cause })
    }
}

impl Observed<'_> {
    /// Whether the scheduler finds no node for it, for want of a GPU or for any other reason.
    pub fn is_unplaced(&self) -> bool {
        let Pod { node, why_pending, .. } = self.object;
        self.state == State::Unplaced || (node.is_empty() && why_pending.is_some())
    }

    /// Those that its own page shows. With no such page there are none.
    pub fn requests(&self) -> f64 {
        self.load.as_ref().map_or(0.0, |load| load.running + load.waiting)
    }

    /// Both are counters.
    pub fn completed(&self) -> f64 {
        self.load.as_ref().ok().and_then(|load| load.counters.completed).unwrap_or(0.0)
    }

    pub fn tokens(&self) -> f64 {
        self.load.as_ref().ok().and_then(|load| load.counters.tokens()).unwrap_or(0.0)
    }

    fn reading(&self) -> Reading {
        match self.load {
            Ok(load) if !load.is_possible() => Reading::Missing,
            Ok(load) if load.value > 0.0 => Reading::Busy,
            Ok(_) => Reading::Idle,
            Err(Absence::Hung) => Reading::Hung,
            Err(_) => Reading::Missing,
        }
    }
}

/// A restart resets the counters, so it makes a new pod.
pub fn id(pod: &Pod) -> u64 {
    let mut hasher = DefaultHasher::new();
    (&pod.name, pod.created, pod.restarts).hash(&mut hasher);
    hasher.finish()
}

/// By each template's oldest pod, so that it does not flip while a canary and the rest both grow.
fn newest_template<'a>(pods: &[Observed<'a>]) -> Option<&'a str> {
    let mut first_created = BTreeMap::new();
    for pod in pods.iter().map(|it| it.object).filter(|pod| pod.is_serving()) {
        let first = first_created.entry(pod.template()).or_insert(pod.created);
        *first = pod.created.min(*first);
    }
    first_created.into_iter().max_by_key(|(_, created)| *created)?.0
}
