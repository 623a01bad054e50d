//! The account of late requests, which widens the margin while more are late than the goal allows.

use gpuscale_fleet::rates::Average;
use gpuscale_fleet::tuning;

use crate::decision::{Course, Decision};
use crate::estimates::Estimates;
use crate::goal::{DAY, HOUR};

pub struct Debt {
    late_share: f64,
    /// Requests whose wait becomes known, each second.
    judged_rate: Average,
    /// In hours' worth of the allowance, up to a day's. Below 0 it is credit.
    pub hours: f64,
}

impl Debt {
    pub fn new(late_share: f64, stored: Option<f64>) -> Self {
        let hours = stored.filter(|hours| hours.abs() <= DAY / HOUR).unwrap_or(0.0);
        Self { late_share, judged_rate: Average::default(), hours }
    }

    /// Lateness says something about the margin only while the pods are those that it asked for,
    /// and more of them could help.
    pub fn count(&mut self, estimates: &Estimates<'_>, last: Option<Decision>) {
        let Estimates { timeliness: requests, seconds, workload, .. } = *estimates;
        let rate = self.judged_rate.add(requests.judged / seconds, seconds, DAY).max(0.01);
        let late = requests.late - requests.failed;
        let aim = if estimates.held.is_warm { tuning().warm_aim } else { tuning().aim };
        let excess = late - aim * self.late_share * requests.judged;

        let pods = workload.ledger.existing();
        let was_followed = |it: &Decision| pods.abs_diff(it.replicas) <= (it.replicas / 10).max(1);
        let counts = match last.filter(was_followed).filter(|_| requests.obstacle.is_none()) {
            _ if excess <= 0.0 && self.hours > 0.0 => true,
            None => false,
            Some(last) if excess <= 0.0 => {
                !matches!(last.course, Course::AtMinimum | Course::Scheduled)
            }
            Some(last) => {
                let is_capped = matches!(last.course, Course::AtMaximum { .. });
                let cannot_grow = is_capped && workload.ledger.serving() >= last.replicas;
                !cannot_grow && estimates.shortage.is_none() && !estimates.held.is_waking
            }
        };
        if counts {
            let hours = self.hours + excess / (self.late_share * rate * HOUR);
            self.hours = hours.clamp(-DAY / HOUR, DAY / HOUR);
        }
    }

    /// The margin, in standard deviations of the forecast.
    pub fn deviations(&self, Estimates { cold_start, held, .. }: &Estimates<'_>) -> f64 {
        let tuning = tuning();
        let for_strictness = tuning.margin_per_e * (0.01 / self.late_share).ln();
        let for_start = tuning.margin_for_start * (cold_start / tuning.recent).ln().max(0.0);
        let gain = if self.hours > 0.0 { tuning.margin_for_debt } else { tuning.margin_for_credit };
        let least = if held.is_warm { tuning.least_warm_margin } else { tuning.least_margin };
        (tuning.margin + for_strictness + for_start + gain * self.pressure()).max(least)
    }

    /// The same for bursts that have this share of the requests. The smaller it is, the more of them
    /// may be late. Credit does not narrow it, since a pod too few makes much of a burst late.
    pub fn deviations_for_bursts(&self, share: f64) -> f64 {
        let tuning = tuning();
        let for_strictness = tuning.margin_per_e * (0.01 * share / self.late_share).ln();
        let for_debt = tuning.burst_margin_for_debt * self.pressure().max(0.0);
        (tuning.burst_margin + for_strictness + for_debt).max(tuning.least_margin)
    }

    /// The share of the requests that a few bursts may make late before they get a floor. They may be
    /// chance, until the debt says otherwise.
    pub fn bearable_share(&self) -> f64 {
        tuning().floor_share * self.late_share / (1.0 + self.hours.max(0.0) / tuning().floor_debt)
    }

    /// From -2.5 at the most credit to 2.5 at the most debt.
    pub fn pressure(&self) -> f64 {
        (self.hours / tuning().linear_debt).asinh()
    }
}
