//! From the pods and their measurements to what the policy sees. Times are milliseconds.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use gpuscale_core::catalog::Absence;
use gpuscale_core::cluster::Pod;
use gpuscale_policy::{self as policy, Load, State, TokenTimes};

use crate::input::{Measurement, PodSnapshot};

/// A pod that shows a longer start than this has more likely been unready in between.
const LONGEST_APPARENT_START: i64 = 1_800_000;
/// As long as a new node may take. Any longer wait for a GPU is no part of a cold start.
const LONGEST_SCHEDULING: i64 = 600_000;
/// A pod must have been starting this lately for the end of its start to be known.
const LONGEST_GAP: i64 = 10_000;
/// Between a pod's samples, until two have been seen.
const ASSUMED_INTERVAL: i64 = 60_000;
/// A sample is overdue this long after two intervals have passed.
const OVERDUE_MARGIN: i64 = 10_000;
/// A pod that has been unready and has shown no load for this long is not overloaded.
const LONGEST_IDLE_UNREADY: i64 = 30_000;

#[derive(Default)]
pub struct Observer {
    /// Both by the id that the policy knows the pod under.
    starting: HashMap<u64, StartingPod>,
    serving: HashMap<u64, ServingPod>,
}

#[derive(Clone, Copy)]
struct StartingPod {
    began: i64,
    last_seen: i64,
}

#[derive(Clone, Copy)]
struct ServingPod {
    /// When it was first Ready. Overload makes its Ready condition come and go.
    ready_since: i64,
    /// In seconds, if it was watched. That goes by no node's clock, and no later change misleads
    /// it.
    cold_start: Option<f64>,
    newest_sample: Option<i64>,
    /// The usual time between two samples.
    interval: i64,
    idle_unready_since: Option<i64>,
}

pub struct Observation<'a> {
    /// Those that are neither terminating nor finished, in order of id.
    pub pods: Vec<Observed<'a>>,
    /// Why the first serving pod with no load has none.
    pub absence: Option<Absence>,
    /// Of those that serve, the one that came last.
    pub template: Option<&'a str>,
    /// In seconds: the shortest that a pod of that template shows. A flap only makes one longer.
    pub apparent_cold_start: Option<f64>,
}

pub struct Observed<'a> {
    pub object: &'a Pod,
    pub seen: policy::Pod<'a>,
}

impl Observed<'_> {
    /// Those that its own page shows. With no such page there are none.
    pub fn requests(&self) -> f64 {
        match self.seen.state {
            State::Serving { load: Some(load), .. } => load.running + load.waiting,
            _ => 0.0,
        }
    }
}

impl Observer {
    pub fn observe<'a>(
        &mut self,
        now: i64,
        pods: &'a [PodSnapshot],
        is_incomplete: bool,
    ) -> Observation<'a> {
        let earlier = std::mem::take(self);
        let template = latest_template(pods);
        let mut observation = Observation {
            pods: Vec::with_capacity(pods.len()),
            absence: None,
            template,
            apparent_cold_start: None,
        };
        for PodSnapshot { pod, measurement } in pods.iter().filter(|it| it.pod.is_alive()) {
            let id = id(pod);
            let state = if pod.is_serving() {
                let mut memory = earlier.recall_serving(id, pod, now);
                let load = memory.load(measurement, now);
                let stays_unready = memory.stays_unready(pod, &load, now);
                self.serving.insert(id, memory);
                match load {
                    _ if stays_unready => State::Failed,
                    Err(Absence::Hung) => State::Hung,
                    load => State::Serving {
                        for_seconds: seconds(now - memory.ready_since),
                        cold_start: memory.cold_start,
                        load: load.map_err(|cause| observation.note_unread(pod, cause)).ok(),
                    },
                }
            } else {
                if pod.restarts == 0 && !pod.node_lost && !earlier.serving.contains_key(&id) {
                    self.starting.insert(id, earlier.recall_starting(id, pod, now, is_incomplete));
                }
                state_before_serving(pod)
            };
            let is_of_other_template = pod.template() != template;
            if !is_of_other_template {
                observation.note_apparent_start(pod);
            }
            let seen = policy::Pod { id, state, is_of_other_template };
            observation.pods.push(Observed { object: pod, seen });
        }
        observation.pods.sort_by_key(|observed| observed.seen.id);
        observation
    }

    fn recall_starting(&self, id: u64, pod: &Pod, now: i64, is_incomplete: bool) -> StartingPod {
        let known = self.starting.get(&id);
        // Behind a silent watch, it may have been Ready for long.
        if is_incomplete && let Some(known) = known {
            return *known;
        }
        let began = known.map_or(pod.created, |known| known.began);
        let began = match state_before_serving(pod) {
            State::Unplaced => began.max(now - LONGEST_SCHEDULING),
            State::Failed | State::NeverRan => now,
            _ => began,
        };
        StartingPod { began, last_seen: now }
    }

    fn recall_serving(&self, id: u64, pod: &Pod, now: i64) -> ServingPod {
        if let Some(known) = self.serving.get(&id) {
            return *known;
        }
        let watched = self.starting.get(&id).filter(|it| now - it.last_seen <= LONGEST_GAP);
        let became_ready = pod.ready_changed.filter(|_| pod.ready).unwrap_or(pod.started);
        ServingPod {
            ready_since: if watched.is_some() { now } else { became_ready.min(now) },
            cold_start: watched.map(|start| seconds(now - start.began)),
            newest_sample: None,
            interval: ASSUMED_INTERVAL,
            idle_unready_since: None,
        }
    }
}

