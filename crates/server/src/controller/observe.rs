//! From the watched pods and the store to what the policy sees.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use gpuscale_core::absence::Absence;
use gpuscale_core::field::{self, Field};
use gpuscale_core::metric::Metric;
use gpuscale_core::pod::{Phase, Pod};
use gpuscale_core::query::View;
use gpuscale_core::store::Scope;
use gpuscale_policy::{self as policy, Reading, State};

/// A pod that took longer than this to be Ready has more likely been unready in between.
const LONGEST_START_MS: i64 = 900_000;

pub struct Observer {
    /// `None` reads the inference servers' queues.
    metric: Option<Metric>,
    serving: HashMap<u64, Memory>,
}

/// Of one serving pod, in milliseconds.
#[derive(Clone, Copy)]
struct Memory {
    /// When it was first Ready. Overload makes its Ready condition come and go.
    ready_since: i64,
    /// The time of its newest sample, and the usual time between two.
    sampled: Option<i64>,
    interval: i64,
}

#[derive(Default)]
pub struct Observation<'a> {
    /// In order of id.
    pub pods: Vec<(policy::Pod<'a>, &'a Pod)>,
    /// Of a serving pod.
    pub absence: Option<Absence>,
}

impl Observer {
    pub fn new(metric: Option<Metric>) -> Self {
        Self { metric, serving: HashMap::new() }
    }

    pub fn reads_servers(&self) -> bool {
        self.metric.as_ref().is_none_or(Metric::is_of_server)
    }

    pub fn observe<'a>(&mut self, view: View<'a>, pods: Vec<&'a Pod>) -> Observation<'a> {
        let (mut observation, earlier) =
            (Observation::default(), std::mem::take(&mut self.serving));
        for pod in pods.into_iter().filter(|pod| !pod.terminating && pod.phase != Phase::Finished) {
            // A restart resets the counters, so it makes a new pod.
            let mut hasher = DefaultHasher::new();
            // If only a sidecar restarted they do not begin at 0, so such a pod is new again once
            // it serves.
            (&pod.name, pod.created, pod.restarts, pod.restarts > 0 && pod.serving().is_ok())
                .hash(&mut hasher);
            let id = hasher.finish();
            let state = match pod.serving() {
                // One restart may be a download that was tried again.
                Err(_) if pod.cannot_start || pod.restarts > 1 => State::Crashing,
                Err(_) if pod.lacks_gpus => State::Unplaced,
                Err(_) => State::Starting,
                Ok(()) => {
                    let ready = pod.ready_changed.filter(|_| pod.ready);
                    let new = Memory {
                        ready_since: ready.unwrap_or(pod.started),
                        sampled: None,
                        interval: 60_000,
                    };
                    let mut memory = earlier.get(&id).copied().unwrap_or(new);
                    let reading = self
                        .read(view, pod)
                        .and_then(|reading| memory.check_due(reading, view.now));
                    self.serving.insert(id, memory);
                    let (since, is_clean) = (memory.ready_since, pod.ready && pod.restarts == 0);
                    let took =
                        Some(since - pod.created).filter(|it| is_clean && *it <= LONGEST_START_MS);
                    let reading = reading.map_err(|cause| {
                        observation.absence.get_or_insert(Absence::OfPod {
                            pod: pod.name.clone(),
                            more: 0,
                            cause: cause.into(),
                        });
                    });
                    State::Serving {
                        for_seconds: seconds(view.now - since),
                        cold_start: took.map(seconds),
                        reading: reading.ok(),
                    }
                }
            };
            observation.pods.push((policy::Pod { id, state }, pod));
        }
        observation.pods.sort_by_key(|(seen, _)| seen.id);
        observation
    }

    /// The newest figures, since the policy does its own averaging. `value` also says how busy the
    /// pod is.
    fn read<'a>(&self, view: View<'a>, pod: &Pod) -> Result<Reading<'a>, Absence> {
        let newest = |metric: Metric| {
            let scope =
                Scope { metric, window: Duration::ZERO, container: Vec::new(), now: view.now };
            view.store
                .pod_value(view.cluster, pod, &scope)
                .map(|sample| (sample.value, sample.time as f64))
        };
        if let Some(metric) = &self.metric {
            return newest(metric.clone()).map(|(value, time)| Reading {
                time,
                value,
                ..Reading::default()
            });
        }
        let field = |field: Field| newest(field.into());
        let ((waiting, time), counters) =
            (field(field::WAITING)?, view.store.counters(pod, view.now)?);
        // Triton does not say what is running. Its GPU then stands for one slot.
        let running = field(field::RUNNING).map(|(value, _)| value).or_else(|lack| match lack {
            Absence::ServerLacks { .. } => Ok(newest(Metric::utilization())?.0 / 100.0),
            other => Err(other),
        })?;
        Ok(Reading {
            time,
            value: running + waiting,
            running,
            waiting,
            completed: counters.completed,
            waits: &counters.waits,
        })
    }
}

impl Memory {
    /// A reading outlasts its source by a while, and counters that stand still would look like a
    /// lull.
    fn check_due<'a>(&mut self, reading: Reading<'a>, now: i64) -> Result<Reading<'a>, Absence> {
        let time = reading.time as i64;
        if let Some(earlier) = self.sampled.replace(time).filter(|earlier| *earlier < time) {
            // A reader's second sample comes early, on its beat.
            self.interval = (time - earlier).max(self.interval / 2);
        }
        let limit = 2 * self.interval + 10_000;
        if now - time > limit {
            Err(Absence::OldSamples { limit: Duration::from_millis(limit as u64) })
        } else {
            Ok(reading)
        }
    }
}

fn seconds(milliseconds: i64) -> f64 {
    milliseconds as f64 / 1000.0
}
