//! What the policy is told, and what it sees at each look.

use crate::goal::{Goal, Measure};

/// The first look after a gap is still one moment, and must not outweigh the rest.
const LONGEST_WEIGHT: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub goal: Goal,
    pub min_replicas: u32,
    pub max_replicas: u32,
}

/// What the policy has found out by itself. A new one can start from these.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Learned {
    pub cold_start: Option<f64>,
    /// The requests that one pod runs at once.
    pub capacity: Option<f64>,
    /// The most that one has lately run, while none has been seen full.
    pub most_running: Option<f64>,
    pub request_seconds: Option<f64>,
    /// Of an engine that times its tokens.
    pub answer_tokens: Option<f64>,
    pub pace: Option<Pace>,
    /// Whether pods have shown the pace of a lone request. Until then it is partly a guess.
    pub is_pace_proven: bool,
    /// Late requests beyond the goal, in hours' worth of its allowance. Below 0 it is credit.
    pub debt: Option<f64>,
}

/// The seconds that a token takes on one pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    /// For a request that runs alone, and what each further one adds.
    pub alone: f64,
    pub for_each_other: f64,
}

impl Pace {
    pub(crate) fn at(&self, running: f64) -> f64 {
        self.alone + self.for_each_other * (running - 1.0).max(0.0)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Workload<'a> {
    /// The count now asked for.
    pub replicas: u32,
    /// The pods that it should have. That differs where the policy only recommends.
    pub pods_due: u32,
    /// In order of id.
    pub pods: &'a [Pod<'a>],
    /// Whether it gets no pod while an earlier one is not Ready.
    pub is_ordered: bool,
    /// Whether it may have pods that are not among those, or whose state has changed unseen.
    pub is_incomplete: bool,
    /// What the times on the pods suggest, for want of a start that was watched.
    pub apparent_cold_start: Option<f64>,
    pub gateway: Option<Gateway<'a>>,
}

/// What holds the requests until a pod has room. No pod's `waiting` includes those.
#[derive(Clone, Copy, Debug)]
pub struct Gateway<'a> {
    /// Those of its pods that are heard.
    pub pods: &'a [GatewayLoad],
    pub is_all_heard: bool,
    /// Whether the requests come through it.
    pub is_in_path: bool,
    /// The requests that it gives one pod at once, where a user has stated that.
    pub concurrency: Option<f64>,
    /// Whether its counts stand in for a pod's own, and what waits at that pod seems to run.
    pub stands_in: bool,
    /// Whether a `Load`'s value includes the requests that it holds.
    pub is_in_metric: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct GatewayLoad {
    pub id: u64,
    /// As a `Load`'s.
    pub time: f64,
    pub held: f64,
    /// Counters.
    pub arrived: f64,
    pub forwarded: f64,
    pub completed: f64,
    /// `None` while it knows of no objective.
    pub verdicts: Option<Verdicts>,
}

/// The requests that have ended at a gateway, by how they did against the objective.
#[derive(Clone, Copy, Debug, Default)]
pub struct Verdicts {
    pub in_time: f64,
    pub late: f64,
    /// By their pods, or given up within the limits.
    pub failed: f64,
    /// Their tokens came all at once: within the limit on the first, and after it.
    pub unstreamed: f64,
    pub slow_unstreamed: f64,
}

impl Verdicts {
    pub(crate) fn add_rise(&mut self, old: &Self, new: &Self) {
        let rise = |count: fn(&Self) -> f64| (count(new) - count(old)).max(0.0);
        self.in_time += rise(|it| it.in_time);
        self.late += rise(|it| it.late);
        self.failed += rise(|it| it.failed);
        self.unstreamed += rise(|it| it.unstreamed);
        self.slow_unstreamed += rise(|it| it.slow_unstreamed);
    }
}

/// What can be seen of one pod that is not terminating.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pod<'a> {
    pub id: u64,
    pub state: State<'a>,
    /// Than the newest template that serves.
    pub is_of_other_template: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State<'a> {
    /// Supply that is on its way.
    Starting,
    /// Supply that is asked for, but has no GPU to run on.
    Unplaced,
    /// Neither supply nor demand: it keeps crashing, stays unready, or its node is lost.
    Failed,
    /// The same, and it has never run, as when its image cannot be pulled.
    NeverRan,
    /// The same as `Failed`, but it is Ready, and takes requests that nothing counts.
    Hung,
    /// Ready, or overloaded.
    Serving {
        for_seconds: f64,
        /// The time from its creation until it was Ready, if that was watched.
        cold_start: Option<f64>,
        load: Option<Load<'a>>,
    },
}

