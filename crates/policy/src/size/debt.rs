//! The account of late requests, which widens the margin while more are late than the goal allows.

use crate::decision::{Decision, Step, Timeliness};
use crate::estimate::{Average, Estimates};
use crate::input::Census;

/// The margin for a goal of 1% late, in standard deviations, before any debt or credit.
const MARGIN: f64 = 2.05;
/// In real traffic, each further 0.8 deviations leave about 1/e as many requests late.
const DEVIATIONS_PER_E: f64 = 0.8;
/// For each unit of pressure. Credit counts for more, since a small fleet must give up a whole pod to
/// spend any of it.
const DEBT_DEVIATIONS: f64 = 0.65;
const CREDIT_DEVIATIONS: f64 = 1.85;
/// The further ahead a forecast is, the more of its error is in rare surges. So past this cold
/// start, each factor of e adds this much.
const USUAL_START: f64 = 120.0;
const SLOW_START_DEVIATIONS: f64 = 0.35;
/// The hold keeps the highest need, which is a margin too. So the margin itself may be under 0.
const LEAST: f64 = -1.5;
/// The part of the allowance of late requests that is spent. The rest is for a surge that cannot be
/// made up for.
const AIM: f64 = 0.87;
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
    /// Lateness says something about the margin only while the pods are those that it asked for,
    /// and more of them could help.
    pub fn after(last: Option<Decision>, census: &Census, estimates: &Estimates<'_>) -> Self {
        let was_followed =
            |last: &Decision| census.all.abs_diff(last.replicas) <= (last.replicas / 10).max(1);
        let is_within_reach = estimates.timeliness.obstacle.is_none();
        let Some(last) = last.filter(was_followed).filter(|_| is_within_reach) else {
            return Self { by_debt: false, by_credit: false };
        };
        let is_capped = matches!(last.step, Step::AtMaximum { .. });
        let cannot_grow = is_capped && census.serving >= last.replicas;
        Self {
            by_debt: !cannot_grow && !estimates.is_disturbed && !estimates.held.is_waking,
            by_credit: last.step != Step::AtMinimum,
        }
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

    pub fn count(&mut self, requests: &Timeliness, seconds: f64, steering: Steering) {
        let rate = self.judged_rate.add(requests.judged / seconds, seconds, DAY).max(0.01);
        let hourly_allowance = self.late_share * rate * HOUR;
        let late = requests.late - requests.failed;
        let excess = (late - AIM * self.late_share * requests.judged) / hourly_allowance;
        let pays_off_debt = self.hours > 0.0;
        let counts =
            if excess > 0.0 { steering.by_debt } else { steering.by_credit || pays_off_debt };
        if counts {
            self.hours = (self.hours + excess).clamp(-LIMIT, LIMIT);
        }
    }

    /// The margin, in standard deviations of the forecast.
    pub fn deviations(&self, cold_start: f64) -> f64 {
        let for_strictness = DEVIATIONS_PER_E * (0.01 / self.late_share).ln();
        let for_slow_start = SLOW_START_DEVIATIONS * (cold_start / USUAL_START).ln().max(0.0);
        let gain = if self.hours > 0.0 { DEBT_DEVIATIONS } else { CREDIT_DEVIATIONS };
        (MARGIN + for_strictness + for_slow_start + gain * self.pressure()).max(LEAST)
    }

    /// From -2.5 at the most credit to 2.5 at the most debt.
    pub fn pressure(&self) -> f64 {
        (self.hours / LINEAR_DEBT).asinh()
    }
}
