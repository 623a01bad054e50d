//! Sizes a workload so that few enough requests are late: the forecast, a margin for its error, and
//! the backlog. Loads are in requests at once, on pods at their capacity.

use super::debt::{Debt, Steering};
use super::level_queue::LevelQueue;
use super::need::{BACKLOG_SHARE, Need, SHORTEST_CLEARING};
use crate::decision::Basis;
use crate::estimate::{AtCapacity, Average, Estimates, Forecast, Outlook};
use crate::goal;
use crate::input::Look;

/// The seconds of looking that it takes for the forecast to be used.
const FIRST_FORECAST: f64 = 30.0;
/// Its seconds, until enough have ended.
const ASSUMED_REQUEST: f64 = 15.0;
const GAUGE_MEMORY: f64 = 5.0;
/// A queue that a fault has left, or that was there at the first look, counts for at most this part
/// of the load.
const OLD_BACKLOG_LIMIT: f64 = 0.15;
/// A replica is kept until this much of it is spare.
const DEAD_BAND: f64 = 0.15;
/// One pod's load has a longer tail than a normal distribution, so its variance counts for more.
const TAIL: f64 = 1.3;
/// An engine batches if a full pod's answers take this many times a lone one's.
const BATCHING: f64 = 1.2;
/// Such an engine has this much room for the latest burst, and e to this power times as much for
/// each unit of the debt's pressure.
const BURST_ROOM: f64 = 1.1;
const BURST_ROOM_GROWTH: f64 = 0.3;

pub struct Objective {
    allowed_wait: f64,
    forecast: Forecast,
    running: Average,
    waiting: Average,
    level_queue: LevelQueue,
    debt: Debt,
}

impl Objective {
    pub fn new(goal: &goal::Objective, debt: Option<f64>) -> Self {
        Self {
            allowed_wait: goal.allowed_wait(),
            forecast: Forecast::new(goal.allowed_wait()),
            running: Average::default(),
            waiting: Average::default(),
            level_queue: LevelQueue::default(),
            debt: Debt::new(goal.late_share, debt),
        }
    }

    pub fn debt(&self) -> f64 {
        self.debt.hours()
    }

    pub fn need(&mut self, look: &Look<'_>, estimates: &Estimates<'_>, steering: Steering) -> Need {
        let Estimates { flow, at_capacity, cold_start, is_disturbed, .. } = *estimates;
        let AtCapacity { capacity, request_seconds, .. } = at_capacity;
        let seconds = look.seconds();
        self.debt.count(&estimates.timeliness, seconds, steering);
        let outlook = self.outlook(estimates, seconds);
        let expected = outlook.expected;
        let for_error = self.margin(&outlook, estimates);
        let margin = self.for_burst(&outlook, estimates).map_or(for_error, |it| it.max(for_error));
        let replicas = |backlog: f64| ((expected + margin + backlog) / capacity).max(0.0);

        let queued_work = flow.waiting * request_seconds.unwrap_or(ASSUMED_REQUEST);
        let backlog = BACKLOG_SHARE * queued_work / cold_start.max(SHORTEST_CLEARING);
        let old_backlog = backlog.min(OLD_BACKLOG_LIMIT * expected);
        let waiting = self.waiting.add(flow.waiting, seconds, GAUGE_MEMORY);
        let is_new = self.forecast.age() < 2.0 * FIRST_FORECAST;
        let most_of_use = if !self.knows_rates(estimates) && waiting < 1.0 {
            // It does not know yet what a pod can do, and nothing says that there are too few.
            0.0
        } else if is_disturbed || (is_new && request_seconds.is_some()) {
            replicas(old_backlog)
        } else if request_seconds.is_none() {
            replicas(backlog.min(expected))
        } else {
            f64::INFINITY
        };

        let serving = f64::from(look.census.serving);
        let is_queueing = queued_work / (serving * capacity) > self.allowed_wait / 2.0;
        let is_level = self.level_queue.look(flow.waiting, seconds);
        let hides_demand = is_level && is_queueing && estimates.is_saturated;
        let if_hidden = if hides_demand { 2.0 * serving } else { 0.0 };
        Need {
            least: replicas(backlog).max(if_hidden),
            most: replicas(if is_disturbed { old_backlog } else { backlog }).max(if_hidden)
                + DEAD_BAND,
            most_of_use,
            is_queueing,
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

    fn knows_rates(&self, estimates: &Estimates<'_>) -> bool {
        estimates.at_capacity.request_seconds.is_some() && self.forecast.age() >= FIRST_FORECAST
    }

    /// Until rates are known, the requests that run are all that there is to go by.
    fn outlook(&mut self, estimates: &Estimates<'_>, seconds: f64) -> Outlook {
        let Estimates { flow, at_capacity, cold_start, .. } = estimates;
        let running = self.running.add(at_capacity.running, seconds, GAUGE_MEMORY);
        if estimates.is_disturbed {
            self.forecast.withdraw_unscored();
        }
        let forecast = self.forecast.look(seconds, flow, at_capacity, *cold_start);
        let of_gauges = Outlook { expected: running, variance: running, present: running };
        if self.knows_rates(estimates) { forecast } else { of_gauges }
    }

    /// Where requests go to any pod, each pod needs room for its own chance excess. That room
    /// depends on the number of pods, and so on the margin itself. A few rounds settle it.
    fn margin(&self, outlook: &Outlook, estimates: &Estimates<'_>) -> f64 {
        let deviations = self.debt.deviations(estimates.cold_start);
        let pods = outlook.expected / estimates.at_capacity.capacity;
        let unevenness = TAIL * estimates.blind_unevenness * pods;
        let rounds = if unevenness > 0.0 { 4 } else { 1 };
        let mut margin = 0.0;
        for _ in 0..rounds {
            let between_pods = unevenness * (outlook.expected + margin).max(0.0);
            margin = deviations * (outlook.variance + between_pods).sqrt();
        }
        margin
    }

    /// With slots, a burst makes the last few in the queue late. In a batch it slows every answer at
    /// once, so the hold must keep enough for the next one.
    fn for_burst(&self, outlook: &Outlook, estimates: &Estimates<'_>) -> Option<f64> {
        let applies = estimates.at_capacity.slowing >= BATCHING && !estimates.is_disturbed;
        let room = BURST_ROOM * (BURST_ROOM_GROWTH * self.debt.pressure()).exp();
        applies.then_some(room * outlook.present - outlook.expected)
    }
}
