//! How many requests one pod runs at once.

use gpuscale_fleet::rates::{Average, is_spike, two_highest};
use gpuscale_fleet::tuning;

use super::plausible;
use crate::goal::DAY;
use crate::input::{Learned, Pace};
use crate::traffic::{Interval, PodRecord};

pub struct Slots {
    /// What a pod runs while others wait for it.
    when_full: Average,
    /// The most that any pod has run. It fades over a day.
    most_running: f64,
    /// The most that one runs now.
    pub highest_now: f64,
    /// What was learned of an earlier template. It stands until a pod runs more, or is full.
    doubted: Option<f64>,
    most_since_rollout: Option<f64>,
}

impl Slots {
    pub fn new(stored: &Learned) -> Self {
        Self {
            when_full: Average::starting_at(plausible(stored.capacity), tuning().lasting),
            most_running: plausible(stored.most_running).unwrap_or(0.0),
            highest_now: 0.0,
            doubted: None,
            most_since_rollout: None,
        }
    }

    /// Of the present template's pods, until one has been seen full.
    pub fn most_running(&self) -> Option<f64> {
        let most = self.most_running.min(self.most_since_rollout.unwrap_or(f64::INFINITY));
        Some(most).filter(|most| *most > 0.0 && self.learned().is_none())
    }

    /// `None` until a pod has been seen full.
    pub fn learned(&self) -> Option<f64> {
        self.when_full.get()
    }

    /// The same, or else what an earlier template's pods have shown, or a new one has run beyond that.
    pub fn last_shown(&self) -> Option<f64> {
        self.learned().or(self.doubted.map(|doubted| doubted.max(self.most_running)))
    }

    pub fn assumed(&self, pace: Option<Pace>) -> f64 {
        let guess = guess(self.most_running.max(self.highest_now), pace);
        let standing = self.doubted.filter(|doubted| self.most_running <= doubted.ceil());
        self.learned().or(standing).unwrap_or(guess).max(self.most_running / 2.0).max(0.5)
    }

    /// After a rollout, what the new pods have borne out.
    pub fn proven(&self, pace: Option<Pace>) -> Option<f64> {
        self.most_since_rollout.filter(|_| self.learned().is_none()).map(|most| guess(most, pace))
    }

    /// What was learned becomes a guess, which the first full pod replaces.
    pub fn doubt(&mut self) {
        self.doubted = self.last_shown();
        self.when_full = Average::default();
        self.most_running = self.doubted.unwrap_or(self.most_running);
        self.most_since_rollout = Some(0.0);
    }

    /// Pods of an earlier template say nothing of the present one's.
    pub fn learn(
        &mut self,
        read: &[&PodRecord],
        sees_queues: bool,
        pace: Option<Pace>,
        seconds: f64,
    ) {
        let read = || read.iter().copied();
        self.highest_now = read().map(|pod| pod.figures.running.believed()).fold(0.0, f64::max);
        self.most_running *= 1.0 - seconds / DAY;

        let pods: Vec<&PodRecord> = read().filter(|pod| pod.is_of_newest_template).collect();
        let known = self.learned().unwrap_or(self.most_running);
        let support = support(&pods);
        for interval in pods.iter().filter_map(|pod| pod.new_interval.as_ref()) {
            let running = interval.running();
            let running = if is_spike(running, support) { running.min(known) } else { running };
            self.most_running = self.most_running.max(running);
            self.most_since_rollout = self.most_since_rollout.map(|most| most.max(running));
            let is_over_learned = self.learned().is_some_and(|learned| running > learned);
            if self.was_full(interval, pace) || (is_over_learned && sees_queues) {
                self.when_full.add(running, seconds, tuning().memory);
            }
        }
        if let Some(shown) = shown_by_lasting_queues(&pods, pace)
            && shown < tuning().refuted_under * self.assumed(None)
        {
            self.when_full = Average::starting_at(Some(shown), tuning().lasting);
            self.most_running = shown;
        }
    }

    /// While a gateway holds requests, it gives each pod a little more than was learned. If they all
    /// run that with no queue, the figure is too low (safety rule 3).
    pub fn learn_from_room(&mut self, read: &[&PodRecord]) {
        let intervals = || read.iter().filter_map(|pod| pod.new_interval.as_ref());
        let most = intervals().map(Interval::running).fold(0.0, f64::max);
        let is_over = self.learned().is_some_and(|learned| most > learned.round());
        let had_room = intervals().filter(|it| it.had_no_queue()).count() == read.len();
        if is_over && had_room && !is_spike(most, support(read)) {
            self.when_full = Average::starting_at(Some(most), tuning().lasting);
        }
    }

    /// Requests also wait for a moment at a pod that has room, as during a prefill. Such a pod runs
    /// few, takes on more, or is held up.
    fn was_full(&self, interval: &Interval, pace: Option<Pace>) -> bool {
        let Interval { before, after } = interval;
        let runs_many = after.running >= self.most_running / 2.0;
        let took_on_more = after.running > before.running;
        let token_seconds = interval.token_times().map(|times| times.seconds / times.count);
        let is_held_up = is_held_up(token_seconds, after.running, pace);
        let had_no_room = (interval.kept_a_queue() && !is_held_up) || interval.refused() > 0.0;
        had_no_room && runs_many && !took_on_more
    }
}

/// Until a pod has been seen full, it is taken to manage a little more than any has had to, so that
/// this is found out. Where answers slow down, a little more work takes many more requests.
fn guess(most: f64, pace: Option<Pace>) -> f64 {
    let slowing = pace.map_or(1.0, |pace| (pace.at(most) / pace.alone).min(5.0));
    (tuning().headroom * most * slowing + 0.5).max(1.0)
}

/// Whether a pod's tokens take far longer than its requests explain. It is then reading long prompts, and
/// its queue says nothing of its slots.
fn is_held_up(token_seconds: Option<f64>, running: f64, pace: Option<Pace>) -> bool {
    pace.is_some_and(|pace| token_seconds > Some(tuning().held_up * pace.at(running)))
}

/// One pod that goes on claiming far more than all others does not speak for them.
fn support(pods: &[&PodRecord]) -> f64 {
    let running = pods.iter().map(|pod| pod.figures.running.highest_lately());
    if pods.len() < 2 { f64::INFINITY } else { two_highest(running).1 }
}

/// Safety rule 3: what the pods run that have had a queue for a while. If those are few, they may
/// have unusual requests, and the others have their say.
fn shown_by_lasting_queues(pods: &[&PodRecord], pace: Option<Pace>) -> Option<f64> {
    let is_full = |pod: &&&PodRecord| {
        pod.has_lasting_queue()
            && !is_held_up(pod.pace.recent(), pod.figures.running.believed(), pace)
    };
    let queueing = pods.iter().filter(is_full).count();
    let witnesses = pods.iter().filter(|pod| is_full(pod) || queueing * 2 < pods.len());
    let running = witnesses.map(|pod| pod.figures.running.highest_lately());
    running.reduce(f64::max).filter(|running| queueing > 0 && *running > 0.0)
}
