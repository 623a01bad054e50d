//! How many replicas a workload needs. There is no I/O and no clock, so the controller and the
//! simulator run this same code.
//!
//! ```text
//! pods ─┬─► traffic ─► forecast ─► objective ─┬─► need ─► bounds, hold before scaling down ─► Decision
//!       └─► target ───────────────────────────┘
//! ```
#![forbid(unsafe_code)]

mod average;
mod forecast;
mod objective;
mod reason;
mod target;
mod traffic;

use std::collections::VecDeque;

use crate::average::Average;
use crate::objective::{Objective, Steering};
pub use crate::reason::{Basis, Decision, Step};
use crate::target::Target;

/// Until a pod has been seen to start. Times are seconds throughout.
const ASSUMED_COLD_START: f64 = 60.0;
const LONGEST_COLD_START: f64 = 900.0;
/// A replica goes only after it has been spare for this many cold starts, since getting it back
/// would cost one.
const HOLD: f64 = 2.5;
const SHORTEST_HOLD: f64 = 60.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    /// At most this share of requests, such as 0.01, waits longer than this in a queue.
    Wait { seconds: f64, late_share: f64 },
    /// A metric's average over the pods.
    Target(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub goal: Goal,
    pub min_replicas: u32,
    pub max_replicas: u32,
}

/// What can be seen of one pod that is not terminating.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pod<'a> {
    pub id: u64,
    pub state: State<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State<'a> {
    /// Supply that is on its way.
    Starting,
    /// Supply that is asked for, but has no GPU to run on.
    Unplaced,
    /// Neither supply nor demand.
    Crashing,
    /// Ready, or overloaded. `cold_start` is the time from its creation until it was Ready, where
    /// that is known.
    Serving { for_seconds: f64, cold_start: Option<f64>, reading: Option<Reading<'a>> },
}

/// A `Wait` goal uses the queue's figures, and a `Target` the value.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading<'a> {
    /// When it was taken, by any clock. One with the time of the last is the same one.
    pub time: f64,
    pub value: f64,
    pub running: f64,
    pub waiting: f64,
    /// A counter.
    pub completed: Option<f64>,
    /// A histogram of queue times: rising bounds, each with the requests that waited at most that
    /// long. May be empty.
    pub waits: &'a [(f64, f64)],
}

/// What the policy has found out by itself. A new one can start from these.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Learned {
    pub cold_start: Option<f64>,
    /// The requests that one pod runs at once.
    pub capacity: Option<f64>,
    pub request_seconds: Option<f64>,
    /// Late requests beyond the goal, in hours' worth of its allowance. Below 0 it is credit.
    pub debt: Option<f64>,
}

enum Sizer {
    Objective(Box<Objective>),
    Target(Target),
}

/// In replicas. A count under `least` is too few, and one over `most` too many.
struct Need {
    least: f64,
    most: f64,
    basis: Basis,
}

pub struct Policy {
    settings: Settings,
    sizer: Sizer,
    cold_start: Average,
    /// How long the pod that became Ready last had been serving, at the last look.
    newest: f64,
    last_look: Option<f64>,
    last: Option<Decision>,
    /// Times, and falling counts that were worth keeping then.
    peaks: VecDeque<(f64, u32)>,
}

impl Policy {
    pub fn new(settings: Settings, learned: Learned) -> Self {
        let sizer = match settings.goal {
            Goal::Wait { seconds, late_share } => {
                Sizer::Objective(Box::new(Objective::new(seconds, late_share, learned)))
            }
            Goal::Target(value) => Sizer::Target(Target::new(value)),
        };
        let cold_start = Average::starting_at(
            learned.cold_start.filter(|it| (0.0..=LONGEST_COLD_START).contains(it)),
            1.0,
        );
        Self {
            settings,
            sizer,
            cold_start,
            newest: f64::INFINITY,
            last_look: None,
            last: None,
            peaks: VecDeque::new(),
        }
    }

    pub fn learned(&self) -> Learned {
        let learned = match &self.sizer {
            Sizer::Objective(objective) => objective.learned(),
            Sizer::Target(_) => Learned::default(),
        };
        Learned { cold_start: self.cold_start.get(), ..learned }
    }