impl Observation<'_> {
    fn note_unread(&mut self, pod: &Pod, cause: Absence) {
        self.absence.get_or_insert_with(|| Absence::OfPod {
            pod: pod.name.clone(),
            more: 0,
            cause: cause.into(),
        });
    }

    fn note_apparent_start(&mut self, pod: &Pod) {
        let Some(ready) = pod.became_ready().filter(|_| pod.restarts == 0) else { return };
        let took = ready - pod.created;
        if (0..=LONGEST_APPARENT_START).contains(&took) {
            let shortest =
                self.apparent_cold_start.map_or(seconds(took), |it| it.min(seconds(took)));
            self.apparent_cold_start = Some(shortest);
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
fn latest_template(pods: &[PodSnapshot]) -> Option<&str> {
    let mut first_created = BTreeMap::new();
    for pod in pods.iter().map(|it| &it.pod).filter(|pod| pod.is_serving()) {
        let first = first_created.entry(pod.template()).or_insert(pod.created);
        *first = pod.created.min(*first);
    }
    first_created.into_iter().max_by_key(|(_, created)| *created)?.0
}

fn state_before_serving(pod: &Pod) -> State<'static> {
    if pod.cannot_start && pod.restarts == 0 {
        State::NeverRan
    } else if pod.has_failed() {
        State::Failed
    } else if pod.lacks_gpus {
        State::Unplaced
    } else {
        State::Starting
    }
}

impl ServingPod {
    fn load<'a>(
        &mut self,
        measurement: &'a Result<Measurement, Absence>,
        now: i64,
    ) -> Result<Load<'a>, Absence> {
        let measurement = measurement.as_ref().map_err(Absence::clone)?;
        self.note_sample(measurement.time);
        self.check_not_overdue(measurement.time, now)?;
        Ok(Load {
            time: seconds(measurement.time),
            value: measurement.value,
            running: measurement.running,
            waiting: measurement.waiting,
            completed: measurement.counters.completed,
            waits: &measurement.counters.waits,
            first_tokens: &measurement.counters.first_tokens,
            times_per_token: &measurement.counters.times_per_token,
            first_token_seconds: measurement.counters.first_token_seconds,
            token_times: (measurement.counters.token_times)
                .map(|sum| TokenTimes { tokens: sum.count, seconds: sum.seconds }),
        })
    }

    fn stays_unready(&mut self, pod: &Pod, load: &Result<Load<'_>, Absence>, now: i64) -> bool {
        let is_busy = load.as_ref().is_ok_and(|load| load.value > 0.0);
        let since = self.idle_unready_since.unwrap_or(now);
        self.idle_unready_since = (!pod.ready && !is_busy).then_some(since);
        self.idle_unready_since.is_some_and(|since| now - since >= LONGEST_IDLE_UNREADY)
    }

    fn note_sample(&mut self, time: i64) {
        if let Some(earlier) = self.newest_sample.replace(time)
            && earlier < time
        {
            // It falls by halves, because a reader's second sample comes early, on its tick.
            self.interval = (time - earlier).min(ASSUMED_INTERVAL).max(self.interval / 2);
        }
    }

    /// A sample outlasts its source by a while, and counters that stand still would look like a
    /// lull.
    fn check_not_overdue(&self, time: i64, now: i64) -> Result<(), Absence> {
        let limit = 2 * self.interval + OVERDUE_MARGIN;
        if now - time > limit {
            return Err(Absence::OldSamples { limit: Duration::from_millis(limit.unsigned_abs()) });
        }
        Ok(())
    }
}

fn seconds(milliseconds: i64) -> f64 {
    milliseconds as f64 / 1000.0
}
