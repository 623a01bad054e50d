//! The rates and means that follow from an engine's counters.

use std::time::Duration;

use gpuscale_fleet::rates::Counter;

use super::growth::Growth;
use crate::catalog::{Absence, Field, field};
use crate::parse::{Counters, count_of};
use crate::sample::Sample;

/// Gives a counter, if the engine has it.
type Getter = fn(&Counters) -> Option<f64>;

/// Each field with the counter whose rate it is. A mean has a second one, to divide by.
const FORMULAS: [(Field, Getter, Option<Getter>); 6] = [
    (field::REQUEST_RATE, |it| it.completed, None),
    (field::TOKEN_RATE, |it| it.generated_tokens, None),
    // Little's law: the seconds of running that end each second are the requests that run.
    (field::RUNNING, |it| it.running_seconds, None),
    (field::QUEUE_WAIT, |it| Some(it.wait_times?.seconds), Some(|it| Some(it.wait_times?.count))),
    (field::FIRST_TOKEN, |it| it.first_token_seconds, Some(|it| count_of(&it.first_tokens))),
    (
        field::TIME_PER_TOKEN,
        |it| Some(it.token_times?.seconds),
        Some(|it| Some(it.token_times?.count)),
    ),
];

/// In the order of `FORMULAS`.
#[derive(Debug, Default)]
pub struct EngineRates([Option<Box<Followed>>; FORMULAS.len()]);

#[derive(Debug)]
struct Followed {
    above: Rate,
    below: Option<Rate>,
}

#[derive(Debug, Default)]
struct Rate {
    counter: Counter,
    growth: Growth,
}

/// A rate, and for a mean the one to divide it by.
pub struct Rates {
    pub above: Sample,
    pub below: Option<Sample>,
}

impl Rate {
    fn add(&mut self, value: f64, time: i64) {
        self.growth.add(self.counter.advance(value).unwrap_or(0.0), time);
    }
}

impl EngineRates {
    pub fn add(&mut self, counters: &Counters, time: i64) {
        for (slot, (_, above, below)) in self.0.iter_mut().zip(&FORMULAS) {
            let divisor = below.and_then(|below| below(counters));
            let Some(value) = above(counters).filter(|_| below.is_some() == divisor.is_some())
            else {
                *slot = None;
                continue;
            };
            let followed = slot.get_or_insert_with(|| {
                Followed { above: Rate::default(), below: divisor.map(|_| Rate::default()) }.into()
            });
            followed.above.add(value, time);
            if let Some((counter, divisor)) = followed.below.as_mut().zip(divisor) {
                counter.add(divisor, time);
            }
        }
    }

    /// `None` if the engine does not count what it takes.
    pub fn of(
        &self,
        field: &Field,
        started: i64,
        window: Duration,
        now: i64,
    ) -> Option<Result<Rates, Absence>> {
        let position = FORMULAS.iter().position(|(known, ..)| known == field)?;
        let Followed { above, below } = self.0[position].as_deref()?;
        let rate = |counter: &Rate| counter.growth.rate(started, window, now);
        Some(
            rate(above).and_then(|above| {
                Ok(Rates { above, below: below.as_ref().map(rate).transpose()? })
            }),
        )
    }
}
