//! Behind a gateway each request is judged as its client saw it. The engines' figures fill in only
//! what the wire does not show.

use gpuscale_core::parse::Verdict::{Failed, InTime, Late, SlowUnstreamed, Unstreamed};
use gpuscale_core::parse::Verdicts;
use gpuscale_fleet::tuning;

use super::limit::Count;
use crate::decision::{Obstacle, Timeliness};
use crate::goal::{Measure, Objective};

#[derive(Default)]
pub struct AtGateway {
    /// These fade: the requests that were late only because their answers came whole, and those whose
    /// time per token nothing has shown.
    slow_whole: Count,
    untimed: Count,
}

impl AtGateway {
    /// With the shares of requests that pass each limit at the pods, where the engine says.
    pub fn update(
        &mut self,
        seen: &Verdicts,
        [queue_wait, time_per_token, first_token]: [Option<f64>; 3],
        objective: &Objective,
        seconds: f64,
    ) -> Timeliness {
        let unstreamed = seen[Unstreamed] + seen[SlowUnstreamed];
        let judged = seen[InTime] + seen[Late] + seen[Failed] + unstreamed;
        // Where no engine times the first token, it is when the client had it.
        let of_first = first_token.map(|share| (share * unstreamed).min(seen[SlowUnstreamed]));
        let late_firsts = of_first.unwrap_or(seen[SlowUnstreamed]);
        let slow_answers = (unstreamed - late_firsts) * time_per_token.unwrap_or(0.0);
        let late = seen[Late] + seen[Failed] + late_firsts + slow_answers;
        let long_waits = (judged - late) * queue_wait.unwrap_or(0.0);

        let is_untimed = objective.time_per_token.is_some() && time_per_token.is_none();
        for (count, more) in [
            (&mut self.slow_whole, Count { judged, late: late_firsts - of_first.unwrap_or(0.0) }),
            (
                &mut self.untimed,
                Count {
                    judged: seen[InTime] + unstreamed,
                    late: if is_untimed { unstreamed } else { 0.0 },
                },
            ),
        ] {
            count.fade(1.0 - seconds / tuning().study);
            count.add(more);
        }
        let obstacle = self.obstacle(objective);
        Timeliness {
            judged,
            late: late + long_waits,
            failed: seen[Failed],
            unproven: 0.0,
            obstacle,
        }
    }

    fn obstacle(&self, objective: &Objective) -> Option<Obstacle> {
        // With another limit, there is still something to say of each request.
        let has_other_limit = objective.first_token.or(objective.queue_wait).is_some();
        let untimed = self
            .untimed
            .share_over(1.0 - objective.late_share, tuning().few)
            .filter(|_| !has_other_limit);
        let slow_whole = self.slow_whole.share_over(objective.late_share, tuning().few);
        untimed
            .map(|_| Obstacle::NotShown(Measure::TimePerToken))
            .or(slow_whole.map(Obstacle::Unstreamed))
    }
}
