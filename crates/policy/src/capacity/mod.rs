//! What one pod can do: how many requests it runs, how it slows down with them, and how long each is.

mod in_time;
mod request_length;
mod slots;
mod slowdown;

use gpuscale_fleet::rates::Average;
use gpuscale_fleet::tuning;

pub use self::in_time::Account;
use self::in_time::InTime;
use self::request_length::RequestLength;
use self::slots::Slots;
use self::slowdown::Slowdown;
use crate::input::{Gateway, Learned};
use crate::traffic::{Flow, Held, PodRecord};

/// Its unit of work is a second of one request. On an engine that times its tokens, that is as many
/// tokens as a request got in a second when they were first timed.
pub struct Engine {
    token_limit: Option<f64>,
    /// What a gateway gives one pod at once, by a user's word.
    concurrency: Option<f64>,
    slots: Slots,
    slowdown: Slowdown,
    in_time: InTime,
    /// As in `Account`.
    debt: f64,
    work_per_token: Option<f64>,
    request_length: RequestLength,
    /// The requests that run, over the work that they do.
    seconds_per_work: Average,
    counts_completions: bool,
    /// As of the last request that ended, since the figure grows for as long as none does.
    pub request_seconds: Option<f64>,
}

/// The load as it would be on pods that are as full as they may be. In these terms it is in
/// proportion to the traffic, though on a batching engine the requests that run are not.
#[derive(Clone, Copy)]
pub struct AtCapacity {
    /// The requests that one pod may run, and the same unless that is a guess.
    pub capacity: f64,
    pub known: Option<f64>,
    pub batch_limit: u32,
    /// Of the work that a pod then does.
    pub proven_part: f64,
    pub running: f64,
    pub request_seconds: Option<f64>,
    pub seconds_per_work: f64,
    /// How many times longer a request takes than on an empty pod.
    pub slowing: f64,
}

impl Engine {
    pub fn new(token_limit: Option<f64>, stored: &Learned) -> Self {
        let slowdown = Slowdown::new(stored.pace, stored.is_pace_proven);
        let work_per_token = slowdown.pace().map(|_| 1.0);
        Self {
            token_limit,
            concurrency: None,
            slots: Slots::new(stored),
            slowdown,
            in_time: InTime::new(stored.requests_in_time),
            debt: stored.debt.unwrap_or(0.0),
            work_per_token,
            request_length: RequestLength::new(
                work_per_token.map_or(stored.request_seconds, |_| stored.answer_tokens),
            ),
            seconds_per_work: Average::default(),
            counts_completions: true,
            request_seconds: plausible(stored.request_seconds),
        }
    }

    pub fn learned(&self) -> Learned {
        // With no counter, a request that ends as another comes goes unseen. The error cancels out
        // in the load, but the figure is too long to show.
        let length = self.request_length.get().filter(|_| self.counts_completions);
        let unit = self.seconds_per_work.get().unwrap_or(self.seconds_per_work_at(1.0));
        Learned {
            // A new leader must not believe a `concurrency` that the pods have refuted.
            capacity: self.slots.learned().or(self.concurrency.and(self.slots.last_shown())),
            most_running: self.slots.most_running(),
            request_seconds: length.map(|length| length * unit),
            answer_tokens: length.zip(self.work_per_token).map(|(length, each)| length / each),
            requests_in_time: self.in_time.requests,
            batch_limit: Some(self.batch_limit()),
            pace: self.slowdown.pace(),
            is_pace_proven: self.slowdown.is_proven(),
            ..Learned::default()
        }
    }

    /// Keeps its figures only until the pods show others.
    pub fn doubt(&mut self) {
        self.slots.doubt();
        self.slowdown.doubt();
        self.request_length.doubt();
    }

    pub fn learn(
        &mut self,
        pods: &[&PodRecord],
        flow: &Flow,
        gateway: Option<&Gateway>,
        held: &Held,
        seconds: f64,
    ) {
        self.concurrency = gateway.filter(|it| it.is_in_path).and_then(|it| it.concurrency);
        // The gateway gives a pod a little more than was learned. Were that taken for what the pod
        // runs, each would raise the other without end.
        let sees_queues = gateway.is_none_or(|gateway| !gateway.stands_in);
        self.slots.learn(pods, sees_queues, self.slowdown.pace(), seconds);
        if held.is_lasting() && self.concurrency.is_none() && sees_queues {
            self.slots.learn_from_room(pods);
        }
        if let Some(rates) = flow.rates {
            if rates.completions > 0.0 {
                self.request_seconds = self.learned().request_seconds;
            }
            let work = self.work(pods, flow);
            self.request_length.learn(work, rates.completions, seconds);
            self.seconds_per_work.add(flow.running / work, seconds, tuning().memory);
            let mut samples = pods.iter().filter_map(|pod| pod.sample.as_ref());
            self.counts_completions = samples.any(|sample| sample.completed.is_some());
        }
    }

