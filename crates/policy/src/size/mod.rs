//! From the estimates to a number of replicas. Each kind of goal has a file.

mod debt;
mod level_queue;
mod need;
mod objective;
mod target;
mod throughput;
mod wake;

pub use self::debt::Steering;
pub use self::need::Need;
use self::objective::Objective;
pub use self::target::TARGET_TOLERANCE;
use self::target::Target;
use self::throughput::Throughput;
use crate::estimate::{Estimates, PodRecord};
use crate::goal::Goal;
use crate::input::Look;

pub struct Sizer {
    by_goal: ByGoal,
    last: Option<Need>,
}

enum ByGoal {
    Objective(Box<Objective>),
    Target(Target),
    InFlight(Target, Throughput),
}

impl Sizer {
    pub fn new(goal: Goal, debt: Option<f64>) -> Self {
        let by_goal = match goal {
            Goal::Objective(goal) => ByGoal::Objective(Box::new(Objective::new(&goal, debt))),
            Goal::Target(each) => ByGoal::Target(Target::new(each)),
            Goal::InFlight(each) => ByGoal::InFlight(Target::new(each), Throughput::new(each)),
        };
        Self { by_goal, last: None }
    }

    /// Only an objective has any.
    pub fn debt(&self) -> Option<f64> {
        match &self.by_goal {
            ByGoal::Objective(objective) => Some(objective.debt()),
            ByGoal::Target(_) | ByGoal::InFlight(..) => None,
        }
    }

    /// `None` unless more than half of the serving pods are read, or a gateway holds all requests.
    pub fn need(
        &mut self,
        look: &Look<'_>,
        estimates: &Estimates<'_>,
        steering: Steering,
    ) -> Option<Need> {
        if look.census.serving == 0 && estimates.held.requests > 0.0 {
            self.last = None;
            let target = match &self.by_goal {
                ByGoal::InFlight(_, throughput) => Some(throughput.target),
                _ => None,
            };
            return Some(wake::need(estimates, target));
        }
        if look.census.read * 2 <= look.census.serving {
            self.last = None;
        } else if self.last.is_none() || estimates.traffic.pods().any(PodRecord::is_current) {
            // Otherwise the pages have stalled, and one moment's samples would fill every average.
            self.last = Some(match &mut self.by_goal {
                ByGoal::Objective(objective) => objective.need(look, estimates, steering),
                ByGoal::Target(target) => target.need(look, estimates),
                ByGoal::InFlight(target, throughput) => {
                    let most_of_use = throughput.most_of_use(look, estimates);
                    let need = target.need(look, estimates);
                    let is_queueing = need.is_queueing || need.least > most_of_use;
                    Need { most: need.most.min(most_of_use), most_of_use, is_queueing, ..need }
                }
            });
        }
        self.last
    }
}
