//! From the pods' counters and gauges to what is going on now.

use super::capacity::Capacity;
use super::interval::{Interval, Waits};
use super::lateness;
use super::pod_record::{Figures, PodRecord};
use super::request_length::RequestLength;
use super::routing::Routing;
use super::spike::Support;
use crate::input::{Learned, Look, State};

/// Requests, summed over the serving pods. One that is unread counts at the mean of the others.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flow {
    pub running: f64,
    pub waiting: f64,
    /// `None` unless they are known of more than half of the pods.
    pub rates: Option<Rates>,
    /// Since the last look: those whose wait has become known, and the late ones among them.
    pub judged: f64,
    pub late: f64,
}

/// Requests a second.
#[derive(Clone, Copy, Debug)]
pub struct Rates {
    pub arrivals: f64,
    pub completions: f64,
}

pub struct Traffic {
    allowed_wait: f64,
    /// Of the serving pods, in order of id.
    records: Vec<PodRecord>,
    support: Figures<Support>,
    pub capacity: Capacity,
    pub request_length: RequestLength,
    pub routing: Routing,
}

impl Traffic {
    pub fn new(allowed_wait: f64, learned: Learned) -> Self {
        Self {
            allowed_wait,
            records: Vec::new(),
            support: Figures::default(),
            capacity: Capacity::new(learned.capacity),
            request_length: RequestLength::new(learned.request_seconds),
            routing: Routing::default(),
        }
    }

    /// Those that are read.
    pub fn pods(&self) -> impl Iterator<Item = &PodRecord> + Clone {
        self.records.iter().filter(|pod| pod.is_read)
    }

    pub fn look(&mut self, look: &Look<'_>) -> Flow {
        self.update_records(look);
        self.capacity.learn(&self.records, look.seconds());
        let flow = self.flow();
        if let Some(rates) = flow.rates {
            self.request_length.learn(flow.running, rates.completions, look.seconds());
        }
        flow
    }

    /// Apart from `look`, since a fault's queues say nothing of the router.
    pub fn learn_routing(&mut self, seconds: f64) {
        let intervals: Vec<Interval> = self.pods().filter_map(|pod| pod.new_interval).collect();
        self.routing.learn(&intervals, seconds);
    }

    fn update_records(&mut self, look: &Look<'_>) {
        self.support.begin_look(look);
        let earlier = std::mem::replace(&mut self.records, Vec::with_capacity(look.pods.len()));
        for pod in look.pods {
            let State::Serving { for_seconds, .. } = pod.state else { continue };
            let known = earlier.binary_search_by_key(&pod.id, |record| record.id);
            let mut record = known.map_or_else(|_| PodRecord::new(pod.id), |at| earlier[at]);
            record.is_outdated = pod.is_outdated;
            record.serving_for = for_seconds;
            record.look(pod.load(), look.seconds(), self.allowed_wait, &mut self.support);
            self.records.push(record);
        }
    }

    fn flow(&self) -> Flow {
        let mut flow = Flow {
            running: self.total(self.pods(), |pod| pod.figures.running.believed()),
            waiting: self.total(self.pods(), |pod| pod.figures.waiting.believed()),
            ..Flow::default()
        };
        let measured = self.pods().filter(|pod| pod.has_current_rates());
        if measured.clone().count() * 2 > self.records.len() {
            flow.rates = Some(Rates {
                arrivals: self.total(measured.clone(), |pod| pod.figures.arrivals.believed()),
                completions: self.total(measured, |pod| pod.figures.completions.believed()),
            });
        }
        for interval in self.pods().filter_map(|pod| pod.new_interval) {
            let waits = interval.waits().unwrap_or_else(|| self.estimated_waits(&interval));
            flow.judged += waits.judged;
            flow.late += waits.late;
        }
        flow
    }

    /// Over all serving pods, from these.
    pub fn total<'a>(
        &self,
        pods: impl Iterator<Item = &'a PodRecord> + Clone,
        figure: impl Fn(&PodRecord) -> f64,
    ) -> f64 {
        let extrapolation = self.records.len() as f64 / pods.clone().count().max(1) as f64;
        pods.map(figure).sum::<f64>() * extrapolation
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
