//! The pods that a burst would have been in time with, whatever it had.

use gpuscale_fleet::rates::Spell;
use gpuscale_fleet::tuning;

use super::burst::{Burst, Sight, Size};
use crate::capacity::AtCapacity;
use crate::estimates::Estimates;
use crate::goal::Objective;
use crate::shortage::Shortage;

pub struct Ongoing {
    pub start: f64,
    sight: Sight,
    /// The pods that served when it began.
    serving: f64,
    /// The requests beyond the usual ones: those that it took for a burst, those with which it began,
    /// and all so far.
    onset: f64,
    first: f64,
    requests: f64,
    moments: Vec<Moment>,
    pub lasted: f64,
    /// Until the arrivals were first as usual again.
    arrived_for: Option<f64>,
    /// In the engine's unit.
    work: f64,
    completed: f64,
    late: f64,
    /// That were ever fully busy.
    most_pods: f64,
    overload: Spell,
}

struct Moment {
    seconds: f64,
    /// The arrivals beyond the usual ones.
    excess: f64,
}

/// The seconds within which arrivals add up: a lone request's time, or the allowed wait if that is
/// much longer. A batch takes longer, but its prompts must be read as they come.
pub fn window(request_seconds: Option<f64>, load: &AtCapacity, goal: &Objective) -> f64 {
    let alone = request_seconds.map_or(tuning().brief, |seconds| seconds / load.slowing);
    alone.hypot(goal.allowed_wait()).max(1.0)
}

impl Ongoing {
    pub fn new(estimates: &Estimates<'_>, first: f64, onset: f64, sight: Sight) -> Self {
        Self {
            start: estimates.workload.time - estimates.source_lag(),
            sight,
            serving: estimates.workload.pods.len() as f64,
            onset,
            first,
            requests: first,
            moments: Vec::new(),
            lasted: 0.0,
            arrived_for: None,
            work: 0.0,
            completed: 0.0,
            late: 0.0,
            most_pods: 0.0,
            overload: Spell::default(),
        }
    }

    /// `is_calm` says whether the arrivals are as usual.
    pub fn add(&mut self, estimates: &Estimates<'_>, excess: f64, is_calm: bool) {
        let Estimates { workload, flow, at_capacity: load, timeliness, seconds, .. } = *estimates;
        self.moments.push(Moment { seconds, excess });
        self.requests += excess;
        self.lasted += seconds;
        self.arrived_for = self.arrived_for.or(is_calm.then_some(self.lasted));
        self.work += load.running / load.seconds_per_work * seconds;
        self.completed += flow.rates.map_or(0.0, |rates| rates.completions) * seconds;
        if timeliness.obstacle.is_none() {
            self.late += timeliness.late - timeliness.failed;
        }
        self.most_pods = self.most_pods.max(load.running / load.capacity);
        // An engine that batches slows down, and does not queue.
        let is_overfull = flow.running > workload.pods.len() as f64 * load.capacity.ceil();
        self.overload.note(is_overfull || flow.waiting > flow.running / 10.0, seconds);
        if self.sight == Sight::Clear && is_disturbed(estimates) {
            self.sight = Sight::Disturbed;
        }
    }

    /// Then it is a rise after all. A job may run twice, and a queue that lasts overrules what was
    /// learned (safety rule 3).
    pub fn is_more_than(&self, known: &Size) -> bool {
        let tuning = tuning();
        let longest = (tuning.outlasting * known.seconds).min(tuning.longest_burst - tuning.recent);
        self.arrived_for.unwrap_or(self.lasted) > longest
            || self.requests > tuning.outlasting * tuning.spike * known.requests
            || self.overload.0 >= tuning.study
    }

    /// `pods` are those that are fully busy now.
    pub fn is_worked_off(&self, pods: f64, usual_pods: f64) -> bool {
        self.overload.0 == 0.0 && pods <= usual_pods + tuning().dead_band * self.most_pods
    }

    /// `None` if it has come to nothing, as a wrong reading does.
    pub fn measure(
        self,
        estimates: &Estimates<'_>,
        usual_pods: f64,
        goal: &Objective,
    ) -> Option<Burst> {
        let load = &estimates.at_capacity;
        // Its requests may be longer than others, or take no time at all.
        let own_length = self.work * load.seconds_per_work / self.completed;
        let length = if self.completed >= 1.0 { Some(own_length) } else { load.request_seconds };
        let window = window(length, load, goal);
        let by_arrivals = self.most_within(window) * length.unwrap_or(0.0) / window / load.capacity;
        // Routing at random, or a flood of prompts, takes more than the arrivals say. But requests
        // that are late for another cause must not add pods without end.
        let by_lateness = self.by_lateness(goal).map_or(0.0, |pods| pods - usual_pods);
        let burst = Burst {
            start: self.start,
            seconds: self.arrived_for.unwrap_or(self.lasted),
            requests: self.requests,
            pods: by_lateness.min(tuning().spike * by_arrivals).max(by_arrivals),
            late: self.late.min(self.requests).max(0.0),
            was_cold: self.serving == 0.0,
            sight: self.sight,
        };
        Some(burst).filter(|it| it.requests >= self.onset / 2.0 && it.is_plausible())
    }

    /// The highest count of arrivals, where each is forgotten over the window.
    fn most_within(&self, window: f64) -> f64 {
        let counts = self.moments.iter().scan(self.first, |count, Moment { seconds, excess }| {
            *count = *count * (1.0 - seconds / window).max(0.0) + excess;
            Some(*count)
        });
        counts.fold(self.first, f64::max)
    }

    /// More than the pods that it had, if those were too few.
    fn by_lateness(&self, goal: &Objective) -> Option<f64> {
        let late_share = (self.late / self.requests).min(1.0);
        let had_too_few = late_share > tuning().spike * goal.late_share;
        (had_too_few && self.sight == Sight::Clear).then_some(self.serving * (1.0 + late_share))
    }
}

/// A waking also lacks the pods that it once had.
pub fn has_lost_pods(Estimates { workload, shortage, .. }: &Estimates<'_>) -> bool {
    let are_new = workload.pods.iter().all(|pod| pod.serving_for < 2.0 * tuning().recent);
    *shortage == Some(Shortage::Loss) && !(workload.bounds.min == 0 && are_new)
}

fn is_disturbed(estimates: &Estimates<'_>) -> bool {
    has_lost_pods(estimates) || estimates.workload.ledger.lost() > 0
}
