//! From the estimates to the pods that the load takes. Each kind of goal has a file.

mod arrears;
mod arrival_rate;
mod average;
mod bursts;
mod debt;
mod forecast;
mod in_flight;
mod objective;

use gpuscale_fleet::tuning;

use self::average::ByAverage;
pub use self::bursts::{Burst, BurstMemory, BurstOutlook, Rhythm, Sight, Size, UsualTraffic};
use self::in_flight::ByArrivals;
use self::objective::ByObjective;
use crate::decision::{Basis, Decision, DueBurst};
use crate::estimates::Estimates;
use crate::goal::Goal;
use crate::lead::Lead;

/// In working pods.
#[derive(Clone, Copy)]
pub struct Demand {
    /// For the requests that arrive. Only this is remembered.
    pub steady: f64,
    /// For those that have piled up.
    pub backlog: f64,
    /// It may be this much more. That keeps a pod, and adds none.
    pub reserve: f64,
    /// The pods that it cannot do without for the moment. That adds none, and is not remembered.
    pub floor: f64,
    /// What samples that are not believed yet would ask for, if that is more.
    pub unconfirmed: f64,
    /// Whether requests wait for a good part of what the goal allows. No pod goes then.
    pub is_queueing: bool,
    pub basis: Basis,
}

impl Demand {
    fn new(steady: f64, basis: Basis) -> Self {
        Self {
            steady,
            backlog: 0.0,
            reserve: 0.0,
            floor: 0.0,
            unconfirmed: 0.0,
            is_queueing: false,
            basis,
        }
    }

    pub fn most(&self) -> f64 {
        (self.steady + self.backlog + self.reserve).max(self.floor)
    }
}

/// The requests at once that clear a good part of some queued work in one cold start.
fn to_clear(queued_seconds: f64, cold_start: f64) -> f64 {
    tuning().backlog_share * queued_seconds / cold_start.max(tuning().brief)
}

pub struct Sizer {
    by_goal: ByGoal,
    last: Option<Demand>,
    pods_needed: u32,
}

enum ByGoal {
    Objective(Box<ByObjective>),
    Average(ByAverage),
    InFlight(ByAverage, ByArrivals),
}

impl Sizer {
    pub fn new(goal: Goal, debt: Option<f64>, bursts: BurstMemory) -> Self {
        let by_goal = match goal {
            Goal::Objective(goal) => {
                ByGoal::Objective(ByObjective::new(&goal, debt, bursts).into())
            }
            Goal::Average(each) => ByGoal::Average(ByAverage::new(each)),
            Goal::InFlight(each) => ByGoal::InFlight(ByAverage::new(each), ByArrivals::default()),
        };
        Self { by_goal, last: None, pods_needed: 0 }
    }

    /// Only an objective has debt, and minds bursts.
    fn objective(&self) -> Option<&ByObjective> {
        if let ByGoal::Objective(objective) = &self.by_goal { Some(objective) } else { None }
    }

    fn objective_mut(&mut self) -> Option<&mut ByObjective> {
        if let ByGoal::Objective(objective) = &mut self.by_goal { Some(objective) } else { None }
    }

    pub fn debt(&self) -> Option<f64> {
        Some(self.objective()?.debt.hours)
    }

    pub fn burst_memory(&self) -> BurstMemory {
        self.objective().map(|it| it.bursts.memory()).unwrap_or_default()
    }

    pub fn burst_outlook(&self, time: f64) -> BurstOutlook {
        self.objective().map(|it| it.bursts.outlook(time, &it.debt)).unwrap_or_default()
    }

    pub fn latest_burst(&self) -> Option<Burst> {
        self.objective()?.bursts.latest
    }

    /// It needs no readings.
    pub fn order_for_burst(&mut self, time: f64, lead: Lead) -> Option<DueBurst> {
        self.objective_mut().and_then(|it| it.bursts.order(time, lead, &it.debt))
    }

    pub fn doubt(&mut self) {
        self.objective_mut().into_iter().for_each(|it| it.bursts.doubt());
    }

    /// As of the last time that the demand was known.
    pub fn pods_needed(&self) -> u32 {
        self.pods_needed
    }

    /// `None` unless more than half of the serving pods are read, or a gateway holds all requests.
    pub fn demand(&mut self, estimates: &Estimates<'_>, last: Option<Decision>) -> Option<Demand> {
        self.objective_mut().into_iter().for_each(|it| it.bursts.learn(estimates, &it.debt));
        let serving = estimates.workload.pods.len();
        if estimates.pods.len() * 2 <= serving {
            self.last = None;
            return (serving == 0 && estimates.held.requests > 0.0)
                .then(|| self.to_wake(estimates));
        }
        // Otherwise the pages have stalled, and one moment's samples would fill every average.
        if self.last.is_none() || estimates.pods.iter().any(|pod| pod.is_current()) {
            let demand = match &mut self.by_goal {
                ByGoal::Objective(objective) => objective.demand(estimates, last),
                ByGoal::Average(average) => average.demand(estimates),
                ByGoal::InFlight(average, arrivals) => {
                    arrivals.split(average.demand(estimates), average.target, estimates)
                }
            };
            let demand =
                Demand { is_queueing: demand.is_queueing || estimates.refused > 0.0, ..demand };
            self.pods_needed = demand.most().ceil() as u32;
            self.last = Some(demand);
        }
        self.last
    }

    /// Held requests pile up for a whole cold start, so their number is no measure of the load: at
    /// one a second, 120 are held by the time that a pod with 8 slots is Ready, and 3 such pods are
    /// enough. With no target and no known pod, one replica has to show what it can do.
    fn to_wake(&self, Estimates { held, at_capacity, cold_start, .. }: &Estimates<'_>) -> Demand {
        let brief = tuning().brief;
        let target = match &self.by_goal {
            ByGoal::InFlight(average, _) => Some(average.target),
            _ => None,
        };
        let at_once = |request_seconds: f64, span: f64| {
            let work = held.requests * request_seconds;
            ((1.0 + tuning().backlog_share) * work / span.max(held.lasting)).min(held.requests)
        };
        let steady = match (at_capacity.request_seconds, target.or(at_capacity.known), target) {
            (Some(seconds), Some(each), _) => at_once(seconds, cold_start.max(brief)) / each,
            // A burst counts in full, as the target says.
            (None, _, Some(each)) => at_once(brief, brief) / each,
            _ => 1.0,
        };
        Demand { is_queueing: true, ..Demand::new(steady, Basis::Held { requests: held.requests }) }
    }
}
