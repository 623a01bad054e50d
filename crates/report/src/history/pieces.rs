//! Cuts a long time into pieces with a bounded number of samples, which is far under Prometheus'
//! limit of 50 million for a query. Its limit on points is for queries with steps, and none is made.

use futures::{StreamExt, TryStreamExt, stream};

use super::period::{HOUR, MINUTE, Period};
use super::series::{LONGEST_INTERVAL, Series, longest_step, set_intervals};
use super::store::{Store, StoreError};

const SAMPLES_A_PIECE: usize = 500_000;
const QUERIES_AT_ONCE: usize = 4;
const SHORTEST: i64 = 2 * MINUTE;
/// While nothing says how dense the samples are.
const BLIND: i64 = 2 * HOUR;
const FASTEST_GROWTH: i64 = 4;

pub struct Piece {
    pub period: Period,
    /// With the samples on both sides that speak for its edges, and for a minute beyond them.
    pub series: Vec<Series>,
}

pub struct Pieces<'a> {
    store: &'a Store,
    selectors: Vec<String>,
    /// What is still to be read.
    rest: Period,
    /// Of the next piece, and of any.
    length: i64,
    longest: i64,
    /// How far a sample may be from a piece and still speak for a part of it.
    margin: i64,
}

impl<'a> Pieces<'a> {
    pub fn new(store: &'a Store, selectors: Vec<String>, period: Period, longest: i64) -> Self {
        let margin = LONGEST_INTERVAL;
        Self { store, selectors, rest: period, length: BLIND / 2, longest, margin }
    }

    /// In order of time.
    pub async fn next(&mut self) -> Result<Option<Piece>, StoreError> {
        while self.rest.length() > 0 {
            let end = self.rest.end.min(self.rest.start + self.length);
            let period = Period { start: self.rest.start, end };
            match self.read(period).await {
                Ok(mut series) => {
                    set_intervals(&mut series);
                    self.rest.start = end;
                    self.adapt(period, &series);
                    return Ok(Some(Piece { period, series }));
                }
                Err(StoreError::TooMuch(_)) if period.length() > SHORTEST => {
                    self.length = whole_minutes(period.length() / 2);
                    self.longest = self.length;
                    self.margin = self.margin.min(self.length.max(longest_step(0) + MINUTE));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    async fn read(&self, period: Period) -> Result<Vec<Series>, StoreError> {
        let from = period.start - self.margin;
        let to = period.end + self.margin;
        let answers = self.selectors.iter().map(|selector| self.store.samples(selector, from, to));
        stream::iter(answers).buffered(QUERIES_AT_ONCE).try_concat().await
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
        let fitting = covered.saturating_mul(SAMPLES_A_PIECE as i64) / samples.max(1) as i64;
        self.length = whole_minutes(fitting.min(last.length() * FASTEST_GROWTH).min(self.longest));
        self.margin = (longest_step(interval) / 1000 + 1) * 1000 + MINUTE;
    }
}

fn whole_minutes(length: i64) -> i64 {
    (length / MINUTE * MINUTE).max(SHORTEST)
}
