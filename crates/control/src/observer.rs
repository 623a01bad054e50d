//! From the pods and their measurements to what the policy sees. Times are milliseconds.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use gpuscale_core::catalog::Absence;
use gpuscale_core::cluster::{Phase, Pod};
use gpuscale_policy::{self as policy, Load, State};

use crate::input::{Measurement, PodSnapshot};

/// A pod that took longer than this to be Ready has more likely been unready in between.
const LONGEST_START: i64 = 900_000;
/// Between a pod's samples, until two have been seen.
const ASSUMED_INTERVAL: i64 = 60_000;
/// A sample is overdue this long after two intervals have passed.
const OVERDUE_MARGIN: i64 = 10_000;

#[derive(Default)]
pub struct Observer {
    /// By the id that the policy knows the pod under.
    serving: HashMap<u64, ServingPod>,
}

/// What is remembered of one serving pod.
#[derive(Clone, Copy)]
struct ServingPod {
    /// When it was first Ready. Overload makes its Ready condition come and go.
    ready_since: i64,
    newest_sample: Option<i64>,
    /// The usual time between two samples.
    interval: i64,
}

pub struct Observation<'a> {
    /// Those that are neither terminating nor finished, in order of id.
    pub pods: Vec<Observed<'a>>,
    /// Why the first serving pod with no load has none.
    pub absence: Option<Absence>,
}

pub struct Observed<'a> {
    pub object: &'a Pod,
    pub seen: policy::Pod<'a>,
}

impl Observer {
    pub fn observe<'a>(&mut self, now: i64, pods: &'a [PodSnapshot]) -> Observation<'a> {
        let earlier = std::mem::take(&mut self.serving);
        let mut observation = Observation { pods: Vec::with_capacity(pods.len()), absence: None };
        for PodSnapshot { pod, measurement } in pods {
            if pod.terminating || pod.phase == Phase::Finished {
                continue;
            }
            let id = id(pod);
            let state = if pod.is_serving() {
                let mut memory = earlier.get(&id).copied().unwrap_or_else(|| ServingPod::new(pod));
                let load = memory.load(measurement, now);
                self.serving.insert(id, memory);
                State::Serving {
                    for_seconds: seconds(now - memory.ready_since),
                    cold_start: memory.cold_start(pod),
                    load: load.map_err(|cause| observation.note_unread(pod, cause)).ok(),
                }
            } else {
                state_before_serving(pod)
            };
            observation.pods.push(Observed { object: pod, seen: policy::Pod { id, state } });
        }
        observation.pods.sort_by_key(|observed| observed.seen.id);
        observation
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
}

/// A restart resets the counters, so it makes a new pod. If only a sidecar restarted they do not
/// begin at 0, so a pod that has restarted is new once more when it serves.
fn id(pod: &Pod) -> u64 {
    let serves_again = pod.restarts > 0 && pod.is_serving();
    let mut hasher = DefaultHasher::new();
    (&pod.name, pod.created, pod.restarts, serves_again).hash(&mut hasher);
    hasher.finish()
}

fn state_before_serving(pod: &Pod) -> State<'static> {
    // One restart may be a download that was tried again.
    if pod.cannot_start || pod.restarts > 1 {
        State::Crashing
    } else if pod.lacks_gpus {
        State::Unplaced
    } else {
        State::Starting
    }
}

impl ServingPod {
    fn new(pod: &Pod) -> Self {
        let became_ready = pod.ready_changed.filter(|_| pod.ready);
        Self {
            ready_since: became_ready.unwrap_or(pod.started),
            newest_sample: None,
            interval: ASSUMED_INTERVAL,
        }
    }

    /// In seconds, if the pod shows a clean start.
    fn cold_start(&self, pod: &Pod) -> Option<f64> {
        let took = self.ready_since - pod.created;
        (pod.ready && pod.restarts == 0 && took <= LONGEST_START).then(|| seconds(took))
    }

    fn load<'a>(
        &mut self,
        measurement: &'a Result<Measurement, Absence>,
        now: i64,
    ) -> Result<Load<'a>, Absence> {
        let measurement = measurement.as_ref().map_err(Absence::clone)?;
        self.note_sample(measurement.time);
        self.check_not_overdue(measurement.time, now)?;
        Ok(Load {
            time: measurement.time as f64,
            value: measurement.value,
            running: measurement.running,
            waiting: measurement.waiting,
            completed: measurement.counters.completed,
            waits: &measurement.counters.waits,
        })
    }

    fn note_sample(&mut self, time: i64) {
        if let Some(earlier) = self.newest_sample.replace(time)
            && earlier < time
        {
            // It falls by halves, because a reader's second sample comes early, on its tick.
            self.interval = (time - earlier).max(self.interval / 2);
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