    /// To be called about once a second, with the pods in order of their ids. `replicas` is the
    /// count now asked for.
    pub fn decide(&mut self, now: f64, replicas: u32, pods: &[Pod<'_>]) -> Decision {
        let elapsed = self.last_look.replace(now).map(|last| now - last);
        let seconds = elapsed.filter(|it| *it > 0.0).map_or(1.0, |it| it.clamp(0.01, 60.0));
        let cold_start = self.learn_cold_start(pods, seconds);
        let count = |counts: fn(&State<'_>) -> bool| {
            pods.iter().filter(|pod| counts(&pod.state)).count() as u32
        };
        let (serving, read) =
            (count(|it| matches!(it, State::Serving { .. })), count(|it| it.reading().is_some()));
        let crashing = count(|it| *it == State::Crashing);
        // Lateness says something about the margin only while the fleet is the one that the margin
        // asked for.
        let last = self.last.filter(|last| {
            (pods.len() as u32).abs_diff(last.replicas) <= (last.replicas / 10).max(1)
        });
        let is_full = |last: &Decision| {
            matches!(last.step, Step::AtMaximum { .. }) && serving >= last.replicas
        };
        let steering = Steering {
            by_debt: last.is_some_and(|last| !is_full(&last))
                && count(|it| *it == State::Unplaced) == 0,
            by_credit: last.is_some_and(|last| last.step != Step::AtMinimum),
        };
        // An unread pod counts at the mean of the others, if those are more than half.
        let need = (read * 2 > serving).then(|| {
            let scale = f64::from(serving) / f64::from(read);
            match &mut self.sizer {
                Sizer::Objective(objective) => {
                    objective.need(seconds, pods, scale, cold_start, steering)
                }
                Sizer::Target(target) => target.need(seconds, pods, scale),
            }
        });
        // A crashing pod is made up for, but a bad image must not take the workload to its maximum.
        let whole =
            |need: f64| (need.ceil() as u32).saturating_add(crashing.min(need.ceil() as u32));
        let (least, most) =
            need.as_ref().map_or((0, replicas), |need| (whole(need.least), whole(need.most)));
        let is_blind = need.is_none() || read < serving;
        // After a gap, what the load was in between is not known either.
        let keeps = is_blind || elapsed.is_none_or(|it| it > 10.0);
        let hold = (HOLD * cold_start).max(SHORTEST_HOLD);
        let peak = self.peak(now, if keeps { most.max(replicas) } else { most }, hold);

        let wanted = least.max(peak.min(replicas));
        let Settings { min_replicas, max_replicas, .. } = self.settings;
        let answer = wanted.min(max_replicas).max(min_replicas);
        let step = match () {
            () if wanted > max_replicas => Step::AtMaximum { wanted },
            () if answer == min_replicas
                && most <= min_replicas
                && !is_blind
                && replicas <= answer =>
            {
                Step::AtMinimum
            }
            () if answer > replicas => Step::Up,
            () if answer < replicas => Step::Down,
            () if is_blind => Step::Blind,
            () if most < replicas => Step::Holding { seconds: hold },
            () => Step::Enough,
        };
        let basis = need.map_or(Basis::Nothing, |need| need.basis);
        *self.last.insert(Decision {
            replicas: answer,
            step,
            basis,
            unread: serving - read,
            serving,
            crashing,
        })
    }

    fn learn_cold_start(&mut self, pods: &[Pod<'_>], seconds: f64) -> f64 {
        let starts = pods.iter().filter_map(|pod| match pod.state {
            State::Serving { for_seconds, cold_start, .. } => {
                Some((for_seconds, cold_start.filter(|it| *it >= 0.0)?))
            }
            _ => None,
        });
        self.newest += seconds;
        if let Some((age, took)) =
            starts.min_by(|a, b| a.0.total_cmp(&b.0)).filter(|(age, _)| *age < self.newest - 0.5)
        {
            self.newest = age;
            self.cold_start.add(took.min(LONGEST_COLD_START), 1.0, 4.0);
        }
        self.cold_start.get().unwrap_or(ASSUMED_COLD_START).max(1.0)
    }

    /// The highest of the counts of the last `hold` seconds.
    fn peak(&mut self, now: f64, count: u32, hold: f64) -> u32 {
        while self.peaks.pop_back_if(|(_, older)| *older <= count).is_some() {}
        while self.peaks.pop_front_if(|(time, _)| now - *time > hold).is_some() {}
        self.peaks.push_back((now, count));
        self.peaks.front().map_or(count, |(_, peak)| *peak)
    }
}

impl<'a> State<'a> {
    /// A reading with an impossible figure is none.
    fn reading(&self) -> Option<&Reading<'a>> {
        let Self::Serving { reading: Some(reading), .. } = self else { return None };
        [reading.value, reading.running, reading.waiting]
            .iter()
            .all(|it| (0.0..1e15).contains(it))
            .then_some(reading)
    }
}
