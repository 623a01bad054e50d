//! The account of late requests, which widens the margin while more are late than the goal allows.

use crate::decision::{Decision, Step};
use crate::estimate::{Average, Flow};
use crate::input::Census;

/// The margin for a goal of 1% late, in standard deviations, before any debt or credit.
const MARGIN: f64 = 2.0;
/// In real traffic, each further 0.8 deviations leave about 1/e as many requests late.
const DEVIATIONS_PER_E: f64 = 0.8;
/// The part of the allowance of late requests that is spent. The rest is for a surge that cannot be
/// made up for.
const AIM: f64 = 0.88;
/// Debt and credit, in hours' worth of the allowance, are forgiven beyond this.
const LIMIT: f64 = 24.0;
/// Up to about this many hours' worth, the margin grows in step with the debt. Then it grows
/// slower.
const LINEAR_DEBT: f64 = 4.0;
const HOUR: f64 = 3600.0;
const DAY: f64 = 86_400.0;

/// Whether late requests may widen the margin now, and timely ones narrow it.
#[derive(Clone, Copy)]
pub struct Steering {
    by_debt: bool,
    by_credit: bool,
}

impl Steering {
    /// Lateness says something about the margin only while the pods are those that it asked for.
    pub fn after(last: Option<Decision>, census: &Census, is_disturbed: bool) -> Self {
        let was_followed =
            |last: &Decision| census.all.abs_diff(last.replicas) <= (last.replicas / 10).max(1);
        let Some(last) = last.filter(was_followed) else {
            return Self { by_debt: false, by_credit: false };
        };
        let is_capped = matches!(last.step, Step::AtMaximum { .. });
        let cannot_grow = is_capped && census.serving >= last.replicas;
        Self { by_debt: !cannot_grow && !is_disturbed, by_credit: last.step != Step::AtMinimum }
    }
}

pub struct Debt {
    late_share: f64,
    /// Requests whose wait becomes known, each second.
    judged_rate: Average,
    /// In hours' worth of the allowance. Below 0 it is credit.
    hours: f64,
}

impl Debt {
    pub fn new(late_share: f64, stored: Option<f64>) -> Self {
        let hours = stored.filter(|hours| hours.abs() <= LIMIT).unwrap_or(0.0);
        Self { late_share, judged_rate: Average::default(), hours }
    }

    pub fn hours(&self) -> f64 {
        self.hours
    }

    pub fn count(&mut self, flow: &Flow, seconds: f64, steering: Steering) {
        let rate = self.judged_rate.add(flow.judged / seconds, seconds, DAY).max(0.01);
        let hourly_allowance = self.late_share * rate * HOUR;
        let excess = (flow.late - AIM * self.late_share * flow.judged) / hourly_allowance;
        let pays_off_debt = self.hours > 0.0;
        let counts =
            if excess > 0.0 { steering.by_debt } else { steering.by_credit || pays_off_debt };
        if counts {
            self.hours = (self.hours + excess).clamp(-LIMIT, LIMIT);
        }
    }

    /// The margin, in standard deviations of the forecast.
    pub fn deviations(&self) -> f64 {
        let for_strictness = (0.01 / self.late_share).ln();
        let for_debt = (self.hours / LINEAR_DEBT).asinh();
        MARGIN + DEVIATIONS_PER_E * (for_strictness + for_debt)
    }
}
