//! What one pod can do: how many requests it runs, how it slows down with them, and how long each is.

mod capacity;
mod request_length;
mod slowdown;

use self::capacity::Capacity;
use self::request_length::RequestLength;
use self::slowdown::Slowdown;
use super::average::Average;
use super::held::Held;
use super::pod_record::PodRecord;
use super::traffic::Flow;
use crate::input::Learned;

/// A pod that has just begun to serve gets a flood of prompts, while it runs few requests.
const SETTLING: f64 = 20.0;
const RECENT: f64 = 300.0;

pub struct Engine {
    token_limit: Option<f64>,
    /// What a gateway gives one pod at once, by a user's word.
    concurrency: Option<f64>,
    capacity: Capacity,
    slowdown: Slowdown,
    /// In tokens where their pace is known, and else in seconds.
    request_length: RequestLength,
    /// The requests that run, over the work that they do.
    seconds_per_work: Average,
    counts_completions: bool,
    /// As of the last request that ended, since the figure grows for as long as none does.
    request_seconds: Option<f64>,
}

/// The load as it would be on pods that are as full as they may be. In these terms it is in
/// proportion to the traffic, though on a batching engine the requests that run are not.
#[derive(Clone, Copy)]
pub struct AtCapacity {
    /// The requests that one pod may run.
    pub capacity: f64,
    /// Otherwise that is a guess, and may be far too low.
    pub is_known: bool,
    pub running: f64,
    pub request_seconds: Option<f64>,
    /// How many times longer that is than on an empty pod.
    pub slowing: f64,
}

impl AtCapacity {
    /// 0 until it is known.
    pub fn seconds_alone(&self) -> f64 {
        self.request_seconds.unwrap_or(0.0) / self.slowing
    }
}

impl Engine {
    pub fn new(token_limit: Option<f64>, stored: &Learned) -> Self {
        let slowdown = Slowdown::new(stored.pace, stored.is_pace_proven);
        let is_timed = slowdown.pace().is_some();
        let length = if is_timed { stored.answer_tokens } else { stored.request_seconds };
        Self {
            token_limit,
            concurrency: None,
            capacity: Capacity::new(stored),
            slowdown,
            request_length: RequestLength::new(length),
            seconds_per_work: Average::default(),
            counts_completions: true,
            request_seconds: plausible(stored.request_seconds),
        }
    }

    pub fn learned(&self) -> Learned {
        let pace = self.slowdown.pace();
        // With no counter, a request that ends as another comes goes unseen. The error cancels out
        // in the load, but the figure is too long to show.
        let length = self.request_length.get().filter(|_| self.counts_completions);
        let unit = self.seconds_per_work.get().unwrap_or(self.seconds_per_work_at(1.0));
        Learned {
            capacity: self.capacity.learned(),
            most_running: self.capacity.most_running(),
            request_seconds: length.map(|length| length * unit),
            answer_tokens: length.filter(|_| pace.is_some()),
            pace,
            is_pace_proven: self.slowdown.is_proven(),
            ..Learned::default()
        }
    }

    /// Keeps its figures only until the pods show others.
    pub fn doubt(&mut self) {
        self.capacity.doubt();
        self.slowdown.doubt();
        self.request_length.doubt();
    }

    pub fn learn(&mut self, pods: &[&PodRecord], flow: &Flow, held: &Held, seconds: f64) {
        self.concurrency = held.concurrency;
        // The gateway gives a pod a little more than was learned. Were that taken for what the pod
        // runs, each would raise the other without end.
        let sees_queues = !held.stands_in;
        self.capacity.learn(pods, sees_queues, seconds);
        if held.is_lasting() && held.concurrency.is_none() && sees_queues {
            self.capacity.learn_from_room(pods);
        }
        self.learn_slowdown(pods);
        if let Some(rates) = flow.rates {
            if rates.completions > 0.0 {
                self.request_seconds = self.learned().request_seconds;
            }
            let work = self.work(pods, flow);
            self.request_length.learn(work, rates.completions, seconds);
            self.seconds_per_work.add(flow.running / work, seconds, RECENT);
            let mut samples = pods.iter().filter_map(|pod| pod.sample.as_ref());
            self.counts_completions = samples.any(|sample| sample.completed.is_some());
        }
    }

    pub fn at_capacity(&self, pods: &[&PodRecord], flow: &Flow) -> AtCapacity {
        let pace = self.slowdown.pace();
        let within_limit = self.token_limit.and_then(|limit| self.slowdown.most_within(limit));
        let assumed = match (self.concurrency, self.capacity.learned()) {
            (Some(stated), None) => stated,
            (stated, _) => self.capacity.assumed(pace).min(stated.unwrap_or(f64::INFINITY)),
        };
        let capacity = assumed.min(within_limit.unwrap_or(f64::INFINITY));
        let unit = self.seconds_per_work_at(capacity);
        AtCapacity {
            capacity,
            is_known: self.concurrency.or(self.capacity.learned()).is_some(),
            running: self.work(pods, flow) * unit,
            request_seconds: self.request_length.get().map(|length| length * unit),
            slowing: unit / self.seconds_per_work_at(1.0),
        }
    }

    /// Once a pod has been seen full: the requests that it then runs, and the seconds of each.
    pub fn when_full(&self) -> Option<(f64, f64)> {
        let capacity = self.capacity.learned()?;
        Some((capacity, self.request_length.get()? * self.seconds_per_work_at(capacity)))
    }

    pub fn request_seconds(&self) -> Option<f64> {
        self.request_seconds
    }

    /// The most requests that any pod runs now.
    pub fn highest_now(&self) -> f64 {
        self.capacity.highest_now()
    }

    /// The seconds of a token, if they pass the limit even for a request that runs alone.
    pub fn too_slow_alone(&self) -> Option<f64> {
        self.slowdown.alone_over(self.token_limit?)
    }

    fn learn_slowdown(&mut self, pods: &[&PodRecord]) {
        let was_timed = self.slowdown.pace().is_some();
        let telling = |pod: &&&PodRecord| !pod.is_of_other_template && pod.serving_for >= SETTLING;
        for stretch in pods.iter().filter(telling).filter_map(|pod| pod.new_stretch) {
            self.slowdown.learn(stretch, super::pod_pace::STRETCH / pods.len() as f64);
        }
        if let Some(pace) = self.slowdown.pace().filter(|_| !was_timed) {
            let unit = pace.at(self.highest_now());
            self.request_length = RequestLength::new(self.request_length.get().map(|it| it / unit));
            self.seconds_per_work = Average::default();
        }
    }

    fn seconds_per_work_at(&self, running: f64) -> f64 {
        self.slowdown.pace().map_or(1.0, |pace| pace.at(running))
    }

    /// That is done each second, over all serving pods.
    fn work(&self, pods: &[&PodRecord], flow: &Flow) -> f64 {
        let running = |pod: &&PodRecord| pod.figures.running.believed();
        let work_of = |pod: &&PodRecord| {
            // Its own pace holds for a pod of another template too.
            let own = self.slowdown.pace().and(pod.pace.recent());
            running(pod) / own.unwrap_or_else(|| self.seconds_per_work_at(running(pod)))
        };
        let work: f64 = pods.iter().map(work_of).sum();
        if work > 0.0 { work * flow.running / pods.iter().map(running).sum::<f64>() } else { 0.0 }
    }
}

/// A figure that was stored in a status may have been edited to anything.
fn plausible(stored: Option<f64>) -> Option<f64> {
    stored.filter(|figure| (1e-3..1e6).contains(figure))
}
