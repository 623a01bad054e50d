//! From the pods' counters and gauges to what happened since the last look.

use super::capacity::Capacity;
use super::interval::{Interval, QueueSample, Waits};
use super::lateness;
use super::request_length::RequestLength;
use super::routing::Routing;
use crate::input::{Learned, Look, State};

/// Requests, summed over the pods that were read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flow {
    pub running: f64,
    pub waiting: f64,
    pub arrived: f64,
    pub completed: f64,
    /// Those whose wait has become known, and the late ones among them.
    pub judged: f64,
    pub late: f64,
}

impl Flow {
    /// With the load of the unread pods too. Their lateness is not guessed at.
    pub fn extrapolated(self, factor: f64) -> Self {
        Self {
            running: self.running * factor,
            waiting: self.waiting * factor,
            arrived: self.arrived * factor,
            ..self
        }
    }
}

pub struct Traffic {
    allowed_wait: f64,
    /// Each pod's id and its sample at the last look, in order of id.
    last_samples: Vec<(u64, QueueSample)>,
    pub capacity: Capacity,
    pub request_length: RequestLength,
    pub routing: Routing,
}

/// A pod that is read now, with its sample at the last look if it had one.
struct Sampled {
    before: Option<QueueSample>,
    after: QueueSample,
}

impl Sampled {
    /// `None` unless it has been read again since.
    fn interval(&self) -> Option<Interval> {
        let before = self.before.filter(|before| before.time != self.after.time)?;
        Some(Interval { before, after: self.after })
    }
}

impl Traffic {
    pub fn new(allowed_wait: f64, learned: Learned) -> Self {
        Self {
            allowed_wait,
            last_samples: Vec::new(),
            capacity: Capacity::new(learned.capacity),
            request_length: RequestLength::new(learned.request_seconds),
            routing: Routing::default(),
        }
    }

    pub fn look(&mut self, look: &Look<'_>) -> Flow {
        let seconds = look.seconds();
        let pods = self.sample(look);
        let intervals: Vec<Interval> = pods.iter().filter_map(Sampled::interval).collect();

        self.learn_capacity(&pods, seconds);
        let flow = self.flow(&pods, &intervals);
        if pods.iter().any(|pod| pod.before.is_some()) {
            self.request_length.learn(flow.running, flow.completed, seconds);
        }
        self.routing.learn(&intervals, seconds);
        flow
    }

    /// Pairs each pod's sample with its last one, and keeps it for the next look.
    fn sample(&mut self, look: &Look<'_>) -> Vec<Sampled> {
        let earlier = std::mem::take(&mut self.last_samples);
        let mut sampled = Vec::with_capacity(look.pods.len());
        for pod in look.pods {
            if let Some(load) = pod.load() {
                let position = earlier.binary_search_by_key(&pod.id, |(id, _)| *id);
                let before = position.ok().map(|position| earlier[position].1);
                let after = QueueSample::of(load, self.allowed_wait);
                sampled.push(Sampled { before, after });
                self.last_samples.push((pod.id, after));
            } else if pod.state == State::Starting {
                self.last_samples.push((pod.id, QueueSample::BEFORE_START));
            }
        }
        sampled
    }

    fn learn_capacity(&mut self, pods: &[Sampled], seconds: f64) {
        self.capacity.fade(seconds);
        for pod in pods {
            self.capacity.note_running(pod.after.running);
            if let Some(interval) = pod.interval() {
                self.capacity.learn(&interval, seconds);
            }
        }
    }

    fn flow(&self, pods: &[Sampled], intervals: &[Interval]) -> Flow {
        let mut flow = Flow::default();
        for pod in pods {
            flow.running += pod.after.running;
            flow.waiting += pod.after.waiting;
        }
        for interval in intervals {
            let waits = interval.waits().unwrap_or_else(|| self.estimated_waits(interval));
            flow.completed += interval.completed();
            flow.arrived += interval.arrived();
            flow.judged += waits.judged;
            flow.late += waits.late;
        }
        flow
    }

    /// Judges the requests that arrived by the queue that they met.
    fn estimated_waits(&self, interval: &Interval) -> Waits {
        let chance = match (self.capacity.learned(), self.request_length.seconds()) {
            (Some(capacity), Some(request_seconds)) => {
                lateness::chance(&interval.before, capacity, request_seconds, self.allowed_wait)
            }
            _ => 0.0,
        };
        Waits { judged: interval.arrived(), late: interval.arrived() * chance }
    }
}
