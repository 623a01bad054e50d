//! How one engine gets through its requests: whether it has hung (value rule 9), and whether its
//! queue is a backlog or a rise (safety rule 2).

use crate::rates::{Average, Counter, Spell};
use crate::tuning::tuning;

/// One sample of an engine.
#[derive(Clone, Copy, Debug)]
pub struct Counts {
    pub time: f64,
    pub running: f64,
    pub waiting: f64,
    /// Counters.
    pub completed: f64,
    pub refused: f64,
    pub tokens: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    last: Option<Counts>,
    completed: Counter,
    /// It holds requests, ends none and gives no token.
    still: Spell,
    refused_at: Option<f64>,
    /// Requests a second. It begins at 0, so that the sum holds while load moves to a new pod.
    pub arrivals: f64,
    /// Sums that fade: the time with requests in flight, and the samples that showed a completion.
    busy: f64,
    advances: f64,
    /// The same of the running requests' time, and of the completions.
    work: f64,
    completions: f64,
    /// The same of the time in which requests waited, and of those that ended in it.
    full: f64,
    full_completions: f64,
}

impl Progress {
    pub fn add(&mut self, now: Counts) {
        let increase = self.completed.advance(now.completed).unwrap_or(0.0);
        let Some(before) = self.last.replace(now).filter(|before| before.time < now.time) else {
            return;
        };
        let tuning = tuning();
        let seconds = now.time - before.time;
        let in_flight = before.running + before.waiting;
        // A counter that jumps must not make the requests look short.
        let completed = increase.min(10.0 * (in_flight + 1.0) * seconds);
        let has_ended_some = now.completed != before.completed;
        self.still.note(in_flight > 0.0 && !has_ended_some && now.tokens == before.tokens, seconds);

        let refused = (now.refused - before.refused).max(0.0);
        self.refused_at = (refused > 0.0).then_some(now.time).or(self.refused_at);
        let arrived = completed + refused + now.running + now.waiting - in_flight;
        self.arrivals += (arrived / seconds - self.arrivals) * (seconds / tuning.brief).min(1.0);
        let kept = (1.0 - seconds / tuning.recent).max(0.5);
        let was_full = f64::from(before.waiting > 0.0 && now.waiting > 0.0);
        self.busy = self.busy * kept + f64::from(in_flight > 0.0) * seconds;
        self.advances = self.advances * kept + f64::from(has_ended_some);
        self.work = self.work * kept + before.running.min(now.running) * seconds;
        self.completions = self.completions * kept + completed;
        self.full = self.full * kept + was_full * seconds;
        self.full_completions = self.full_completions * kept + was_full * completed;
    }

    /// Its gauges then show less than is asked of it.
    pub fn has_refused_lately(&self) -> bool {
        self.last.zip(self.refused_at).is_some_and(|(last, at)| last.time - at < tuning().settling)
    }

    /// Whether it is worth comparing with its peers. A single request may take any time.
    pub fn is_suspect(&self) -> bool {
        let holds_several = self.last.is_some_and(|last| last.waiting > 0.0 || last.running >= 2.0);
        holds_several && self.still.0 >= tuning().hung_pauses
    }

    /// `patience` is its peers'.
    pub fn has_hung(&self, patience: f64) -> bool {
        self.is_suspect() && self.still.0 >= patience
    }

    /// How long an engine like this one can stand still. `None` unless it has a pace and keeps it.
    fn patience(&self) -> Option<f64> {
        let tuning = tuning();
        let pause = (self.busy / self.advances).max(1.0);
        let request = self.work / self.completions.max(1.0);
        let keeps_pace = self.advances >= tuning.enough / 2.0 && self.still.0 <= 3.0 * pause;
        keeps_pace.then(|| (tuning.hung_pauses * pause).max(tuning.hung_requests * request))
    }
}

/// `None` if more of them stand still than get on, which means that requests have become longer.
pub fn median_patience<'a>(peers: impl Iterator<Item = &'a Progress> + Clone) -> Option<f64> {
    let mut patience: Vec<f64> = peers.clone().filter_map(Progress::patience).collect();
    if peers.filter(|peer| peer.is_suspect()).count() > patience.len() {
        return None;
    }
    patience.sort_by(f64::total_cmp);
    patience.get(patience.len() / 2).copied()
}

/// The requests that one of these engines ends each second while it is full.
pub fn pace_when_full(engines: &[Progress]) -> Option<f64> {
    let completions: f64 = engines.iter().map(|it| it.full_completions).sum();
    let seconds: f64 = engines.iter().map(|it| it.full).sum();
    (completions >= tuning().enough).then(|| completions / seconds)
}

/// The pods that keep up with the arrivals, where each ends `pace` requests a second. What a total of
/// requests asks for beyond that is a backlog. It waits at its own pods, and new ones take none of it.
pub fn pods_to_keep_up(arrivals: f64, pace: f64) -> f64 {
    tuning().headroom * arrivals / pace
}

/// Of the pods that are new, or of the others. Each value comes with its pod's seconds of service.
///
/// A pod is new while a backlog from before it may still be there. It shows what another would get,
/// so while it has room, the rest is that backlog, or clients that stick to their pods.
pub fn mean_of(values: impl Iterator<Item = (f64, f64)>, new_pods: bool) -> Option<f64> {
    let mut mean = Average::default();
    for (_, value) in values.filter(|(age, _)| (*age < 2.0 * tuning().recent) == new_pods) {
        mean.add(value, 1.0, f64::INFINITY);
    }
    mean.get()
}
