//! What a simulation gives.

use serde::Serialize;

/// The objective allows 1%. Up to this, a miss is within the noise of made-up arrivals.
const MOST_LATE_PERCENT: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Basis {
    Requests,
    Utilization,
    /// Only sleep, for an LLM whose requests are not known.
    Idleness,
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
    pub saved_cost: Option<f64>,
    /// Of the requests, where those were simulated.
    pub late_percent: Option<f64>,
    pub cold_percent: Option<f64>,
}

impl Scenario {
    /// Beyond the requests that find it asleep, which are the price of sleep.
    pub fn misses_objective(&self) -> bool {
        self.late_percent.unwrap_or(0.0) - self.cold_percent.unwrap_or(0.0) > MOST_LATE_PERCENT
    }

    /// Whether a total has it. What misses the objective is no saving.
    pub fn counts(&self) -> bool {
        !self.misses_objective() || self.saved_gpu_hours < 0.0
    }

    pub(super) fn new(gpu_hours: f64, ran: f64) -> Self {
        Self {
            gpu_hours,
            saved_gpu_hours: ran - gpu_hours,
            saved_cost: None,
            late_percent: None,
            cold_percent: None,
        }
    }
}

impl Saving {
    /// `price` is the mean of the GPUs that it has held.
    pub fn at_price(mut self, price: Option<f64>) -> Self {
        for scenario in [&mut self.scaled, &mut self.with_sleep] {
            scenario.saved_cost = price.map(|price| price * scenario.saved_gpu_hours);
        }
        self
    }
}
