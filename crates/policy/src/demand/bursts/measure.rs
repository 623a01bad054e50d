//! The pods that a burst would have been in time with, whatever it had.

use gpuscale_fleet::rates::Spell;
use gpuscale_fleet::tuning;

use super::burst::Burst;
use crate::estimates::Estimates;
use crate::goal::Objective;

pub struct Ongoing {
    pub start: f64,
    is_whole: bool,
    /// The pods that served when it began.
    serving: f64,
    /// The requests beyond the usual ones with which it began, and those that it took for a burst.
    first: f64,
    onset: f64,
    moments: Vec<Moment>,
    lasted: f64,
    /// Until the last moment at which more than the usual arrived.
    arrived_for: f64,
    /// In the engine's unit.
    work: f64,
    completed: f64,
    late: f64,
    /// That were ever fully busy.
    most_pods: f64,
    queue: Spell,
}

struct Moment {
    seconds: f64,
    /// The arrivals beyond the usual ones.
    excess: f64,
}

/// The seconds within which arrivals add up: a request's time, or the allowed wait if that is much
/// longer.
pub fn window(request_seconds: Option<f64>, goal: &Objective) -> f64 {
    request_seconds.unwrap_or(tuning().brief).hypot(goal.allowed_wait()).max(1.0)
}

impl Ongoing {
    pub fn new(estimates: &Estimates<'_>, first: f64, onset: f64, is_whole: bool) -> Self {
        Self {
            start: estimates.workload.time,
            is_whole,
            serving: estimates.workload.pods.len() as f64,
            first,
            onset,
            moments: Vec::new(),
            lasted: 0.0,
            arrived_for: 0.0,
            work: 0.0,
            completed: 0.0,
            late: 0.0,
            most_pods: 0.0,
            queue: Spell::default(),
        }
    }

    pub fn add(&mut self, estimates: &Estimates<'_>, excess: f64, is_high: bool) {
        let Estimates { flow, at_capacity: load, timeliness, seconds, .. } = *estimates;
        self.moments.push(Moment { seconds, excess });
        self.lasted += seconds;
        if is_high {
            self.arrived_for = self.lasted;
        }
        self.work += load.running / load.seconds_per_work * seconds;
        self.completed += flow.rates.map_or(0.0, |rates| rates.completions) * seconds;
        if timeliness.obstacle.is_none() {
            self.late += timeliness.late - timeliness.failed;
        }
        self.most_pods = self.most_pods.max(load.running / load.capacity);
        self.queue.note(flow.waiting > flow.running / 10.0, seconds);
    }

    pub fn has_lasted(&self) -> f64 {
        self.lasted
    }

    /// Then it is a rise after all. A queue that lasts overrules what was learned (safety rule 3).
    pub fn is_more_than_a_burst_of(&self, seconds: f64) -> bool {
        self.arrived_for > tuning().outlasting * seconds || self.queue.0 >= tuning().study
    }

    /// `pods` are those that are fully busy now.
    pub fn is_worked_off(&self, pods: f64, usual_pods: f64) -> bool {
        self.queue.0 == 0.0 && pods <= usual_pods + tuning().dead_band * self.most_pods
    }

    /// `None` if it has come to nothing, as a wrong reading does.
    pub fn measure(
        self,
        estimates: &Estimates<'_>,
        usual_pods: f64,
        goal: &Objective,
    ) -> Option<Burst> {
        let load = &estimates.at_capacity;
        let requests = self.first + self.moments.iter().map(|it| it.excess).sum::<f64>();
        // Its requests may be longer than others, or take no time at all.
        let own_length = self.work * load.seconds_per_work / self.completed;
        let length = if self.completed >= 1.0 { Some(own_length) } else { load.request_seconds };
        let window = window(length, goal);
        let by_arrivals = self.most_within(window) * length.unwrap_or(0.0) / window / load.capacity;
        // Routing at random, or a flood of prompts, takes more than the arrivals say. But requests that
        // are late for another cause must not add pods without end.
        let late_share = (self.late / requests).min(1.0);
        let had_too_few = late_share > tuning().spike * goal.late_share;
        let by_lateness =
            if had_too_few { self.serving * (1.0 + late_share) - usual_pods } else { 0.0 };
        let by_lateness = by_lateness.min(tuning().spike * by_arrivals);
        let burst = Burst {
            start: self.start,
            seconds: self.arrived_for,
            requests,
            pods: by_lateness.max(by_arrivals),
            was_cold: self.serving == 0.0,
            is_whole: self.is_whole,
        };
        Some(burst).filter(|it| requests >= self.onset / 2.0 && it.is_plausible())
    }

    /// The highest count of arrivals, where each is forgotten over the window.
    fn most_within(&self, window: f64) -> f64 {
        let counts = self.moments.iter().scan(self.first, |count, Moment { seconds, excess }| {
            *count = *count * (1.0 - seconds / window).max(0.0) + excess;
            Some(*count)
        });
        counts.fold(self.first, f64::max)
    }
}