    pub fn learn_from_lateness(&mut self, account: Account, pods: &[&PodRecord], seconds: f64) {
        self.debt = account.debt;
        let running: f64 = pods.iter().map(|pod| pod.figures.running.believed()).sum();
        if let Some(pace) = self.token_limit.and(self.slowdown.pace()) {
            let mean = running / pods.len().max(1) as f64;
            self.in_time.learn(account, mean, self.room(), pace, seconds);
        }
    }

    /// A user's word stands until a pod has shown less.
    fn stated(&self) -> Option<f64> {
        self.concurrency.filter(|_| self.slots.last_shown().is_none())
    }

    /// The requests that a pod can run at once, with its mean token in time.
    fn room(&self) -> f64 {
        let within_limit = self.token_limit.and_then(|limit| self.slowdown.most_within(limit));
        let shown = self.slots.assumed(self.slowdown.pace());
        let assumed = self.stated().unwrap_or(shown.min(self.concurrency.unwrap_or(f64::INFINITY)));
        assumed.min(within_limit.unwrap_or(f64::INFINITY))
    }

    fn capacity(&self) -> f64 {
        self.room().min(self.in_time.requests.unwrap_or(f64::INFINITY))
    }

    /// It leaves a part of a pod for whoever comes next, and more while too many are late. While the
    /// capacity is a guess, which is a little over what pods have run, batch requests find it out.
    fn batch_limit(&self) -> u32 {
        let capacity = self.capacity();
        let is_guess = self.concurrency.or(self.slots.last_shown()).is_none()
            && capacity >= self.slots.assumed(self.slowdown.pace());
        let part = tuning().batch_part - tuning().batch_part_for_debt * self.debt.clamp(-0.9, 2.0);
        let limit = if is_guess { capacity.ceil() } else { (part * capacity.round()).floor() };
        (limit as u32).max(1)
    }

    pub fn at_capacity(&self, pods: &[&PodRecord], flow: &Flow) -> AtCapacity {
        let capacity = self.capacity();
        let unit = self.seconds_per_work_at(capacity);
        let work_at = |running: f64| running / self.seconds_per_work_at(running);
        let proven = self.stated().or(self.slots.proven(self.slowdown.pace()));
        AtCapacity {
            capacity,
            known: self.concurrency.or(self.slots.learned()).map(|_| capacity),
            batch_limit: self.batch_limit(),
            proven_part: proven.map_or(1.0, |it| (work_at(it) / work_at(capacity)).min(1.0)),
            running: self.work(pods, flow) * unit,
            request_seconds: self.request_length.get().map(|length| length * unit),
            seconds_per_work: unit,
            slowing: unit / self.seconds_per_work_at(1.0),
        }
    }

    /// Once a pod has been seen full: the requests that it then runs, and the seconds of each.
    pub fn when_full(&self) -> Option<(f64, f64)> {
        let capacity = self.slots.learned()?;
        Some((capacity, self.request_length.get()? * self.seconds_per_work_at(capacity)))
    }

    /// The seconds of a token, if they pass the limit even for a request that runs alone.
    pub fn too_slow_alone(&self) -> Option<f64> {
        self.slowdown.alone_over(self.token_limit?)
    }

    /// A pod that has just begun to serve gets a flood of prompts, while it runs few requests.
    pub fn learn_slowdown(&mut self, pods: &[&PodRecord], is_after_loss: bool) {
        let trust = if is_after_loss { tuning().trust_after_loss } else { 1.0 };
        let settled = pods.iter().filter(|pod| pod.serving_for >= tuning().settling);
        for stretch in settled.filter(|it| it.is_of_newest_template).filter_map(|it| it.new_stretch)
        {
            self.slowdown.learn(stretch, trust * tuning().lasting / pods.len() as f64);
        }
        let present = self.slowdown.pace().map(|pace| pace.at(self.slots.highest_now));
        self.work_per_token = self.work_per_token.or(present);
    }

    fn seconds_per_work_at(&self, running: f64) -> f64 {
        self.slowdown
            .pace()
            .zip(self.work_per_token)
            .map_or(1.0, |(pace, each)| pace.at(running) / each)
    }

    /// That is done each second, over all serving pods.
    fn work(&self, pods: &[&PodRecord], flow: &Flow) -> f64 {
        let running = |pod: &&PodRecord| pod.figures.running.believed();
        let work_of = |pod: &&PodRecord| {
            // Its own pace holds for a pod of another template too.
            let own = pod.pace.recent().zip(self.work_per_token).map(|(pace, each)| pace / each);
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
