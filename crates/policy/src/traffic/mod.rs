//! From the pods' counters and gauges to what is going on now.
//!
//! ```text
//! interval, spike, pace ─► record ─► Traffic ─► gateway        record ─► routing
//! ```

mod gateway;
mod interval;
mod pace;
mod record;
mod routing;
mod spike;
mod spread;

use gpuscale_fleet::rates::Average;
use gpuscale_fleet::tuning;

pub use self::gateway::{GatewayTraffic, Held};
pub use self::interval::{Interval, QueueSample};
pub use self::pace::Stretch;
use self::record::Figures;
pub use self::record::PodRecord;
pub use self::routing::Routing;
use self::spike::{Support, Vetted};
pub use self::spread::Spread;
use crate::goal::Objective;
use crate::input::Pod;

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
    pub fn read_pods(&self) -> impl Iterator<Item = &PodRecord> {
        self.records.iter().filter(|pod| pod.is_read())
    }

    pub fn update(
        &mut self,
        pods: &[Pod<'_>],
        objective: Option<&Objective>,
        seconds: f64,
    ) -> Flow {
        self.support.renew(pods, seconds);
        self.records.retain(|record| pods.binary_search_by_key(&record.id, |pod| pod.id).is_ok());
        for (at, pod) in pods.iter().enumerate() {
            if self.records.get(at).is_none_or(|record| record.id != pod.id) {
                self.records.insert(at, PodRecord::new(pod.id));
            }
            self.records[at].update(pod, seconds, objective, &mut self.support);
        }
        self.flow(seconds)
    }

    fn flow(&mut self, seconds: f64) -> Flow {
        let serving = self.records.len();
        let total =
            |pods: &[&PodRecord], usual: &mut Average, figure: fn(&PodRecord) -> &Vetted| {
                let sum: f64 = pods.iter().map(|pod| figure(pod).believed()).sum();
                let mean = sum / pods.len() as f64;
                let most = tuning().usual_room * usual.add(mean, seconds, tuning().recent);
                sum + (serving - pods.len()) as f64 * mean.min(most)
            };
        let usual = &mut self.usual;
        let mut pods: Vec<&PodRecord> = self.records.iter().filter(|pod| pod.is_read()).collect();
        let running = total(&pods, &mut usual.running, |pod| &pod.figures.running);
        let waiting = total(&pods, &mut usual.waiting, |pod| &pod.figures.waiting);
        pods.retain(|pod| pod.has_current_rates());
        let rates = (pods.len() * 2 > serving).then(|| Rates {
            arrivals: total(&pods, &mut usual.arrivals, |pod| &pod.figures.arrivals),
            completions: total(&pods, &mut usual.completions, |pod| &pod.figures.completions),
        });
        Flow { running, waiting, rates }
    }
}
