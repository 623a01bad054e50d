//! From the pods' counters and gauges to what is going on now.

use super::average::Average;
use super::pod_record::{Figures, PodRecord};
use super::spike::{Support, Vetted};
use crate::goal::Objective;
use crate::input::{Look, State};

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
}

/// Requests a second.
#[derive(Clone, Copy, Debug)]
pub struct Rates {
    pub arrivals: f64,
    pub completions: f64,
}

#[derive(Default)]
pub struct Traffic {
    /// Of the serving pods, in order of id.
    records: Vec<PodRecord>,
    support: Figures<Support>,
    /// For one pod.
    usual: Figures<Average>,
}

impl Traffic {
    /// Those that are read.
    pub fn pods(&self) -> impl Iterator<Item = &PodRecord> + Clone {
        self.records.iter().filter(|pod| pod.is_read)
    }

    pub fn look(&mut self, look: &Look<'_>, objective: Option<&Objective>) -> Flow {
        self.update_records(look, objective);
        self.flow(look.seconds())
    }

    fn update_records(&mut self, look: &Look<'_>, objective: Option<&Objective>) {
        self.support.begin_look(look);
        let mut at = 0;
        for pod in look.pods {
            let State::Serving { for_seconds, .. } = pod.state else { continue };
            let gone = self.records[at..].iter().take_while(|record| record.id < pod.id).count();
            self.records.drain(at..at + gone);
            if self.records.get(at).is_none_or(|record| record.id != pod.id) {
                self.records.insert(at, PodRecord::new(pod.id));
            }
            let record = &mut self.records[at];
            record.is_of_other_template = pod.is_of_other_template;
            record.serving_for = for_seconds;
            record.look(pod.load(), look.seconds(), objective, &mut self.support);
            at += 1;
        }
        self.records.truncate(at);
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
            rates: None,
        };
        pods.retain(|pod| pod.has_current_rates());
        if pods.len() * 2 > serving {
            flow.rates = Some(Rates {
                arrivals: total(&pods, &mut usual.arrivals, |pod| pod.figures.arrivals),
                completions: total(&pods, &mut usual.completions, |pod| pod.figures.completions),
            });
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
}