/// How busy a pod is. An `Objective` uses the engine's figures, a `Target` the value, and `InFlight`
/// both.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load<'a> {
    /// When it was read, in seconds of any clock. One with the time of the last is the same one.
    pub time: f64,
    pub value: f64,
    pub running: f64,
    pub waiting: f64,
    /// A counter.
    pub completed: Option<f64>,
    /// Histograms: rising bounds, each with the requests that took at most that long. Any may be
    /// empty.
    pub waits: &'a [(f64, f64)],
    pub first_tokens: &'a [(f64, f64)],
    pub times_per_token: &'a [(f64, f64)],
    /// Counters.
    pub first_token_seconds: Option<f64>,
    pub token_times: Option<TokenTimes>,
}

/// A number of tokens, and the seconds that they took together.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TokenTimes {
    pub tokens: f64,
    pub seconds: f64,
}

impl Load<'_> {
    pub(crate) fn histogram(&self, measure: Measure) -> &[(f64, f64)] {
        match measure {
            Measure::QueueWait => self.waits,
            Measure::TimePerToken => self.times_per_token,
            Measure::FirstToken => self.first_tokens,
        }
    }
}

impl<'a> Pod<'a> {
    /// A load with an impossible figure is none.
    pub(crate) fn load(&self) -> Option<&Load<'a>> {
        let State::Serving { load: Some(load), .. } = &self.state else { return None };
        let figures = [load.value, load.running, load.waiting];
        figures.iter().all(|figure| (0.0..1e15).contains(figure)).then_some(load)
    }
}

/// Everything that one decision is made from.
pub(crate) struct Look<'a> {
    /// Since the last look. `None` at the first.
    pub elapsed: Option<f64>,
    /// The count now asked for.
    pub replicas: u32,
    pub pods_due: u32,
    pub pods: &'a [Pod<'a>],
    pub census: Census,
    pub is_ordered: bool,
    pub is_incomplete: bool,
    pub apparent_cold_start: Option<f64>,
    pub gateway: Option<Gateway<'a>>,
}

impl<'a> Look<'a> {
    pub fn new(elapsed: Option<f64>, workload: &Workload<'a>) -> Self {
        Self {
            elapsed,
            replicas: workload.replicas,
            pods_due: workload.pods_due,
            pods: workload.pods,
            census: Census::of(workload.pods),
            is_ordered: workload.is_ordered,
            is_incomplete: workload.is_incomplete,
            apparent_cold_start: workload.apparent_cold_start,
            gateway: workload.gateway,
        }
    }

    /// The time that this look stands for in an average.
    pub fn seconds(&self) -> f64 {
        match self.elapsed {
            Some(elapsed) if elapsed > 0.0 => elapsed.clamp(0.01, LONGEST_WEIGHT),
            _ => 1.0,
        }
    }
}

/// The pods, counted by their state.
#[derive(Clone, Copy, Default)]
pub(crate) struct Census {
    pub all: u32,
    pub serving: u32,
    /// The serving ones whose load is known.
    pub read: u32,
    /// With the hung ones.
    pub failed: u32,
    pub hung: u32,
    /// The failed ones whose replacements would fail too. Those are of another template than the
    /// newest that serves, such as a bad image's, or have never run.
    pub failed_untried: u32,
    pub unplaced: u32,
}

impl Census {
    pub fn of(pods: &[Pod<'_>]) -> Self {
        let mut census = Self::default();
        let mut never_ran = 0_u32;
        for pod in pods {
            census.all += 1;
            census.read += u32::from(pod.load().is_some());
            match pod.state {
                State::Serving { .. } => census.serving += 1,
                State::Failed | State::NeverRan => {
                    census.failed += 1;
                    if pod.is_of_other_template {
                        census.failed_untried += 1;
                    } else if pod.state == State::NeverRan {
                        never_ran += 1;
                    }
                }
                State::Hung => {
                    census.failed += 1;
                    census.hung += 1;
                }
                State::Unplaced => census.unplaced += 1,
                State::Starting => {}
            }
        }
        // One of a template that works may just be on a bad node.
        census.failed_untried += never_ran.saturating_sub(1);
        census
    }

    pub fn unread(&self) -> u32 {
        self.serving - self.read
    }
}
