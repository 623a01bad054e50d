//! From the pods' counters and gauges to what is going on now.

use super::average::Average;
use super::capacity::Capacity;
use super::interval::{Interval, Waits};
use super::lateness;
use super::pod_record::{Figures, PodRecord};
use super::request_length::RequestLength;
use super::routing::Routing;
use super::spike::{Support, Vetted};
use crate::input::{Learned, Look, State};

/// The seconds over which a pod's figure is usual, and how far over that is still chance.
const USUAL_MEMORY: f64 = 120.0;
const USUAL_ROOM: f64 = 1.2;

/// Requests, summed over the serving pods. One that is unread counts at the mean of the others,
/// or at what is usual for a pod if that is less: the others may have taken over its load.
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
    /// For one pod.
    usual: Figures<Average>,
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
            usual: Figures::default(),
            capacity: Capacity::new(&learned),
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
        let flow = self.flow(look.seconds());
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
            record.is_of_other_template = pod.is_of_other_template;
            record.serving_for = for_seconds;
            record.look(pod.load(), look.seconds(), self.allowed_wait, &mut self.support);
            self.records.push(record);
        }
    }

    fn flow(&mut self, seconds: f64) -> Flow {
        let serving = self.records.len();
        let total = |pods: &[&PodRecord], usual: &mut Average, figure: fn(&PodRecord) -> Vetted| {
            let sum: f64 = pods.iter().map(|pod| figure(pod).believed()).sum();
            let mean = sum / pods.len() as f64;
            let most = USUAL_ROOM * usual.add(mean, seconds, USUAL_MEMORY);
            sum + (serving - pods.len()) as f64 * mean.min(most)
        };
        let usual = &mut self.usual;
        let mut pods: Vec<&PodRecord> = self.records.iter().filter(|pod| pod.is_read).collect();
        let mut flow = Flow {
            running: total(&pods, &mut usual.running, |pod| pod.figures.running),
            waiting: total(&pods, &mut usual.waiting, |pod| pod.figures.waiting),
            ..Flow::default()
        };
        pods.retain(|pod| pod.has_current_rates());
        if pods.len() * 2 > serving {
            flow.rates = Some(Rates {
                arrivals: total(&pods, &mut usual.arrivals, |pod| pod.figures.arrivals),
                completions: total(&pods, &mut usual.completions, |pod| pod.figures.completions),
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
