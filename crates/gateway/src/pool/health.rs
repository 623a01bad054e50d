//! A pod's health, from how its requests end (safety rule 7). A pod that ends requests without
//! serving them is always the emptiest, and would draw the traffic.
//!
//! So after such an end it is *doubted*, and waits for its turn. It *rests*, and gets a single request
//! after each rest, if it does far worse than the others in one of two ways:
//!
//! - by its *loss*, the share of its latest requests that it failed, refused or kept waiting in vain;
//! - by serving none of many in a row, whoever's fault that seems. A pod that lacks a model answers 404.
//!
//! Both are relative, so no pod rests for requests that would fail anywhere, and they never all rest.

use std::collections::BTreeMap;

use super::choice::Standing;
use crate::outcome::{Fate, Outcome};
use crate::request::PodName;
use crate::time::{Moment, SECOND};

/// The part that one outcome has in the loss. Two failures in a row make it 0.36.
const WEIGHT: f64 = 0.2;
/// The same for the loss that others are compared with. With `WEIGHT`, the luckiest of eight pods
/// would mostly seem to lose nothing.
const SLOW_WEIGHT: f64 = 0.04;
/// A pod rests once it serves under this part of what the best one would, on two requests in a row.
const RESTS_UNDER: f64 = 0.7;
/// The requests in a row that it may end unserved. Those that every pod has had are excused.
const MOST_UNSERVED: u32 = 8;
const UNSERVED_BY_ALL: u32 = 2;
/// The successes that end the doubt after a loss, and after a client's error.
const LONG_DOUBT: u32 = 14;
const SHORT_DOUBT: u32 = 3;
/// Each rest is twice as long as the last.
const FIRST_REST: Moment = SECOND;
const LONGEST_REST: Moment = 32 * SECOND;
/// A pod that has requests and begins no answer is losing one each time that it has been silent for
/// this long, and for twice the longest that any pod has lately taken.
const SHORTEST_SILENCE: Moment = 2 * SECOND;
/// The part of that longest time that is kept at each further answer.
const SLOWEST_KEPT: f64 = 0.99;

#[derive(Default)]
pub struct Health {
    pods: foldhash::HashMap<PodName, PodHealth>,
    /// From a request's sending until its first byte. `None` until one has had it.
    answer_times: Option<AnswerTimes>,
    /// Whether a standing may have changed.
    has_news: bool,
}

#[derive(Clone, Copy)]
struct AnswerTimes {
    usual: f64,
    slowest: f64,
}

#[derive(Default)]
struct PodHealth {
    loss: f64,
    slow_loss: f64,
    unserved_in_a_row: u32,
    /// In successes.
    doubted_for: u32,
    /// As of the last judgement: whether it gets only a request after each rest.
    is_on_trial: bool,
    rests_until: Moment,
    /// The length of its last rest, until it is trusted again.
    rest: Option<Moment>,
    /// Its last first byte, or its last loss for silence.
    silent_since: Moment,
}

impl PodHealth {
    fn lose(&mut self) {
        self.loss += WEIGHT * (1.0 - self.loss);
        self.slow_loss += SLOW_WEIGHT * (1.0 - self.slow_loss);
        self.doubted_for = LONG_DOUBT;
    }

    fn leave_unserved(&mut self) {
        self.unserved_in_a_row = self.unserved_in_a_row.saturating_add(1);
        self.doubted_for = self.doubted_for.max(SHORT_DOUBT);
    }

    /// A trial counts for more, since there are so few.
    fn serve(&mut self) {
        self.loss *= if self.is_on_trial { 0.5 } else { 1.0 - WEIGHT };
        self.slow_loss *= 1.0 - SLOW_WEIGHT;
        self.unserved_in_a_row = 0;
        self.doubted_for = self.doubted_for.saturating_sub(1);
        self.rests_until = 0;
        self.rest.take_if(|_| self.doubted_for == 0);
    }

    fn begin_rest(&mut self, now: Moment) {
        let rest = self.rest.map_or(FIRST_REST, |last| (2 * last).min(LONGEST_REST));
        self.rest = Some(rest);
        self.rests_until = now + rest;
    }

    /// `None` while it rests.
    fn judge(&mut self, now: Moment, best_loss: f64) -> Option<Standing> {
        let loses_more = 1.0 - self.loss < RESTS_UNDER * (1.0 - best_loss).powi(2);
        let is_on_trial = loses_more || self.unserved_in_a_row >= MOST_UNSERVED;
        if is_on_trial && !self.is_on_trial && now >= self.rests_until {
            self.begin_rest(now);
        }
        self.is_on_trial = is_on_trial;
        let standing = if self.doubted_for > 0 { Standing::Doubted } else { Standing::Trusted };
        (!is_on_trial || now >= self.rests_until).then_some(standing)
    }
}

