//! What a workload is scaled for. Times are seconds.

use gpuscale_fleet::tuning;

pub const HOUR: f64 = 3600.0;
pub const DAY: f64 = 24.0 * HOUR;

/// Of the replicas, at one moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    /// With 0 it may sleep, and has one while it is awake.
    pub min: u32,
    pub max: u32,
    /// Whether `min` is a schedule's.
    pub is_scheduled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    Objective(Objective),
    /// A `target` for a metric's average over the pods.
    Average(f64),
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

impl Goal {
    pub(crate) fn objective(self) -> Option<Objective> {
        if let Self::Objective(objective) = self { Some(objective) } else { None }
    }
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

    /// The most that a request can spend in a queue. With no such limit, a queue must still not last.
    pub(crate) fn allowed_wait(&self) -> f64 {
        let limits = self.queue_wait.into_iter().chain(self.first_token);
        limits.reduce(f64::min).unwrap_or(tuning().lasting)
    }
}
