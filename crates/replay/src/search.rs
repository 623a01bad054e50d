//! Runs one policy on a trace. A baseline gets the target that suits that trace best, which takes
//! hindsight.

use crate::hpa::Hpa;
use crate::knative::Knative;
use crate::ours::Ours;
use crate::simulator::{Outcome, Pod, Scaler, Setup, simulate};
use crate::trace::Trace;

/// Targets are first tried at this many even steps, and then the last one that meets the goal is
/// narrowed down.
const STEPS: u32 = 12;
const HALVINGS: u32 = 6;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    strum::EnumString,
    strum::VariantNames,
    strum::VariantArray,
    strum::Display,
)]
#[strum(serialize_all = "kebab-case")]
pub enum PolicyName {
    Gpuscale,
    Static,
    HpaGpu,
    HpaRequests,
    Knative,
}

pub struct Run {
    pub policy: PolicyName,
    /// A baseline's best setting, in words.
    pub setting: String,
    pub meets_goal: bool,
    pub outcome: Outcome,
}

struct Fixed(u32);

impl Scaler for Fixed {
    fn replicas(&mut self, _: u64, _: &[Pod]) -> u32 {
        self.0
    }
}

impl PolicyName {
    /// How often `run` calls its `tick`.
    pub fn simulations(self) -> u64 {
        if self == Self::Gpuscale { 1 } else { (STEPS + 1 + HALVINGS).into() }
    }

    pub fn run(self, trace: &Trace, setup: &Setup, tick: &(dyn Fn() + Sync)) -> Run {
        let at = |knob: f64| {
            let in_flight = |pod: &Pod| pod.running + pod.waiting();
            let (requests, count) = (knob * f64::from(setup.slots), knob.round() as u32);
            let (setting, outcome) = match self {
                Self::Gpuscale => (String::new(), simulate(trace, setup, &mut Ours::new(setup))),
                Self::Static => {
                    (format!("{count} replicas"), simulate(trace, setup, &mut Fixed(count)))
                }
                // A GPU is busy while any request runs.
                Self::HpaGpu => (
                    format!("{:.0}% busy", knob * 100.0),
                    simulate(trace, setup, &mut Hpa::new(|pod| pod.running.min(1), knob)),
                ),
                Self::HpaRequests => (
                    format!("{requests:.2} requests"),
                    simulate(trace, setup, &mut Hpa::new(in_flight, requests)),
                ),
                Self::Knative => (
                    format!("{requests:.2} requests"),
                    simulate(trace, setup, &mut Knative::new(requests)),
                ),
            };
            tick();
            Run {
                policy: self,
                setting,
                meets_goal: outcome.late_percent <= 100.0 - setup.percentile + 1e-9,
                outcome,
            }
        };
        match self {
            Self::Gpuscale => at(0.0),
            Self::Static => best(setup.max_replicas.into(), 1.0, at),
            // Over 90%, the HPA's tolerance would keep it from ever scaling up.
            Self::HpaGpu => best(0.02, 0.9, at),
            Self::HpaRequests | Self::Knative => best(0.02, 4.0, at),
        }
    }
}

/// The cheapest run that meets the goal, or else the least late one.
fn best(safe: f64, bold: f64, at: impl Fn(f64) -> Run) -> Run {
    let rank = |run: &Run| {
        (
            !run.meets_goal,
            if run.meets_goal { run.outcome.gpu_hours } else { run.outcome.late_percent },
        )
    };
    let mut best = at(safe);
    let mut meets_goal = |step: f64| {
        let run = at(safe * (bold / safe).powf(step / f64::from(STEPS)));
        let meets = run.meets_goal;
        if rank(&run) < rank(&best) {
            best = run;
        }
        meets
    };
    let mut good = (1..=STEPS).map(f64::from).filter(|step| meets_goal(*step)).fold(0.0, f64::max);
    for halving in 1..=HALVINGS {
        let step = (good + 0.5_f64.powi(halving as i32)).min(STEPS.into());
        if meets_goal(step) {
            good = step;
        }
    }
    best
}
