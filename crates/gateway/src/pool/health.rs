//! A pod's health, from how its requests end (safety rule 7).
//!
//! Each pod has a *loss*: the share of its latest requests that it failed, refused or kept waiting in
//! vain. A pod with some loss gets no more than its turn. One that loses far more than the best pod
//! rests, and gets a single request after each rest.
//!
//! The rule is relative, so the best pod never rests. Nor does any for requests that would fail
//! anywhere, or once the others are losing requests for want of its help.

use std::collections::BTreeMap;

use super::choice::Standing;
use crate::outcome::{Fate, Outcome};
use crate::request::PodName;
use crate::time::{Moment, SECOND};

/// The part that one outcome has in the loss. Two failures in a row make it 0.36.
const WEIGHT: f64 = 0.2;
/// One failure takes 14 successes to fall under this.
const DOUBTED_OVER: f64 = 0.01;
/// A pod rests once its loss is this far over twice the best one's.
const RESTS_OVER: f64 = 0.3;
/// Each rest is twice as long as the last.
const FIRST_REST: Moment = SECOND;
const LONGEST_REST: Moment = 32 * SECOND;
/// A pod that lacks a model or has another key answers 404 or 401, and is always the emptiest too.
const DOUBTED_AFTER_CLIENT_ERRORS: u32 = 2;
/// A pod that has requests and begins no answer is losing one each time that it has been silent for
/// this long, and for twice the longest that any pod has lately taken.
const SHORTEST_SILENCE: Moment = 2 * SECOND;
/// The part of that longest time that is kept at each further answer.
const SLOWEST_KEPT: f64 = 0.99;

#[derive(Default)]
pub struct Health {
    pods: foldhash::HashMap<PodName, PodHealth>,
    /// As a pod's loss, of the requests whose clients give up while they are held.
    held_loss: f64,
    /// From a request's sending until its first byte. `None` until one has had it.
    slowest_answer: Option<f64>,
    /// Whether a standing may have changed.
    has_news: bool,
}

#[derive(Default)]
struct PodHealth {
    loss: f64,
    /// As of the last judgement.
    is_outlier: bool,
    rests_until: Moment,
    /// The length of its last rest, until it is trusted again.
    rest: Option<Moment>,
    /// In a row.
    client_errors: u32,
    /// Its requests that have had no first byte, and since when none has had one.
    unanswered: u32,
    silent_since: Moment,
}

impl PodHealth {
    fn is_doubted(&self) -> bool {
        self.loss > DOUBTED_OVER || self.client_errors >= DOUBTED_AFTER_CLIENT_ERRORS
    }

    fn lose(&mut self) {
        self.loss += WEIGHT * (1.0 - self.loss);
    }

    /// A trial counts for more, since there are so few.
    fn serve(&mut self) {
        self.loss *= if self.is_outlier { 0.5 } else { 1.0 - WEIGHT };
        self.client_errors = 0;
        if self.is_outlier {
            self.rests_until = 0;
        }
        if !self.is_doubted() {
            *self = Self {
                unanswered: self.unanswered,
                silent_since: self.silent_since,
                ..Self::default()
            };
        }
    }

    fn begin_rest(&mut self, now: Moment) {
        let rest = self.rest.map_or(FIRST_REST, |last| (2 * last).min(LONGEST_REST));
        self.rest = Some(rest);
        self.rests_until = now + rest;
    }
}

impl Health {
    pub fn add_pod(&mut self, pod: &PodName) {
        self.pods.entry(pod.clone()).or_default();
    }

    pub fn remove_pod(&mut self, pod: &str) {
        self.pods.remove(pod);
    }

    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// Of the pods that could be used. Those that rest are left out.
    pub fn standings(&mut self, now: Moment, usable: Vec<PodName>) -> BTreeMap<PodName, Standing> {
        let losses = usable.iter().filter_map(|pod| self.pods.get(pod)).map(|pod| pod.loss);
        let best = losses.fold(1.0, f64::min).max(self.held_loss);
        let standing = |name: PodName| {
            let pod = self.pods.get_mut(&name)?;
            let is_outlier = pod.loss > RESTS_OVER + 2.0 * best;
            if is_outlier && !pod.is_outlier && now >= pod.rests_until {
                pod.begin_rest(now);
            }
            pod.is_outlier = is_outlier;
            let standing = if pod.is_doubted() { Standing::Doubted } else { Standing::Trusted };
            (!is_outlier || now >= pod.rests_until).then_some((name, standing))
        };
        usable.into_iter().filter_map(standing).collect()
    }

    /// An outlier's request is its trial. It rests again unless that goes well.
    pub fn note_grant(&mut self, now: Moment, pod: &str) {
        if let Some(pod) = self.pods.get_mut(pod).filter(|pod| pod.is_outlier) {
            pod.begin_rest(now);
            self.has_news = true;
        }
    }

    pub fn note_sent(&mut self, now: Moment, pod: &str) {
        let Some(pod) = self.pods.get_mut(pod) else { return };
        if pod.unanswered == 0 {
            pod.silent_since = now;
        }
        pod.unanswered += 1;
    }

    pub fn note_unsent(&mut self, pod: &str) {
        if let Some(pod) = self.pods.get_mut(pod) {
            pod.unanswered = pod.unanswered.saturating_sub(1);
        }
    }

    pub fn note_refusal(&mut self, pod: &str) {
        self.note_unsent(pod);
        self.pods.get_mut(pod).into_iter().for_each(PodHealth::lose);
        self.has_news = true;
    }

    pub fn note_first_byte(&mut self, now: Moment, pod: &str, took: Moment) {
        let Some(pod) = self.pods.get_mut(pod) else { return };
        pod.unanswered = pod.unanswered.saturating_sub(1);
        pod.silent_since = now;
        let earlier = self.slowest_answer.unwrap_or(0.0) * SLOWEST_KEPT;
        self.slowest_answer = Some(earlier.max(took as f64));
    }

    pub fn note_outcome(&mut self, outcome: &Outcome) {
        let fate = outcome.fate();
        let Some(name) = &outcome.pod else {
            let is_loss = fate == Fate::GivenUp && outcome.held > SHORTEST_SILENCE;
            self.held_loss += if is_loss { WEIGHT * (1.0 - self.held_loss) } else { 0.0 };
            return;
        };
        if outcome.first_byte.is_none() {
            self.note_unsent(name);
        }
        let Some(pod) = self.pods.get_mut(name) else { return };
        self.has_news |= pod.is_doubted() || fate != Fate::Served;
        match fate {
            Fate::Served => {
                pod.serve();
                self.held_loss *= 1.0 - WEIGHT;
            }
            Fate::ClientError => pod.client_errors = pod.client_errors.saturating_add(1),
            Fate::Failed | Fate::GivenUp => pod.lose(),
        }
    }

    pub fn look_for_hangs(&mut self, now: Moment) {
        let Some(slowest) = self.slowest_answer else { return };
        let patience = SHORTEST_SILENCE.max((2.0 * slowest) as Moment);
        for pod in self.pods.values_mut() {
            if pod.unanswered > 0 && now - pod.silent_since > patience {
                pod.silent_since = now;
                pod.lose();
            }
        }
    }
}
