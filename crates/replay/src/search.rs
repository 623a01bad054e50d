//! Runs one policy on a trace. A baseline gets the target that suits that trace best, which takes
//! hindsight.

use gpuscale_sim::kubernetes::Pod;
use gpuscale_sim::scaler::hpa::{DEFAULT_WINDOW, Hpa, ThroughPrometheus};
use gpuscale_sim::scaler::{Fixed, Knative, Scaler};

use crate::setup::{GatewaySetup, Setup};
use crate::simulation::{Outcome, controller, simulate};
use crate::trace::Trace;

/// Targets are first tried at this many even steps, and then the last one that meets the goal is
/// narrowed down.
const STEPS: u32 = 12;
const HALVINGS: u32 = 6;
/// The scale-down windows that are tried beside the default, in minutes. 60 is the API's limit.
const OTHER_WINDOWS: [u64; 5] = [1, 10, 20, 40, 60];
/// For those, only targets this near to the default window's best are tried.
const NEAR: f64 = 2.0;
const NEAR_STEPS: u32 = 2;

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
    HpaWindow,
}

pub struct Run {
    pub policy: PolicyName,
    /// A baseline's best setting, in words.
    pub setting: String,
    /// The same as a number.
    target: f64,
    pub meets_goal: bool,
    pub outcome: Outcome,
}

impl PolicyName {
    /// How often `run` calls its `tick`.
    pub fn simulations(self) -> u64 {
        let of_search = |steps: u32| u64::from(1 + steps + HALVINGS);
        match self {
            Self::Gpuscale => 1,
            Self::HpaWindow => {
                of_search(STEPS) + OTHER_WINDOWS.len() as u64 * of_search(NEAR_STEPS)
            }
            _ => of_search(STEPS),
        }
    }

    pub fn run(self, trace: &Trace, setup: &Setup, tick: &(dyn Fn() + Sync)) -> Run {
        let batch = setup.gateway.batch.filter(|_| self == Self::Gpuscale);
        let setup = &Setup { gateway: GatewaySetup { batch, ..setup.gateway }, ..setup.clone() };
        let trial = Trial { policy: self, trace, setup, tick };
        let slots = setup.model.most_running(trace.requests.iter().map(|request| request.size));
        let requests = Span { safe: 0.02 * slots, bold: 4.0 * slots, steps: STEPS };
        match self {
            Self::Gpuscale => trial.run(0.0, String::new(), controller()),
            Self::Static => {
                let replicas = Span {
                    safe: setup.max_replicas.into(),
                    bold: setup.min_replicas.max(1).into(),
                    steps: STEPS,
                };
                replicas.best(|count| {
                    trial.run(
                        count,
                        format!("{} replicas", count.round()),
                        Fixed(count.round() as u32),
                    )
                })
            }
            // Over 90%, the HPA's tolerance would keep it from ever scaling up.
            Self::HpaGpu => Span { safe: 0.02, bold: 0.9, steps: STEPS }.best(|busy| {
                // A GPU is busy while any request runs.
                let metric = ThroughPrometheus::new(|pod| pod.engine.running().min(1), busy);
                let hpa = Hpa::new(metric, DEFAULT_WINDOW);
                trial.run(busy, format!("{:.0}% busy", busy * 100.0), hpa)
            }),
            Self::HpaRequests => requests.best(|each| trial.hpa_on_requests(each, DEFAULT_WINDOW)),
            Self::Knative => requests
                .best(|each| trial.run(each, format!("{each:.2} requests"), Knative::new(each))),
            Self::HpaWindow => {
                let usual = requests.best(|each| trial.hpa_on_requests(each, DEFAULT_WINDOW));
                let near = Span {
                    safe: usual.target / NEAR,
                    bold: usual.target * NEAR,
                    steps: NEAR_STEPS,
                };
                let with_window =
                    |minutes: u64| near.best(|each| trial.hpa_on_requests(each, minutes * 60_000));
                OTHER_WINDOWS.into_iter().map(with_window).fold(usual, better)
            }
        }
    }
}

struct Trial<'a> {
    policy: PolicyName,
    trace: &'a Trace,
    setup: &'a Setup,
    tick: &'a (dyn Fn() + Sync),
}

impl Trial<'_> {
    fn run(&self, target: f64, setting: String, mut scaler: impl Scaler) -> Run {
        let outcome = simulate(self.trace, self.setup, &mut scaler);
        (self.tick)();
        let meets_goal = outcome.late_percent <= 100.0 - self.setup.percentile + 1e-9;
        Run { policy: self.policy, setting, target, meets_goal, outcome }
    }

    fn hpa_on_requests(&self, each: f64, window: u64) -> Run {
        let mut setting = format!("{each:.2} requests");
        if self.policy == PolicyName::HpaWindow {
            setting += &format!(", {} min", window / 60_000);
        }
        self.run(each, setting, Hpa::new(ThroughPrometheus::new(Pod::in_flight, each), window))
    }
}

/// The targets that are tried.
#[derive(Clone, Copy)]
struct Span {
    safe: f64,
    bold: f64,
    steps: u32,
}

impl Span {
    fn best(self, run_at: impl Fn(f64) -> Run) -> Run {
        let Self { safe, bold, steps } = self;
        let at = |step: f64| run_at(safe * (bold / safe).powf(step / f64::from(steps)));
        let mut best = at(0.0);
        let mut boldest_good = 0.0;
        let even = (1..=steps).map(|step| (f64::from(step), false));
        let narrowing = (1..=HALVINGS).map(|halving| (0.5_f64.powi(halving as i32), true));
        for (step, is_past_boldest_good) in even.chain(narrowing) {
            let step = if is_past_boldest_good { boldest_good + step } else { step };
            let run = at(step.min(steps.into()));
            if run.meets_goal {
                boldest_good = step;
            }
            best = better(best, run);
        }
        best
    }
}

/// The cheaper of two runs that meet the goal, or else the less late.
fn better(a: Run, b: Run) -> Run {
    let rank = |Run { meets_goal, outcome, .. }: &Run| {
        let paid = outcome.billed_gpu_hours.unwrap_or(outcome.gpu_hours);
        (!meets_goal, if *meets_goal { paid } else { outcome.late_percent }, outcome.gpu_hours)
    };
    if rank(&b) < rank(&a) { b } else { a }
}
