//! Tells an engine that has hung from one whose requests are merely long, by setting it against its
//! peers (value rule 9).

use super::throughput::{Counts, Throughput};

/// The seconds that the averages remember.
const MEMORY: f64 = 120.0;
/// The samples with a completion in them that it takes for a pace to be known.
const FEWEST_ADVANCES: f64 = 5.0;
/// An engine has hung if it has ended nothing for this many of its peers' pauses between two
/// completions, and for as long as this many of their requests take.
const PAUSES: f64 = 12.0;
const REQUESTS: f64 = 4.0;

/// How one engine gets through its requests. Times are seconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    last: Option<Counts>,
    /// For how long it has held requests and ended none.
    still_for: f64,
    /// Sums that fade: the time with requests in flight, and the samples that showed a completion.
    busy: f64,
    advances: f64,
    /// The same of the running requests' time, and of the completions.
    work: f64,
    completions: f64,
    pub throughput: Throughput,
}

impl Progress {
    pub fn add(&mut self, now: Counts) {
        let Some(before) = self.last.filter(|before| before.time < now.time) else {
            self.last = Some(now);
            return;
        };
        self.last = Some(now);
        self.throughput.add(&before, &now);
        let seconds = now.seconds_since(&before);
        let in_flight = before.in_flight();
        let has_advanced = now.completed != before.completed;
        self.still_for =
            if has_advanced || in_flight == 0.0 { 0.0 } else { self.still_for + seconds };

        let kept = (1.0 - seconds / MEMORY).max(0.5);
        self.busy = self.busy * kept + if in_flight > 0.0 { seconds } else { 0.0 };
        self.advances = self.advances * kept + f64::from(has_advanced);
        self.work = self.work * kept + before.running.min(now.running) * seconds;
        self.completions = self.completions * kept + now.completed_since(&before);
    }

    /// How long an engine like this one can stand still. `None` unless it has a pace and keeps it.
    fn patience(&self) -> Option<f64> {
        let pause = (self.busy / self.advances).max(1.0);
        let request = self.work / self.completions.max(1.0);
        let keeps_pace = self.advances >= FEWEST_ADVANCES && self.still_for <= 3.0 * pause;
        keeps_pace.then(|| (PAUSES * pause).max(REQUESTS * request))
    }

    /// A single request may take any time.
    fn holds_several_requests(&self) -> bool {
        self.last.is_some_and(|last| last.waiting > 0.0 || last.running >= 2.0)
    }

    /// Whether it is worth comparing with its peers.
    pub fn is_suspect(&self) -> bool {
        self.still_for >= PAUSES && self.holds_several_requests()
    }

    pub fn has_been_still_for(&self, seconds: f64) -> bool {
        self.still_for >= seconds
    }

    /// `None` if more of them stand still than get on, which means that requests have become
    /// longer.
    pub fn median_patience<'a>(peers: impl Iterator<Item = &'a Self> + Clone) -> Option<f64> {
        let mut patience: Vec<f64> = peers.clone().filter_map(Self::patience).collect();
        if peers.filter(|peer| peer.is_suspect()).count() > patience.len() {
            return None;
        }
        patience.sort_by(f64::total_cmp);
        patience.get(patience.len() / 2).copied()
    }
}
