//! How many requests are late, by any of an objective's limits.

mod at_gateway;
mod chance;
mod watch;

use self::at_gateway::{AtGateway, AtPods};
use self::watch::Watch;
use super::engine::Engine;
use super::held::Held;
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
    at_gateway: AtGateway,
}

impl Lateness {
    pub fn new(objective: Objective) -> Self {
        let watch = |measure| Some(Watch::new(measure, objective.limit(measure)?));
        let watches = Measure::ALL.into_iter().filter_map(watch).collect();
        Self { objective, watches, at_gateway: AtGateway::default() }
    }

    pub fn look(
        &mut self,
        pods: &[&PodRecord],
        engine: &Engine,
        held: &Held,
        seconds: f64,
    ) -> Timeliness {
        self.watches.iter_mut().for_each(|watch| watch.look(pods, engine, seconds));
        let timeliness = match &held.verdicts {
            Some(verdicts) => {
                self.at_gateway.look(verdicts, &self.at_pods(), &self.objective, seconds)
            }
            None => self.by_engines(),
        };
        let obstacle = self.standstill(pods, engine, held).or(timeliness.obstacle);
        Timeliness { obstacle: obstacle.or(self.too_slow(engine)), ..timeliness }
    }

    fn at_pods(&self) -> AtPods {
        let share = |measure| {
            let watch = self.watches.iter().find(|it| it.measure == measure && it.is_shown);
            watch.map(|watch| watch.lately.share().min(1.0))
        };
        AtPods {
            queue_wait: share(Measure::QueueWait),
            first_token: share(Measure::FirstToken),
            time_per_token: share(Measure::TimePerToken),
        }
    }

    /// While a limit is not shown, no request is known to be in time.
    fn by_engines(&self) -> Timeliness {
        if self.watches.iter().all(|watch| watch.is_shown) {
            let judged = self.watches.first().map_or(0.0, |watch| watch.now.judged);
            return Timeliness { judged, late: self.late(), ..Timeliness::default() };
        }
        let missed = self.watches.iter().find(|watch| watch.is_missed());
        Timeliness {
            obstacle: missed.map(|it| Obstacle::NotShown(it.measure)),
            ..Timeliness::default()
        }
    }

    /// No page says which requests passed two limits. A long wait and a late first token go
    /// together, so the commoner stands for both. In a burst, those with slow answers are mostly
    /// others, so the two add up until all are late.
    fn late(&self) -> f64 {
        let is_of_answer = |watch: &&Watch| watch.measure == Measure::TimePerToken;
        let of_starts = self.watches.iter().filter(|watch| !is_of_answer(watch));
        let start = of_starts
            .map(|watch| (watch.now.late, watch.lately.share()))
            .max_by(|(_, a), (_, b)| a.total_cmp(b));
        let (late, share) = start.unwrap_or_default();
        let of_answer = self
            .watches
            .iter()
            .find(is_of_answer)
            .map(|answer| answer.now.late * ((1.0 - share) / answer.lately.share()).min(1.0));
        late + of_answer.unwrap_or(0.0)
    }

    /// Where all engines hang, no request ends, and so none is counted as late.
    fn standstill(&self, pods: &[&PodRecord], engine: &Engine, held: &Held) -> Option<Obstacle> {
        let samples = || pods.iter().filter_map(|pod| Some((pod.still_for, pod.sample?)));
        let is_overdue = |sample: QueueSample| {
            let owes_tokens = self.objective.time_per_token.and(sample.token_times).is_some();
            sample.waiting + held.requests > 0.0 || (owes_tokens && sample.running >= 2.0)
        };
        let busy = samples().filter(|(_, sample)| sample.in_flight() > 0.0);
        let still_for = busy.map(|(still_for, _)| still_for).reduce(f64::min)?;
        let patience = (REQUESTS_OF_A_STANDSTILL * engine.request_seconds().unwrap_or(0.0))
            .max(self.objective.allowed_wait())
            .max(SHORTEST_STANDSTILL);
        (still_for > patience && samples().any(|(_, sample)| is_overdue(sample)))
            .then_some(Obstacle::Standstill)
    }

    fn too_slow(&self, engine: &Engine) -> Option<Obstacle> {
        let of_watches = self.watches.iter().find_map(|it| it.too_slow(self.objective.late_share));
        of_watches.or(engine.too_slow_alone().map(Obstacle::SlowAlone))
    }
}
