//! Sizes a workload so that few enough requests wait too long: the forecast, a margin for its
//! error, and the backlog.

use super::debt::{Debt, Steering};
use super::need::Need;
use crate::decision::Basis;
use crate::estimate::{Average, Flow, Forecast, Outlook, Traffic};
use crate::input::{Learned, Look};

/// The seconds of looking that it takes for the forecast to be used.
const FIRST_FORECAST: f64 = 30.0;
const IN_FLIGHT_MEMORY: f64 = 5.0;
/// The part of the queued work that further pods should clear in one cold start, or at least in
/// this many seconds.
const BACKLOG_SHARE: f64 = 0.6;
const SHORTEST_CLEARING: f64 = 15.0;
/// A replica is kept until this much of it is spare.
const DEAD_BAND: f64 = 0.6;
/// One pod's load has a longer tail than a normal distribution, so its variance counts for more.
const TAIL: f64 = 1.3;

pub struct Objective {
    traffic: Traffic,
    forecast: Forecast,
    in_flight: Average,
    debt: Debt,
}

/// In requests at once.
struct Demand {
    outlook: Outlook,
    /// What it takes to clear the queues.
    backlog: f64,
}

impl Objective {
    pub fn new(allowed_wait: f64, late_share: f64, learned: Learned) -> Self {
        Self {
            traffic: Traffic::new(allowed_wait, learned),
            forecast: Forecast::new(allowed_wait),
            in_flight: Average::default(),
            debt: Debt::new(late_share, learned.debt),
        }
    }

    pub fn learned(&self) -> Learned {
        Learned {
            cold_start: None,
            capacity: self.traffic.capacity.learned(),
            request_seconds: self.traffic.request_length.seconds(),
            debt: Some(self.debt.hours()),
        }
    }

    pub fn need(
        &mut self,
        look: &Look<'_>,
        extrapolation: f64,
        cold_start: f64,
        steering: Steering,
    ) -> Need {
        let flow = self.traffic.look(look).extrapolated(extrapolation);
        let Demand { outlook, backlog } = self.demand(&flow, look.seconds(), cold_start);
        self.debt.count(&flow, look.seconds(), steering);

        let capacity = self.traffic.capacity.assumed();
        let expected = outlook.expected;
        let margin = self.margin(&outlook, capacity);
        let least = ((expected + margin + backlog) / capacity).max(0.0);
        Need {
            least,
            most: least + DEAD_BAND,
            basis: Basis::Forecast {
                expected,
                margin,
                waiting: flow.waiting,
                capacity,
                cold_start,
            },
        }
    }

    fn demand(&mut self, flow: &Flow, seconds: f64, cold_start: f64) -> Demand {
        let request_seconds = self.traffic.request_length.seconds();
        let in_flight = self.in_flight.add(flow.running + flow.waiting, seconds, IN_FLIGHT_MEMORY);
        let outlook = self.forecast.look(seconds, flow, request_seconds.unwrap_or(0.0), cold_start);
        match request_seconds {
            Some(request_seconds) if self.forecast.age() >= FIRST_FORECAST => {
                let work = BACKLOG_SHARE * flow.waiting * request_seconds;
                Demand { outlook, backlog: work / cold_start.max(SHORTEST_CLEARING) }
            }
            // Until rates are known, the requests in flight are all that there is to go by.
            _ => Demand {
                outlook: Outlook { expected: in_flight, variance: in_flight },
                backlog: 0.0,
            },
        }
    }

    /// Where requests go to any pod, each pod needs room for its own chance excess. That room
    /// depends on the number of pods, and so on the margin itself. A few rounds settle it.
    fn margin(&self, outlook: &Outlook, capacity: f64) -> f64 {
        let deviations = self.debt.deviations();
        let unevenness =
            TAIL * self.traffic.routing.blind_unevenness() * outlook.expected / capacity;
        let rounds = if unevenness > 0.0 { 4 } else { 1 };
        let mut margin = 0.0;
        for _ in 0..rounds {
            let between_pods = unevenness * (outlook.expected + margin).max(0.0);
            margin = deviations * (outlook.variance + between_pods).sqrt();
        }
        margin
    }
}
