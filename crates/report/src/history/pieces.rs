//! Cuts a long time into pieces with a bounded number of samples, which is far under Prometheus'
//! limit of 50 million for a query. Its limit on points is for `query_range`, which is not used.

use std::ops::Range;

use futures::StreamExt;
use futures::future::LocalBoxFuture;
use futures::stream::FuturesOrdered;
use gpuscale_promapi::{Refusal, Remedy};

use super::period::{HOUR, MINUTE, Period};
use super::series::{LONGEST_INTERVAL, Series, longest_step, set_intervals};

const SAMPLES_A_PIECE: usize = 500_000;
/// With fewer, most of an answer would be labels and margins.
const SAMPLES_A_SERIES: usize = 120;
const MOST_SAMPLES: usize = 800_000;
/// A store answers each query on one core.
const PIECES_AT_ONCE: usize = 2;
const SHORTEST: i64 = 2 * MINUTE;
/// While nothing says how dense the samples are.
const BLIND: i64 = 2 * HOUR;
const FASTEST_GROWTH: i64 = 4;

pub struct Piece {
    pub period: Period,
    /// With the samples on both sides that speak for its edges, and for a minute beyond them.
    pub series: Vec<Series>,
}

type Outcome = Result<Vec<Series>, Refusal>;
/// Reads the series of these times.
pub type Fetch<'a> = Box<dyn Fn(Range<i64>) -> LocalBoxFuture<'a, Outcome> + 'a>;

pub struct Pieces<'a> {
    fetch: Fetch<'a>,
    under_way: FuturesOrdered<LocalBoxFuture<'a, (Period, Outcome)>>,
    /// What has not been asked for yet.
    rest: Period,
    /// Of the next piece, and of any.
    length: i64,
    longest: i64,
    /// How far a sample may be from a piece and still speak for a part of it.
    margin: i64,
}

impl<'a> Pieces<'a> {
    pub fn new(fetch: Fetch<'a>, period: Period, longest: i64) -> Self {
        let under_way = FuturesOrdered::new();
        Self {
            fetch,
            under_way,
            rest: period,
            length: BLIND / 4,
            longest,
            margin: LONGEST_INTERVAL,
        }
    }

    /// In order of time.
    pub async fn next(&mut self) -> Result<Option<Piece>, Refusal> {
        if self.under_way.is_empty() {
            self.ask_ahead(1);
        }
        while let Some((period, outcome)) = self.under_way.next().await {
            match outcome {
                Ok(mut series) => {
                    set_intervals(&mut series);
                    self.adapt(period, &series);
                    self.ask_ahead(if series.is_empty() { 1 } else { PIECES_AT_ONCE });
                    return Ok(Some(Piece { period, series }));
                }
                Err(Refusal { remedy: Remedy::AskForLess, .. }) if period.length() > SHORTEST => {
                    self.under_way = FuturesOrdered::new();
                    self.rest.start = period.start;
                    self.length = whole_minutes(period.length() / 2);
                    self.longest = self.length;
                    self.margin = self.margin.min(self.length.max(longest_step(0) + MINUTE));
                    self.ask_ahead(1);
                }
                Err(refusal) => return Err(refusal),
            }
        }
        Ok(None)
    }

    fn ask_ahead(&mut self, pieces: usize) {
        while self.under_way.len() < pieces && self.rest.length() > 0 {
            let end = self.rest.end.min(self.rest.start + self.length);
            let period = Period { start: std::mem::replace(&mut self.rest.start, end), end };
            let series = (self.fetch)(period.start - self.margin..period.end + self.margin);
            self.under_way.push_back(Box::pin(async move { (period, series.await) }));
        }
    }

    fn adapt(&mut self, last: Period, series: &[Series]) {
        let samples: usize = series.iter().map(|it| it.samples.len()).sum();
        let Some(interval) = series.iter().map(Series::last_interval).max() else {
            self.length = BLIND.min(self.longest);
            return;
        };
        // A history that begins within the piece is denser than its mean.
        let first = series.iter().filter_map(|it| it.samples.first()).map(|it| it.0).min();
        let covered = (last.end + self.margin - first.unwrap_or(last.start)).max(MINUTE);
        let wanted = (series.len() * SAMPLES_A_SERIES).clamp(SAMPLES_A_PIECE, MOST_SAMPLES);
        let fitting = covered.saturating_mul(wanted as i64) / samples.max(1) as i64;
        self.length = whole_minutes(fitting.min(last.length() * FASTEST_GROWTH).min(self.longest));
        self.margin = (longest_step(interval) / 1000 + 1) * 1000 + MINUTE;
    }
}

fn whole_minutes(length: i64) -> i64 {
    (length / MINUTE * MINUTE).max(SHORTEST)
}
