//! Finds the bursts that come at even gaps, among others that come by chance.

use std::ops::RangeInclusive;

use gpuscale_fleet::tuning;

use crate::goal::{DAY, HOUR};

/// A run may be off by this part of the period, or else it is missing.
const TOLERANCE: f64 = 0.1;
/// A run counts by the logarithm of how unlikely it is that chance put a burst so near. Chance itself
/// scores 1 on average, so each run must earn more than that. A missing one costs more.
const COST_OF_A_RUN: f64 = 1.5;
const COST_OF_A_MISS: f64 = 2.0;

/// A start is seen to the second, so a gap between two is known to this many.
const LEAST_ERROR: f64 = 2.0;

/// Positions among the starts, the newest first.
pub struct Series {
    pub period: f64,
    pub runs: Vec<usize>,
    score: f64,
}

pub fn range() -> RangeInclusive<f64> {
    tuning().quiet..=(1.0 + TOLERANCE) * DAY
}

/// The likeliest series that ends with the newest start, if it is not chance. The more gaps are
/// tried, the sooner one fits by chance.
pub fn find(starts: &[f64]) -> Option<Series> {
    let earlier = starts.len().checked_sub(1)?;
    let needed = tuning().rhythm_evidence + (earlier as f64).ln();
    let all = (0..earlier).filter_map(|before| follow_back(starts, before));
    all.filter(|series| series.score > needed).max_by(|a, b| a.score.total_cmp(&b.score))
}

/// Takes the gap from this start to the newest for the period, and gives the part that scores best.
fn follow_back(starts: &[f64], before: usize) -> Option<Series> {
    let newest = starts.len() - 1;
    let gap = Some(starts[newest] - starts[before]).filter(|gap| range().contains(gap))?;
    let score_of_run = |position: usize, error: f64| {
        let each_second = (starts.len() - position) as f64 / (starts[newest] - starts[position]);
        let chance = 2.0 * error.abs().max(LEAST_ERROR) * each_second;
        -chance.min(1.0).ln() - COST_OF_A_RUN
    };
    // People choose these, so such a gap is evidence by itself, unless they also come more often.
    let has_closer =
        starts[..before].last().is_some_and(|it| starts[before] - it < (1.0 - TOLERANCE) * gap);
    let is_alone = before + 1 == newest && !has_closer;
    let as_chosen = [HOUR, DAY / 4.0, DAY / 2.0, DAY]
        .map(|period| score_of_run(before, gap - period) + COST_OF_A_RUN);
    let mut score = as_chosen.into_iter().filter(|_| is_alone).fold(0.0, f64::max);
    let mut runs = vec![newest, before];
    let mut best = Series { period: gap, runs: runs.clone(), score };
    let mut period = gap;
    let mut expected = starts[before];
    let mut periods_back = 1.0;
    while expected - period >= starts[0] - TOLERANCE * period && score > -2.0 * COST_OF_A_MISS {
        expected -= period;
        periods_back += 1.0;
        let run = nearest(starts, expected);
        let error = starts[run] - expected;
        if error.abs() > TOLERANCE * period {
            score -= COST_OF_A_MISS;
            continue;
        }
        score += score_of_run(run, error);
        runs.push(run);
        expected = starts[run];
        period = (starts[newest] - expected) / periods_back;
        if score > best.score {
            best = Series { period, runs: runs.clone(), score };
        }
    }
    Some(best)
}

fn nearest(starts: &[f64], time: f64) -> usize {
    let after = starts.partition_point(|start| *start < time).min(starts.len() - 1);
    let before = after.saturating_sub(1);
    if time - starts[before] < starts[after] - time { before } else { after }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hourly_job_shows_in_two_runs_and_one_every_15_minutes_in_four() {
        assert_eq!(find(&[0.0, 3608.0]).unwrap().runs, [1, 0]);
        assert!(find(&[0.0, 902.0]).is_none());
        let series = find(&[0.0, 902.0, 1300.0, 1799.0, 2701.0]).unwrap();
        assert_eq!((series.period.round(), series.runs), (900.0, vec![4, 3, 1, 0]));
    }

    #[test]
    fn a_job_every_half_hour_is_not_taken_for_two_hourly_ones() {
        assert!(find(&[0.0, 1812.0, 3600.0]).is_none());
        assert!(find(&[0.0, 1827.0, 5420.0]).is_none());
    }

    #[test]
    fn of_bursts_that_come_by_chance_at_most_one_in_50_seems_to_end_a_series() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut starts = vec![0.0];
        (0..2000).for_each(|at| starts.push(starts[at] - 1200.0 * (1.0 - random.f64()).ln()));
        let found = starts.windows(48).filter(|starts| find(starts).is_some()).count();
        assert!(found <= 40, "{found}");
    }
}
