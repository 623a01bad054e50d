//! Sizes a workload so that few enough requests wait too long: the forecast, a margin for its
//! error, and the backlog.

use crate::average::Average;
use crate::forecast::{Forecast, Outlook};
use crate::traffic::{Flow, Traffic};
use crate::{Basis, Learned, Need, Pod};

/// The margin for a goal of 1% late, in standard deviations, before any debt or credit.
const MARGIN: f64 = 2.0;
/// The part of the allowance of late requests that is spent. The rest is for a surge that cannot be
/// made up for.
const AIM: f64 = 0.88;
/// Debt and credit, in hours' worth of the allowance, are forgiven beyond this.
const DEBT_LIMIT: f64 = 24.0;
/// The part of the queued work that further pods should clear in one cold start.
const BACKLOG_SHARE: f64 = 0.6;
/// A replica is kept until this much of it is spare.
const DEAD_BAND: f64 = 0.6;
/// One pod's load has a longer tail than a normal distribution, so its variance counts for more.
const TAIL: f64 = 1.3;

/// Whether late requests may widen the margin now, and timely ones narrow it.
#[derive(Clone, Copy)]
pub struct Steering {
    pub by_debt: bool,
    pub by_credit: bool,
}

pub struct Objective {
    wait: f64,
    late_share: f64,
    traffic: Traffic,
    forecast: Forecast,
    in_flight: Average,
    judged: Average,
    debt: f64,
}

impl Objective {
    pub fn new(wait: f64, late_share: f64, learned: Learned) -> Self {
        Self {
            wait,
            late_share,
            traffic: Traffic::new(wait, learned),
            forecast: Forecast::default(),
            in_flight: Average::default(),
            judged: Average::default(),
            debt: learned.debt.filter(|debt| debt.abs() <= DEBT_LIMIT).unwrap_or(0.0),
        }
    }

    pub fn learned(&self) -> Learned {
        let (capacity, request_seconds) =
            (self.traffic.known_capacity(), self.traffic.request_seconds());
        Learned { cold_start: None, capacity, request_seconds, debt: Some(self.debt) }
    }

    pub fn need(
        &mut self,
        seconds: f64,
        pods: &[Pod<'_>],
        scale: f64,
        cold_start: f64,
        steering: Steering,
    ) -> Need {
        let flow = self.traffic.look(seconds, pods);
        let flow = Flow {
            running: flow.running * scale,
            waiting: flow.waiting * scale,
            arrived: flow.arrived * scale,
            ..flow
        };
        let (capacity, request) = (self.traffic.capacity(), self.traffic.request_seconds());
        let in_flight = self.in_flight.add(flow.running + flow.waiting, seconds, 5.0);
        let outlook =
            self.forecast.look(seconds, &flow, request.unwrap_or(0.0), cold_start, self.wait);
        let (Outlook { expected, variance }, backlog) =
            match request.filter(|_| self.forecast.age() >= 30.0) {
                Some(request) => {
                    (outlook, BACKLOG_SHARE * flow.waiting * request / cold_start.max(15.0))
                }
                // Until rates are known, the requests in flight are all that there is to go by.
                None => (Outlook { expected: in_flight, variance: in_flight }, 0.0),
            };
        let deviations = self.steer(&flow, seconds, steering);
        // Where requests go to any pod, each pod needs room for its own chance excess.
        let uneven = TAIL * self.traffic.blind_unevenness() * expected / capacity;
        let mut margin = 0.0;
        // That room depends on the number of pods, and so on the margin itself. A few rounds settle
        // it.
        for _ in 0..if uneven > 0.0 { 4 } else { 1 } {
            margin = deviations * (variance + uneven * (expected + margin).max(0.0)).sqrt();
        }
        let least = ((expected + margin + backlog) / capacity).max(0.0);
        let basis =
            Basis::Forecast { expected, margin, waiting: flow.waiting, capacity, cold_start };
        Need { least, most: least + DEAD_BAND, basis }
    }

    /// The margin in standard deviations. It grows while more requests are late than the goal
    /// allows.
    fn steer(&mut self, flow: &Flow, seconds: f64, steering: Steering) -> f64 {
        let allowance = self.late_share
            * self.judged.add(flow.judged / seconds, seconds, 86_400.0).max(0.01)
            * 3600.0;
        let excess = (flow.late - AIM * self.late_share * flow.judged) / allowance;
        let counts =
            if excess > 0.0 { steering.by_debt } else { steering.by_credit || self.debt > 0.0 };
        if counts {
            self.debt = (self.debt + excess).clamp(-DEBT_LIMIT, DEBT_LIMIT);
        }
        // In real traffic, each further 0.8 deviations leave about 1/e as many requests late.
        MARGIN + 0.8 * ((0.01 / self.late_share).ln() + (self.debt / 4.0).asinh())
    }
}
