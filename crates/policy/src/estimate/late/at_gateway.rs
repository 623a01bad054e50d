//! Behind a gateway each request is judged as its client saw it. The engines' figures fill in only
//! what the wire does not show.

use super::watch::Count;
use crate::decision::{Obstacle, Timeliness};
use crate::input::Verdicts;

/// In seconds.
const MEMORY: f64 = 60.0;
const FEWEST_SLOW: f64 = 3.0;

/// The shares of requests that pass each limit at the pods. `None` where the engine does not say.
pub struct AtPods {
    pub queue_wait: Option<f64>,
    pub first_token: Option<f64>,
    pub time_per_token: Option<f64>,
}

#[derive(Default)]
pub struct AtGateway {
    /// Late only because their answers came whole. It fades.
    unstreamed: Count,
}

impl AtGateway {
    pub fn look(
        &mut self,
        seen: &Verdicts,
        pods: &AtPods,
        late_share: f64,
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

        self.unstreamed.fade(1.0 - seconds / MEMORY);
        self.unstreamed.add(Count { judged, late: late_firsts - of_first.unwrap_or(0.0) });
        let share = self.unstreamed.share();
        let is_obstacle = self.unstreamed.late >= FEWEST_SLOW && share > late_share;
        Timeliness {
            judged,
            late: late + long_waits,
            failed: seen.failed,
            obstacle: is_obstacle.then_some(Obstacle::Unstreamed(share)),
        }
    }
}