impl Health {
    pub fn add_pod(&mut self, pod: &PodName) {
        self.pods.entry(pod.clone()).or_default();
    }

    pub fn remove_pod(&mut self, pod: &str) {
        self.pods.remove(pod);
    }

    /// Whether it rests for requests that it has ended unserved, and not only for being silent or full.
    pub fn is_failing(&self, pod: &str) -> bool {
        self.pods.get(pod).is_some_and(|pod| pod.is_on_trial && pod.unserved_in_a_row > 0)
    }

    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// Of the pods that could be used. Those that rest are left out.
    pub fn standings(&mut self, now: Moment, usable: &[PodName]) -> BTreeMap<PodName, Standing> {
        if self.of(usable).all(|pod| pod.unserved_in_a_row >= UNSERVED_BY_ALL) {
            let excuse = |count: u32| count.saturating_sub(UNSERVED_BY_ALL);
            self.pods
                .values_mut()
                .for_each(|pod| pod.unserved_in_a_row = excuse(pod.unserved_in_a_row));
        }
        let serving = || self.of(usable).filter(|pod| pod.unserved_in_a_row < MOST_UNSERVED);
        let lowest = |loss: fn(&PodHealth) -> f64| serving().map(loss).fold(1.0, f64::min);
        let best_loss = lowest(|pod| pod.loss).max(lowest(|pod| pod.slow_loss));
        let judge =
            |name: &PodName| Some((name.clone(), self.pods.get_mut(name)?.judge(now, best_loss)?));
        let standings = usable.iter().filter_map(judge).collect();
        if self.of(usable).all(|pod| pod.is_on_trial) {
            return usable.iter().map(|name| (name.clone(), Standing::Doubted)).collect();
        }
        standings
    }

    fn of(&self, names: &[PodName]) -> impl Iterator<Item = &PodHealth> {
        names.iter().filter_map(|name| self.pods.get(name))
    }
}

/// What becomes of the requests.
impl Health {
    /// A pod on trial rests again, unless this request goes well.
    pub fn note_grant(&mut self, now: Moment, pod: &str) {
        if let Some(pod) = self.pods.get_mut(pod).filter(|pod| pod.is_on_trial) {
            pod.begin_rest(now);
            self.has_news = true;
        }
    }

    pub fn note_refusal(&mut self, pod: &str) {
        self.pods.get_mut(pod).into_iter().for_each(PodHealth::lose);
        self.has_news = true;
    }

    pub fn note_first_byte(&mut self, now: Moment, pod: &str, took: Moment) {
        let Some(pod) = self.pods.get_mut(pod) else { return };
        pod.silent_since = now;
        let took = took as f64;
        let times = self.answer_times.get_or_insert(AnswerTimes { usual: took, slowest: took });
        times.usual += SLOW_WEIGHT * (took - times.usual);
        times.slowest = (times.slowest * SLOWEST_KEPT).max(took);
    }

    /// Says whether it is a loss of its pod's.
    pub fn note_outcome(&mut self, outcome: &Outcome) -> bool {
        let fate = outcome.fate();
        let Some(name) = &outcome.pod else { return false };
        let waited = (outcome.duration - outcome.held) as f64;
        let is_hasty = self.answer_times.is_some_and(|times| waited < times.usual);
        let Some(pod) = self.pods.get_mut(name) else { return false };
        self.has_news |= pod.doubted_for > 0 || fate != Fate::Served;
        match fate {
            Fate::Served => pod.serve(),
            // No pod would have answered it by then.
            Fate::GivenUp if is_hasty || outcome.request.is_body_awaited => {}
            Fate::ClientError => pod.leave_unserved(),
            Fate::Failed | Fate::GivenUp => {
                pod.leave_unserved();
                pod.lose();
                return true;
            }
        }
        false
    }

    /// `unanswered` are the requests that wait for a first byte: each one's pod, and since when that could
    /// have given one.
    pub fn look_for_hangs<'a>(
        &mut self,
        now: Moment,
        unanswered: impl Iterator<Item = (&'a PodName, Moment)>,
    ) {
        let Some(times) = self.answer_times else { return };
        let patience = SHORTEST_SILENCE.max((2.0 * times.slowest) as Moment);
        for (pod, _) in unanswered.filter(|(_, sent)| now - sent > patience) {
            if let Some(pod) =
                self.pods.get_mut(pod).filter(|pod| now - pod.silent_since > patience)
            {
                pod.silent_since = now;
                pod.lose();
            }
        }
    }
}
