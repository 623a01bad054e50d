//! What a simulation gives.

use serde::Serialize;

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
    pub(super) fn new(gpu_hours: f64, ran: f64) -> Self {
        Self { gpu_hours, saved_gpu_hours: ran - gpu_hours, late_percent: None, cold_percent: None }
    }
}
