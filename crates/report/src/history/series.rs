//! One stored series, and the time for which each of its samples speaks.

use std::ops::Range;

use gpuscale_core::catalog::field::check_counter;
use gpuscale_core::parse::stored::Labels;
use gpuscale_promapi::Stored;

use super::period::{MINUTE, Period};

/// For want of any two samples. It is dcgm-exporter's own.
const USUAL_INTERVAL: i64 = 30_000;
pub(super) const LONGEST_INTERVAL: i64 = 15 * MINUTE;
/// With fewer samples, their spacing may be that of a gap.
const FEWEST_FOR_INTERVAL: usize = 4;

#[derive(Clone, Debug)]
pub struct Series {
    pub labels: Labels,
    /// Times and values, in order of time.
    pub samples: Vec<(i64, f64)>,
    /// Between its scrapes.
    pub interval: i64,
}

/// The time for which one sample speaks.
pub struct Span {
    pub times: Range<i64>,
    pub value: f64,
    /// The value at its end, unless a gap begins there.
    next: Option<f64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Gauge,
    Counter,
}

/// One minute of a series.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// A counter's increase, or a gauge times its seconds.
    pub amount: f64,
    /// Of a gauge.
    pub highest: f64,
    /// Those that samples speak for.
    pub seconds: f64,
}

/// One scrape that failed is no gap, and nor is a change to a scrape a minute.
pub(super) fn longest_step(interval: i64) -> i64 {
    (interval * 5 / 2).max(75_000)
}

/// A series with few samples gets the interval of the others.
pub(super) fn set_intervals(all: &mut [Series]) {
    let own = Vec::from_iter(all.iter().map(Series::usual_step));
    let is_sure = |series: &Series| series.samples.len() >= FEWEST_FOR_INTERVAL;
    let sure = all.iter().zip(&own).filter(|(series, _)| is_sure(series));
    let of_others = median(sure.filter_map(|(_, step)| *step).collect())
        .or_else(|| median(own.iter().flatten().copied().collect()))
        .unwrap_or(USUAL_INTERVAL);
    for (series, step) in all.iter_mut().zip(own) {
        let interval = step.filter(|_| is_sure(series)).unwrap_or(of_others);
        series.interval = interval.clamp(1, LONGEST_INTERVAL);
    }
}

fn median(mut steps: Vec<i64>) -> Option<i64> {
    let middle = steps.len().checked_sub(1)? / 2;
    Some(*steps.select_nth_unstable(middle).1)
}

impl From<Stored> for Series {
    fn from(Stored { labels, samples }: Stored) -> Self {
        Self { labels, samples, interval: 0 }
    }
}

impl Series {
    fn usual_step(&self) -> Option<i64> {
        median(self.samples.windows(2).map(|pair| pair[1].0 - pair[0].0).collect())
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.get(name).map(String::as_str)
    }

    /// What a collector does to series is a setting of this.
    pub fn job(&self) -> &str {
        self.label("job").or(self.label("instance")).unwrap_or_default()
    }

    /// A sample speaks until the next one, or for one interval before a gap. VictoriaMetrics passes on
    /// the mark of a series' end as a NaN.
    pub fn spans(&self) -> impl Iterator<Item = Span> {
        self.samples.iter().enumerate().map(move |(at, &(time, value))| {
            let next = self.samples.get(at + 1).filter(|_| !self.is_gap_after(at));
            let ends_series = value.is_nan() && at > 0 && !self.samples[at - 1].1.is_nan();
            let end =
                next.map_or(if ends_series { time } else { time + self.interval }, |(end, _)| *end);
            Span { times: time..end, value, next: next.map(|(_, value)| *value) }
        })
    }

    /// Three long steps alike in a row are a new interval.
    fn is_gap_after(&self, at: usize) -> bool {
        let step = |at: usize| Some(self.samples.get(at + 1)?.0 - self.samples[at].0);
        let Some(own) = step(at) else { return true };
        let is_alike = |at: usize| step(at).is_some_and(|other| (other - own).abs() <= own / 10);
        let is_one_of_three =
            || (at.saturating_sub(2)..=at).any(|first| (first..first + 3).all(is_alike));
        own > longest_step(self.interval) && !(own <= LONGEST_INTERVAL && is_one_of_three())
    }

    /// The one that it has now.
    pub(super) fn last_interval(&self) -> i64 {
        let last = self.samples.len().checked_sub(2).filter(|at| !self.is_gap_after(*at));
        last.map_or(self.interval, |at| {
            self.interval.max(self.samples[at + 1].0 - self.samples[at].0)
        })
    }

    /// For each minute. Bad values are left out, and a counter that falls has begun anew.
    pub fn tallies(&self, period: Period, kind: Kind) -> Vec<Tally> {
        let mut tallies = vec![Tally::default(); period.minutes()];
        for Span { times, value, next } in self.spans() {
            let Ok(value) = check_counter(value) else { continue };
            let length = (times.end - times.start) as f64 / 1000.0;
            let rate = match (kind, next.map(check_counter)) {
                (Kind::Gauge, _) => value,
                (Kind::Counter, Some(Ok(next))) if next < value => next / length,
                (Kind::Counter, Some(Ok(next))) => (next - value) / length,
                (Kind::Counter, _) => continue,
            };
            for (minute, millis) in period.overlaps(&times) {
                let tally = &mut tallies[minute];
                let seconds = millis as f64 / 1000.0;
                tally.amount += rate * seconds;
                tally.highest = tally.highest.max(rate);
                tally.seconds += seconds;
            }
        }
        tallies
    }
}

/// Of series that say the same again: for each minute, the mean of those that have most of it.
pub fn mean(copies: &[Vec<Tally>], minutes: usize) -> Vec<Tally> {
    let at = |minute: usize| {
        let all = || copies.iter().map(|tallies| tallies[minute]);
        let seconds = all().map(|it| it.seconds).fold(0.0, f64::max);
        let fullest = || all().filter(|it| it.seconds >= seconds - 0.001);
        Tally {
            amount: fullest().map(|it| it.amount).sum::<f64>() / fullest().count().max(1) as f64,
            highest: all().map(|it| it.highest).fold(0.0, f64::max),
            seconds,
        }
    };
    (0..minutes).map(at).collect()
}
