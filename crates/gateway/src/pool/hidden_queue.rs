//! The requests that wait in a pod's own queue, for an engine that publishes none, such as Ollama.
//!
//! A stream's first byte shows that it has left the queue. So a request that has had none for far
//! longer than those which did not queue, and that no later one has passed, is taken to wait. An
//! answer that comes whole shows nothing of the kind.

use crate::outcome::{Fate, Outcome};
use crate::request::PodName;
use crate::time::{Moment, SECOND};

const SHORTEST_WAIT: Moment = SECOND;
/// In a row, before the traffic is taken for streams.
const FEWEST_STREAMS: u32 = 10;
/// The part of the slowest start that is kept at each further one.
const SLOWEST_KEPT: f64 = 0.99;

#[derive(Default)]
pub struct HiddenQueue {
    pods: foldhash::HashMap<PodName, Progress>,
    /// From sending until the first byte, of requests that cannot have waited for a slot.
    slowest_start: f64,
    streams: u32,
}

#[derive(Default)]
struct Progress {
    /// When the latest of the requests that have had a first byte was sent.
    answered_up_to: Moment,
    last_end: Moment,
}

impl HiddenQueue {
    pub fn add_pod(&mut self, pod: &PodName) {
        self.pods.entry(pod.clone()).or_default();
    }

    pub fn remove_pod(&mut self, pod: &str) {
        self.pods.remove(pod);
    }

    /// One that has waited for a slot has seen another end, and has not been passed.
    pub fn note_first_byte(&mut self, now: Moment, pod: &str, sent: Moment) {
        let Some(pod) = self.pods.get_mut(pod) else { return };
        if pod.last_end <= sent || pod.answered_up_to > sent {
            self.slowest_start = (self.slowest_start * SLOWEST_KEPT).max((now - sent) as f64);
        }
        pod.answered_up_to = pod.answered_up_to.max(sent);
    }

    pub fn note_outcome(&mut self, now: Moment, outcome: &Outcome) {
        let Some(pod) = outcome.pod.as_ref().and_then(|pod| self.pods.get_mut(pod)) else { return };
        pod.last_end = now;
        if outcome.answer.tokens.is_some() {
            self.streams = self.streams.saturating_add(1);
        } else if outcome.fate() == Fate::Served && outcome.duration - outcome.held > SHORTEST_WAIT
        {
            self.streams = 0;
        }
    }

    pub fn is_visible(&self) -> bool {
        self.streams >= FEWEST_STREAMS
    }

    /// Of a request that has had no first byte.
    pub fn holds(&self, now: Moment, pod: &str, sent: Moment) -> bool {
        now - sent > SHORTEST_WAIT.max((2.0 * self.slowest_start) as Moment)
            && self.pods.get(pod).is_some_and(|pod| pod.answered_up_to <= sent)
    }
}
