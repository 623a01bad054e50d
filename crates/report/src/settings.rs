//! What a report is asked for.

use std::time::Duration;

use crate::prices::Prices;

/// Where neither the user nor the history says.
pub const USUAL_COLD_START: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Request {
    /// How far back from now.
    pub since: Duration,
    /// `None` is all of them.
    pub namespace: Option<String>,
    /// One workload, as `NAME` or `KIND/NAME`.
    pub name: Option<String>,
    pub prices: Prices,
    pub assumptions: Assumptions,
}

/// What the simulations need and the history does not have.
#[derive(Clone, Copy, Debug)]
pub struct Assumptions {
    /// In place of what the history shows.
    pub cold_start: Option<Duration>,
    pub idle_timeout: Duration,
    pub queue_wait: Duration,
    /// In place of what the history shows.
    pub slots: Option<u32>,
    /// In percent.
    pub target_utilization: f64,
}

/// One workload's.
#[derive(Clone, Copy, Debug)]
pub struct ColdStart {
    pub takes: Duration,
    origin: &'static str,
}

impl Assumptions {
    pub fn cold_start(&self, seen: Option<Duration>) -> ColdStart {
        let (takes, origin) = match (self.cold_start, seen) {
            (Some(given), _) => (given, ""),
            (None, Some(seen)) => (seen, ", as its pods' have"),
            (None, None) => (USUAL_COLD_START, " (the history shows none; give --cold-start)"),
        };
        ColdStart { takes, origin }
    }
}

impl std::fmt::Display for ColdStart {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", duration_text(self.takes), self.origin)
    }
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
