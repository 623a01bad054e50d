//! How many requests are late, by any of an objective's limits.

mod at_gateway;
mod chance;
mod limit;

use gpuscale_core::parse::Verdict::{SlowUnstreamed, Unstreamed};
use gpuscale_core::parse::Verdicts;
use gpuscale_fleet::tuning;

use self::at_gateway::AtGateway;
pub use self::limit::Count;
use self::limit::Limit;
use crate::capacity::Engine;
use crate::decision::{Obstacle, Timeliness};
use crate::goal::{Measure, Objective};
use crate::traffic::{Held, PodRecord, QueueSample};

pub struct Lateness {
    objective: Objective,
    limits: Vec<Limit>,
    at_gateway: AtGateway,
}

impl Lateness {
    pub fn new(objective: Objective) -> Self {
        let limit = |measure| Some(Limit::new(measure, objective.limit(measure)?));
        let limits = Measure::ALL.into_iter().filter_map(limit).collect();
        Self { objective, limits, at_gateway: AtGateway::default() }
    }

    pub fn update(
        &mut self,
        pods: &[&PodRecord],
        engine: &Engine,
        held: &Held,
        seconds: f64,
    ) -> Timeliness {
        self.limits.iter_mut().for_each(|limit| limit.update(pods, engine, seconds));
        let timeliness = match &held.verdicts {
            Some(verdicts) => {
                let at_pods = Measure::ALL.map(|measure| self.share_at_pods(measure));
                let timeliness =
                    self.at_gateway.update(verdicts, at_pods, &self.objective, seconds);
                Timeliness {
                    unproven: self.unproven_at_gateway(verdicts, &timeliness),
                    ..timeliness
                }
            }
            None => self.by_engines(),
        };
        let obstacle = self.standstill(pods, engine, held).or(timeliness.obstacle);
        Timeliness { obstacle: obstacle.or(self.too_slow(engine)), ..timeliness }
    }

    /// The requests that lately began too late at the pods, as a part of all that may be late.
    pub fn late_starts(&self) -> f64 {
        let shares = [Measure::FirstToken, Measure::QueueWait].map(|it| self.share_at_pods(it));
        shares.into_iter().flatten().fold(0.0, f64::max) / self.objective.late_share
    }

    /// The share of the requests that pass a limit at the pods. `None` where the engine does not say.
    fn share_at_pods(&self, measure: Measure) -> Option<f64> {
        let limit = self.limits.iter().find(|it| it.measure == measure && it.is_shown);
        limit.map(|limit| limit.lately.share().min(1.0))
    }

    /// The wire shows no wait at a pod, and no tokens of an answer that comes whole.
    fn unproven_at_gateway(&self, seen: &Verdicts, timeliness: &Timeliness) -> f64 {
        let of_limit = |limit: &Limit| {
            let unseen = match limit.measure {
                Measure::QueueWait => timeliness.judged,
                Measure::FirstToken => seen[SlowUnstreamed],
                Measure::TimePerToken => seen[SlowUnstreamed] + seen[Unstreamed],
            };
            unseen * limit.unproven_lately.share()
        };
        self.limits.iter().map(of_limit).sum()
    }

    /// While a limit is not shown, no request is known to be in time.
    fn by_engines(&self) -> Timeliness {
        if self.limits.iter().all(|limit| limit.is_shown) {
            let judged = self.limits.first().map_or(0.0, |limit| limit.now.judged);
            let unproven = self.limits.iter().map(|limit| limit.unproven_now).sum();
            return Timeliness { judged, late: self.late(), unproven, ..Timeliness::default() };
        }
        let missed = self.limits.iter().find(|limit| limit.is_missed());
        Timeliness {
            obstacle: missed.map(|it| Obstacle::NotShown(it.measure)),
            ..Timeliness::default()
        }
    }

    /// No page says which requests passed two limits. A long wait and a late first token go
    /// together, so the commoner stands for both. In a burst, those with slow answers are mostly
    /// others, so the two add up until all are late.
    fn late(&self) -> f64 {
        let is_of_answer = |limit: &&Limit| limit.measure == Measure::TimePerToken;
        let of_starts = self.limits.iter().filter(|limit| !is_of_answer(limit));
        let start = of_starts
            .map(|limit| (limit.now.late, limit.lately.share()))
            .max_by(|(_, a), (_, b)| a.total_cmp(b));
        let (late, share) = start.unwrap_or_default();
        let of_answer = self
            .limits
            .iter()
            .find(is_of_answer)
            .map(|answer| answer.now.late * ((1.0 - share) / answer.lately.share()).min(1.0));
        late + of_answer.unwrap_or(0.0)
    }

    /// Where all engines hang, no request ends, and so none is counted as late.
    fn standstill(&self, pods: &[&PodRecord], engine: &Engine, held: &Held) -> Option<Obstacle> {
        let samples = || pods.iter().filter_map(|pod| Some((pod.still.0, pod.sample?)));
        let is_overdue = |sample: QueueSample| {
            let owes_tokens = self.objective.time_per_token.and(sample.token_times).is_some();
            sample.waiting + held.requests > 0.0 || (owes_tokens && sample.running >= 2.0)
        };
        let busy = samples().filter(|(_, sample)| sample.in_flight() > 0.0);
        let still_for = busy.map(|(still_for, _)| still_for).reduce(f64::min)?;
        let patience = (tuning().hung_requests * engine.request_seconds.unwrap_or(0.0))
            .max(self.objective.allowed_wait())
            .max(tuning().settling);
        (still_for > patience && samples().any(|(_, sample)| is_overdue(sample)))
            .then_some(Obstacle::Standstill)
    }

    fn too_slow(&self, engine: &Engine) -> Option<Obstacle> {
        let of_limits = self.limits.iter().find_map(|it| it.too_slow(self.objective.late_share));
        of_limits.or(engine.too_slow_alone().map(Obstacle::SlowAlone))
    }
}
