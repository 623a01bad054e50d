//! What a workload is scaled for. Times are seconds.

/// With a limit only on the time per token, a queue must still not last.
const UNSTATED_WAIT: f64 = 10.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    Objective(Objective),
    /// A metric's average over the pods.
    Target(f64),
    /// The same, where the metric is the requests in flight.
    InFlight(f64),
}

/// At most `late_share` of the requests, such as 0.01, pass any of the limits.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Objective {
    pub queue_wait: Option<f64>,
    pub first_token: Option<f64>,
    pub time_per_token: Option<f64>,
    pub late_share: f64,
}

/// One of a request's times that an objective can limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    QueueWait,
    TimePerToken,
    FirstToken,
}

impl Measure {
    /// Those that count every request come first.
    pub const ALL: [Self; 3] = [Self::QueueWait, Self::TimePerToken, Self::FirstToken];
}

impl Objective {
    pub fn limit(&self, measure: Measure) -> Option<f64> {
        match measure {
            Measure::QueueWait => self.queue_wait,
            Measure::TimePerToken => self.time_per_token,
            Measure::FirstToken => self.first_token,
        }
    }

    /// The most that a request can spend in a queue.
    pub(crate) fn allowed_wait(&self) -> f64 {
        let limits = self.queue_wait.into_iter().chain(self.first_token);
        limits.reduce(f64::min).unwrap_or(UNSTATED_WAIT)
    }
}
