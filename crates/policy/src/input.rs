//! What the policy is told.

use gpuscale_core::catalog::Absence;
use gpuscale_core::parse::{Batch, Counters, GatewayPage};
use gpuscale_core::store::Heard;
use gpuscale_fleet::{Ledger, State};

use crate::goal::Bounds;
use crate::lead::Lead;

/// What the policy has found out by itself. A new one can start from these.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Learned {
    /// On a free GPU, and on a new node.
    pub cold_start: Option<f64>,
    pub new_node_start: Option<f64>,
    /// The requests that one pod runs at once.
    pub capacity: Option<f64>,
    /// The most that one has lately run, while none has been seen full.
    pub most_running: Option<f64>,
    /// The most with which few enough are late, where that is less.
    pub requests_in_time: Option<f64>,
    /// A pod may get a batch request while it has fewer.
    pub batch_limit: Option<u32>,
    pub request_seconds: Option<f64>,
    /// Of an engine that times its tokens.
    pub answer_tokens: Option<f64>,
    pub pace: Option<Pace>,
    /// Whether pods have shown the pace of a lone request. Until then it is partly a guess.
    pub is_pace_proven: bool,
    /// Late requests beyond the goal, in hours' worth of its allowance. Below 0 it is credit.
    pub debt: Option<f64>,
}

impl Learned {
    /// Without what was learned against the goal of its time.
    pub fn for_another_goal(self) -> Self {
        Self { debt: None, requests_in_time: None, ..self }
    }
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

pub struct Workload<'a> {
    /// Since the epoch.
    pub time: f64,
    /// The count now asked for. Unlike the ledger's, it is without a surge, and may be a recommendation.
    pub replicas: u32,
    pub bounds: Bounds,
    pub lead: Lead,
    pub ledger: &'a Ledger,
    /// The serving ones, in order of id.
    pub pods: &'a [Pod<'a>],
    /// The further pods that would find a free GPU, if that is known.
    pub room: Option<u32>,
    /// Of the pods that find no node, if there are any.
    pub longest_wait: Option<f64>,
    pub gateway: Option<&'a Gateway>,
}

#[derive(Clone, Copy, Debug)]
pub struct Pod<'a> {
    pub id: u64,
    pub state: State,
    pub serving_for: f64,
    /// If that was watched.
    pub start: Option<Start>,
    /// Of those that serve. Pods of another template say nothing of what a new one can do.
    pub is_of_newest_template: bool,
    pub load: Option<&'a Load>,
}

/// The seconds from a pod's creation until it was Ready, and those of them in which it had no GPU.
#[derive(Clone, Copy, Debug)]
pub struct Start {
    pub took: f64,
    pub waited: f64,
    /// Whether its node is younger than it.
    pub is_on_new_node: bool,
}

/// A pod's newest figures. An `Objective` uses the engine's, an `Average` the value, and `InFlight`
/// both.
#[derive(Clone, Debug, Default)]
pub struct Load {
    /// Milliseconds since the epoch. One with the time of the last is the same one.
    pub time: i64,
    pub value: f64,
    pub running: f64,
    pub waiting: f64,
    /// Whether any number more may wait.
    pub is_capped: bool,
    pub counters: Counters,
}

impl Load {
    pub fn of_queue(time: i64, running: f64, waiting: f64, counters: Counters) -> Self {
        Self { time, value: running + waiting, running, waiting, is_capped: false, counters }
    }

    pub fn is_possible(&self) -> bool {
        [self.value, self.running, self.waiting].iter().all(|figure| (0.0..1e15).contains(figure))
    }
}

/// What holds the requests until a pod has room. No pod's `waiting` includes those.
pub struct Gateway {
    /// Those that may have requests.
    pub pods: Vec<GatewayPod>,
    /// Whether the requests come through it.
    pub is_in_path: bool,
    /// The requests that it gives one pod at once, where a user has stated that.
    pub concurrency: Option<f64>,
    /// Whether its counts stand in for a pod's own, and what waits at that pod seems to run.
    pub stands_in: bool,
    /// Whether a `Load`'s value includes the requests that it holds.
    pub is_in_metric: bool,
}

pub struct GatewayPod {
    /// A restart makes a new one.
    pub id: u64,
    /// Whether the Service sends to it.
    pub is_ready: bool,
    pub heard: Result<Heard, Absence>,
}

impl Gateway {
    /// Of the pods that are heard.
    pub fn pages(&self) -> impl Iterator<Item = &GatewayPage> + Clone {
        self.pods.iter().filter_map(|pod| Some(&*pod.heard.as_ref().ok()?.page))
    }

    pub fn is_all_heard(&self) -> bool {
        self.pods.iter().all(|pod| pod.heard.is_ok())
    }

    pub fn routes_prompts(&self) -> bool {
        self.is_in_path && self.pages().any(|page| page.warmth.prompts > 0.0)
    }

    pub fn held(&self) -> f64 {
        self.pages().map(|page| page.held).sum()
    }

    /// A gateway pod whose requests are all still in line knows no length, so the longest holds for all.
    /// One that has none now knows only that of an earlier job.
    pub fn batch(&self) -> Batch {
        let length =
            |it: Batch| if it.held + it.in_flight > 0.0 { it.request_seconds } else { 0.0 };
        self.pages().map(|page| page.batch).fold(Batch::default(), |all, one| Batch {
            held: all.held + one.held,
            in_flight: all.in_flight + one.in_flight,
            arrived: all.arrived + one.arrived,
            completed: all.completed + one.completed,
            overdue: all.overdue + one.overdue,
            due_rate: all.due_rate + one.due_rate,
            request_seconds: all.request_seconds.max(length(one)),
        })
    }

    pub fn in_flight_at(&self, pod: &str) -> f64 {
        self.pages().filter_map(|page| page.backends.get(pod)).map(|it| it.in_flight).sum()
    }
}
