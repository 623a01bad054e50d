//! What a report is asked for.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Request {
    /// How far back from now.
    pub since: Duration,
    /// `None` is all of them.
    pub namespace: Option<String>,
    /// One workload, as `NAME` or `KIND/NAME`.
    pub name: Option<String>,
    /// Of one GPU for an hour.
    pub price: Option<f64>,
    pub assumptions: Assumptions,
}

/// What the simulations need and the history does not have.
#[derive(Clone, Copy, Debug)]
pub struct Assumptions {
    pub cold_start: Duration,
    pub idle_timeout: Duration,
    pub queue_wait: Duration,
    /// In place of what the history shows.
    pub slots: Option<u32>,
    /// In percent.
    pub target_utilization: f64,
}

/// Is told what is being done, and how much of that is done, from 0 to 1.
pub type Progress<'a> = &'a dyn Fn(&'static str, f64);

/// As Kubernetes and the flags take it: `90s`, `15m`.
pub(crate) fn duration_text(duration: Duration) -> String {
    match duration.as_millis() {
        millis if millis >= 60_000 && millis % 60_000 == 0 => format!("{}m", millis / 60_000),
        _ => format!("{}s", duration.as_secs_f64()),
    }
}
