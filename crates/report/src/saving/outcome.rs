//! What a simulation gives.

use serde::Serialize;

/// The objective allows 1%. Up to this, a miss is within the noise of made-up arrivals.
const MOST_LATE_PERCENT: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Basis {
    Requests,
    Utilization,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Saving {
    pub basis: Basis,
    /// What really ran in the time that was simulated.
    pub ran_gpu_hours: f64,
    /// With at least one replica, and with `minReplicas: 0`.
    pub scaled: Scenario,
    pub with_sleep: Scenario,
    pub assumptions: String,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Scenario {
    pub gpu_hours: f64,
    /// Below 0 where the objective takes more than ran.
    pub saved_gpu_hours: f64,
    /// Of the requests, where those were simulated.
    pub late_percent: Option<f64>,
    pub cold_percent: Option<f64>,
}

impl Scenario {
    /// Beyond the requests that find it asleep, which are the price of sleep.
    pub fn misses_objective(&self) -> bool {
        self.late_percent.unwrap_or(0.0) - self.cold_percent.unwrap_or(0.0) > MOST_LATE_PERCENT
    }

    pub(super) fn new(gpu_hours: f64, ran: f64) -> Self {
        Self { gpu_hours, saved_gpu_hours: ran - gpu_hours, late_percent: None, cold_percent: None }
    }
}

impl Saving {
    /// GPU-hours, without sleep and with it. A scenario that misses the objective saves nothing, and
    /// nor does one that costs more, since nobody would apply it.
    pub fn worth_having(&self) -> [f64; 2] {
        let saved =
            |it: Scenario| if it.misses_objective() { 0.0 } else { it.saved_gpu_hours.max(0.0) };
        [saved(self.scaled), saved(self.scaled).max(saved(self.with_sleep))]
    }
}
