//! The requests that pass one limit.

use gpuscale_fleet::tuning;

use super::chance;
use crate::capacity::Engine;
use crate::decision::Obstacle;
use crate::goal::Measure;
use crate::traffic::{Interval, PodRecord, Spread};

#[derive(Clone, Copy, Default)]
pub struct Count {
    pub judged: f64,
    pub late: f64,
}

impl Count {
    pub fn add(&mut self, more: Self) {
        self.judged += more.judged;
        self.late += more.late;
    }

    pub fn fade(&mut self, kept: f64) {
        self.judged *= kept;
        self.late *= kept;
    }

    pub fn share(&self) -> f64 {
        if self.judged > 0.0 { self.late / self.judged } else { 0.0 }
    }

    /// The late ones' share, if it is over `most` and they are at least `fewest`.
    pub fn share_over(&self, most: f64, fewest: f64) -> Option<f64> {
        Some(self.share()).filter(|share| self.late >= fewest && *share > most)
    }
}

pub struct Limit {
    pub measure: Measure,
    seconds: f64,
    /// The new ones.
    pub now: Count,
    /// These fade. The first is of about the requests that are running.
    pub lately: Count,
    /// As the last two, with those that are taken to be in time and may not be as the late ones.
    pub unproven_now: f64,
    pub unproven_lately: Count,
    recent: Spread,
    at_calm_pods: Count,
    at_idle_pods: Count,
    /// Whether the last pages that were read had what it takes.
    pub is_shown: bool,
    /// The seconds for which requests have run, and no page has had what it takes.
    missed_for: f64,
}

impl Limit {
    pub fn new(measure: Measure, limit: f64) -> Self {
        Self {
            measure,
            seconds: limit,
            now: Count::default(),
            lately: Count::default(),
            unproven_now: 0.0,
            unproven_lately: Count::default(),
            recent: Spread::default(),
            at_calm_pods: Count::default(),
            at_idle_pods: Count::default(),
            is_shown: measure == Measure::QueueWait,
            missed_for: 0.0,
        }
    }

    pub fn update(&mut self, pods: &[&PodRecord], engine: &Engine, seconds: f64) {
        self.note_what_is_shown(pods, seconds);
        self.recent.fade(1.0 - seconds / tuning().study);
        self.lately.fade(1.0 - seconds / tuning().lasting);
        self.at_calm_pods.fade(1.0 - seconds / tuning().memory);
        self.at_idle_pods.fade(1.0 - seconds / tuning().long_memory);

        self.unproven_lately.fade(1.0 - seconds / tuning().lasting);
        self.unproven_now = 0.0;

        let mut total = Count::default();
        for pod in pods {
            let Some(interval) = &pod.new_interval else { continue };
            let Some(spread) = interval.spread(self.measure) else {
                total.add(self.estimate(pod, interval, engine));
                continue;
            };
            self.recent.add(&spread);
            let mean = pod.pace.recent().filter(|_| self.measure == Measure::TimePerToken);
            let count = Count { judged: spread.all, late: spread.late(&self.recent, mean) };
            total.add(count);
            self.unproven_now += spread.perhaps_late() - count.late;
            if pod.is_calm() {
                self.at_calm_pods.add(count);
            }
            if pod.is_nearly_idle() {
                self.at_idle_pods.add(count);
            }
        }
        self.now = total;
        self.lately.add(total);
        self.unproven_lately.add(Count { late: self.unproven_now, ..total });
    }

    /// Some engines have a histogram only after their first request.
    pub fn is_missed(&self) -> bool {
        self.missed_for >= tuning().settling
    }

    /// At pods with no queue, a first token can still wait behind another request's prompt. That makes
    /// fewer than half late.
    pub fn too_slow(&self, late_share: f64) -> Option<Obstacle> {
        let late_anyway = self
            .at_idle_pods
            .share_over(late_share, tuning().enough)
            .or(self.at_calm_pods.share_over(late_share.max(0.5), tuning().enough));
        let applies = self.measure == Measure::FirstToken && self.is_shown;
        late_anyway.filter(|_| applies).map(Obstacle::SlowFirstTokens)
    }

    fn note_what_is_shown(&mut self, pods: &[&PodRecord], seconds: f64) {
        let samples = || pods.iter().filter_map(|pod| pod.sample.as_ref());
        let is_shown = samples().any(|sample| match self.measure {
            // The queue's length is enough for an estimate.
            Measure::QueueWait => true,
            Measure::TimePerToken => sample.token_times.is_some(),
            Measure::FirstToken => sample.has_histogram(self.measure),
        });
        self.is_shown = is_shown || (self.is_shown && samples().next().is_none());
        if is_shown {
            self.missed_for = 0.0;
        } else if samples().any(|sample| sample.running > 0.0) {
            self.missed_for += seconds;
        }
    }

    fn estimate(&self, pod: &PodRecord, interval: &Interval, engine: &Engine) -> Count {
        let (judged, chance) = match self.measure {
            Measure::TimePerToken => {
                let chance =
                    pod.pace.recent().map(|pace| chance::of_slow_answer(pace, self.seconds));
                (interval.completed(), chance)
            }
            // Those that arrived are judged by the queue that they met.
            Measure::QueueWait | Measure::FirstToken => {
                let chance = engine.when_full().map(|(capacity, request_seconds)| {
                    chance::of_long_wait(&interval.before, capacity, request_seconds, self.seconds)
                });
                (interval.admitted(), chance)
            }
        };
        Count { judged, late: judged * chance.unwrap_or(0.0) }
    }
}
