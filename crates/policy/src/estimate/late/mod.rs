//! How many requests are late, by any of an objective's limits.

mod chance;
mod watch;

use self::watch::Watch;
use super::engine::Engine;
use super::interval::QueueSample;
use super::pod_record::PodRecord;
use crate::decision::{Obstacle, Timeliness};
use crate::goal::{Measure, Objective};

/// Engines have hung once they have stood still for this many seconds, and for as long as this many
/// requests take.
const SHORTEST_STANDSTILL: f64 = 30.0;
const REQUESTS_OF_A_STANDSTILL: f64 = 4.0;

pub struct Lateness {
    objective: Objective,
    watches: Vec<Watch>,
}

impl Lateness {
    pub fn new(objective: Objective) -> Self {
        let watch = |measure| Some(Watch::new(measure, objective.limit(measure)?));
        let watches = Measure::ALL.into_iter().filter_map(watch).collect();
        Self { objective, watches }
    }

    pub fn look(&mut self, pods: &[&PodRecord], engine: &Engine, seconds: f64) -> Timeliness {
        self.watches.iter_mut().for_each(|watch| watch.look(pods, engine, seconds));
        let judged = self.watches.iter().find(|watch| watch.is_shown()).map(|it| it.now.judged);
        Timeliness {
            judged: judged.unwrap_or(0.0),
            late: self.late(),
            obstacle: self.standstill(pods, engine).or(self.obstacle(engine)),
        }
    }

    /// No page says which requests passed two limits. A long wait and a late first token go
    /// together, so the commoner stands for both. In a burst, those with slow answers are mostly
    /// others, so the two add up until all are late.
    fn late(&self) -> f64 {
        let is_of_answer = |watch: &&Watch| watch.measure == Measure::TimePerToken;
        let start = (self.watches.iter().filter(|watch| !is_of_answer(watch)))
            .max_by(|a, b| a.lately.share().total_cmp(&b.lately.share()));
        match (start, self.watches.iter().find(is_of_answer)) {
            (Some(start), Some(answer)) => {
                let others = ((1.0 - start.lately.share()) / answer.lately.share()).min(1.0);
                start.now.late + answer.now.late * others
            }
            (start, answer) => start.or(answer).map_or(0.0, |only| only.now.late),
        }
    }

    /// Where all engines hang, no request ends, and so none is counted as late.
    fn standstill(&self, pods: &[&PodRecord], engine: &Engine) -> Option<Obstacle> {
        let samples = || pods.iter().filter_map(|pod| Some((pod.still_for, pod.sample?)));
        let is_overdue = |sample: QueueSample| {
            let owes_tokens = self.objective.time_per_token.and(sample.token_times).is_some();
            sample.waiting > 0.0 || (owes_tokens && sample.running >= 2.0)
        };
        let busy = samples().filter(|(_, sample)| sample.in_flight() > 0.0);
        let still_for = busy.map(|(still_for, _)| still_for).reduce(f64::min)?;
        let patience = (REQUESTS_OF_A_STANDSTILL * engine.request_seconds().unwrap_or(0.0))
            .max(self.objective.allowed_wait())
            .max(SHORTEST_STANDSTILL);
        (still_for > patience && samples().any(|(_, sample)| is_overdue(sample)))
            .then_some(Obstacle::Standstill)
    }

    fn obstacle(&self, engine: &Engine) -> Option<Obstacle> {
        let of_watches = self.watches.iter().find_map(|it| it.obstacle(self.objective.late_share));
        of_watches.or(engine.too_slow_alone().map(Obstacle::SlowAlone))
    }
}
