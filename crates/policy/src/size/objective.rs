//! Sizes a workload so that few enough requests wait too long: the forecast, a margin for its
//! error, and the backlog.

use super::debt::{Debt, Steering};
use super::need::Need;
use crate::decision::Basis;
use crate::estimate::{Average, Estimates, Forecast, Outlook};
use crate::input::Look;

/// The seconds of looking that it takes for the forecast to be used.
const FIRST_FORECAST: f64 = 30.0;
/// Its seconds, until enough have ended.
const ASSUMED_REQUEST: f64 = 15.0;
const GAUGE_MEMORY: f64 = 5.0;
/// The part of the queued work that further pods should clear in one cold start, or at least in
/// this many seconds.
const BACKLOG_SHARE: f64 = 0.6;
const SHORTEST_CLEARING: f64 = 15.0;
/// A queue that a fault has left, or that was there at the first look, counts for at most this part
/// of the load.
const OLD_BACKLOG_LIMIT: f64 = 0.15;
/// A replica is kept until this much of it is spare.
const DEAD_BAND: f64 = 0.6;
/// One pod's load has a longer tail than a normal distribution, so its variance counts for more.
const TAIL: f64 = 1.3;

pub struct Objective {
    allowed_wait: f64,
    forecast: Forecast,
    running: Average,
    waiting: Average,
    debt: Debt,
}

impl Objective {
    pub fn new(allowed_wait: f64, late_share: f64, debt: Option<f64>) -> Self {
        Self {
            allowed_wait,
            forecast: Forecast::new(allowed_wait),
            running: Average::default(),
            waiting: Average::default(),
            debt: Debt::new(late_share, debt),
        }
    }

    pub fn debt(&self) -> f64 {
        self.debt.hours()
    }

    pub fn need(&mut self, look: &Look<'_>, estimates: &Estimates<'_>, steering: Steering) -> Need {
        let Estimates { flow, traffic, cold_start, is_disturbed } = *estimates;
        let seconds = look.seconds();
        let running = self.running.add(flow.running, seconds, GAUGE_MEMORY);
        let waiting = self.waiting.add(flow.waiting, seconds, GAUGE_MEMORY);
        self.debt.count(&flow, seconds, steering);

        if is_disturbed {
            self.forecast.withdraw_unscored();
        }
        let request_seconds = traffic.request_length.seconds();
        let forecast =
            self.forecast.look(seconds, &flow, request_seconds.unwrap_or(0.0), cold_start);
        let knows_rates = request_seconds.is_some() && self.forecast.age() >= FIRST_FORECAST;
        // Until rates are known, the requests that run are all that there is to go by.
        let outlook =
            if knows_rates { forecast } else { Outlook { expected: running, variance: running } };
        let expected = outlook.expected;

        let queued_work = flow.waiting * request_seconds.unwrap_or(ASSUMED_REQUEST);
        let backlog = BACKLOG_SHARE * queued_work / cold_start.max(SHORTEST_CLEARING);
        let capacity = traffic.capacity.assumed();
        let margin = self.margin(&outlook, capacity, traffic.routing.blind_unevenness());
        let replicas = |backlog: f64| ((expected + margin + backlog) / capacity).max(0.0);

        let old_backlog = backlog.min(OLD_BACKLOG_LIMIT * expected);
        let most_of_use = if !knows_rates && waiting < 1.0 {
            // It does not know yet what a pod can do, and nothing says that there are too few.
            0.0
        } else if is_disturbed
            || self.forecast.age() < 2.0 * FIRST_FORECAST && request_seconds.is_some()
        {
            replicas(old_backlog)
        } else if request_seconds.is_none() {
            replicas(backlog.min(expected))
        } else {
            f64::INFINITY
        };
        let mean_wait = queued_work / (f64::from(look.census.serving) * capacity);
        Need {
            least: replicas(backlog),
            most: replicas(if is_disturbed { old_backlog } else { backlog }) + DEAD_BAND,
            most_of_use,
            is_queueing: mean_wait > self.allowed_wait / 2.0,
            awaits_second_sample: false,
            basis: Basis::Forecast {
                expected,
                margin,
                waiting: flow.waiting,
                capacity,
                cold_start,
            },
        }
    }

    /// Where requests go to any pod, each pod needs room for its own chance excess. That room
    /// depends on the number of pods, and so on the margin itself. A few rounds settle it.
    fn margin(&self, outlook: &Outlook, capacity: f64, blind_unevenness: f64) -> f64 {
        let deviations = self.debt.deviations();
        let unevenness = TAIL * blind_unevenness * outlook.expected / capacity;
        let rounds = if unevenness > 0.0 { 4 } else { 1 };
        let mut margin = 0.0;
        for _ in 0..rounds {
            let between_pods = unevenness * (outlook.expected + margin).max(0.0);
            margin = deviations * (outlook.variance + between_pods).sqrt();
        }
        margin
    }
}
