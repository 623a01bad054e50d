//! Behind a gateway each request is judged as its client saw it. The engines' figures fill in only
//! what the wire does not show.

use super::watch::Count;
use crate::decision::{Obstacle, Timeliness};
use crate::goal::{Measure, Objective};
use crate::input::Verdicts;

/// In seconds.
const MEMORY: f64 = 60.0;
const FEWEST: f64 = 3.0;

/// The shares of requests that pass each limit at the pods. `None` where the engine does not say.
pub struct AtPods {
    pub queue_wait: Option<f64>,
    pub first_token: Option<f64>,
    pub time_per_token: Option<f64>,
}

#[derive(Default)]
pub struct AtGateway {
    /// These fade: the requests that were late only because their answers came whole, and those whose
    /// time per token nothing has shown.
    slow_whole: Count,
    untimed: Count,
}

impl AtGateway {
    pub fn look(
        &mut self,
        seen: &Verdicts,
        pods: &AtPods,
        objective: &Objective,
        seconds: f64,
    ) -> Timeliness {
        let unstreamed = seen.unstreamed + seen.slow_unstreamed;
        let judged = seen.in_time + seen.late + seen.failed + unstreamed;
        // Where no engine times the first token, it is when the client had it.
        let of_first = pods.first_token.map(|share| (share * unstreamed).min(seen.slow_unstreamed));
        let late_firsts = of_first.unwrap_or(seen.slow_unstreamed);
        let slow_answers = (unstreamed - late_firsts) * pods.time_per_token.unwrap_or(0.0);
        let late = seen.late + seen.failed + late_firsts + slow_answers;
        let long_waits = (judged - late) * pods.queue_wait.unwrap_or(0.0);

        let is_untimed = objective.time_per_token.is_some() && pods.time_per_token.is_none();
        for (count, more) in [
            (&mut self.slow_whole, Count { judged, late: late_firsts - of_first.unwrap_or(0.0) }),
            (
                &mut self.untimed,
                Count {
                    judged: seen.in_time + unstreamed,
                    late: if is_untimed { unstreamed } else { 0.0 },
                },
            ),
        ] {
            count.fade(1.0 - seconds / MEMORY);
            count.add(more);
        }
        let obstacle = self.obstacle(objective);
        Timeliness { judged, late: late + long_waits, failed: seen.failed, obstacle }
    }

    fn obstacle(&self, objective: &Objective) -> Option<Obstacle> {
        // With another limit, there is still something to say of each request.
        let has_other_limit = objective.first_token.or(objective.queue_wait).is_some();
        let untimed = self
            .untimed
            .share_over(1.0 - objective.late_share, FEWEST)
            .filter(|_| !has_other_limit);
        let slow_whole = self.slow_whole.share_over(objective.late_share, FEWEST);
        untimed
            .map(|_| Obstacle::NotShown(Measure::TimePerToken))
            .or(slow_whole.map(Obstacle::Unstreamed))
    }
}
