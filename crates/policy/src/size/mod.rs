//! From the estimates to a number of replicas. Each kind of goal has a file.

mod debt;
mod need;
mod objective;
mod target;

pub use self::debt::Steering;
pub use self::need::Need;
use self::objective::Objective;
pub use self::target::TARGET_TOLERANCE;
use self::target::Target;
use crate::input::{Goal, Learned, Look};

pub enum Sizer {
    Objective(Box<Objective>),
    Target(Target),
}

impl Sizer {
    pub fn new(goal: Goal, learned: Learned) -> Self {
        match goal {
            Goal::Wait { seconds, late_share } => {
                Self::Objective(Box::new(Objective::new(seconds, late_share, learned)))
            }
            Goal::Target(value) => Self::Target(Target::new(value)),
        }
    }

    pub fn learned(&self) -> Learned {
        match self {
            Self::Objective(objective) => objective.learned(),
            Self::Target(_) => Learned::default(),
        }
    }

    /// `None` where too few pods are read to tell.
    pub fn need(&mut self, look: &Look<'_>, cold_start: f64, steering: Steering) -> Option<Need> {
        let extrapolation = look.census.extrapolation()?;
        Some(match self {
            Self::Objective(objective) => objective.need(look, extrapolation, cold_start, steering),
            Self::Target(target) => target.need(look, extrapolation),
        })
    }
}
