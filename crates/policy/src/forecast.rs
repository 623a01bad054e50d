//! The requests that will be running one cold start from now, and how far off such forecasts have
//! been.

use std::collections::VecDeque;

use crate::average::Average;
use crate::traffic::Flow;

/// The seconds that each average of the arrival rate remembers, the steadiest first.
const MEMORIES: [f64; 4] = [450.0, 180.0, 75.0, 30.0];
/// How many standard errors a quicker average must differ by to be believed.
const SIGNIFICANT_RISE: f64 = 2.5;
const SIGNIFICANT_FALL: f64 = 2.0;
/// The part of the present excess of running requests that is taken to last.
const PERSISTENCE: f64 = 0.3;
const ERROR_MEMORY: f64 = 400.0;

#[derive(Default)]
pub struct Forecast {
    age: f64,
    rates: [Average; MEMORIES.len()],
    /// The variance of a second's arrivals, and their mean. For Poisson arrivals the two are equal.
    arrivals: (Average, Average),
    /// The rate over about one request's life.
    present: Average,
    /// Times, and the forecasts made then.
    made: VecDeque<(f64, f64)>,
    /// The square of a forecast's error, and the forecast's size.
    errors: (Average, Average),
}

/// In requests at once.
pub struct Outlook {
    pub expected: f64,
    pub variance: f64,
}

impl Forecast {
    pub fn age(&self) -> f64 {
        self.age
    }

    /// `request` is how long one runs, and `wait` how long it may wait.
    pub fn look(
        &mut self,
        seconds: f64,
        flow: &Flow,
        request: f64,
        cold_start: f64,
        wait: f64,
    ) -> Outlook {
        self.age += seconds;
        let rate = flow.arrived / seconds;
        let load = self.rate_after(cold_start, rate, seconds) * request;
        // What would be running now, had no request to wait.
        let present = self.present.add(rate, seconds, wait + request / 2.0) * request;
        while let Some((_, then)) =
            self.made.pop_front_if(|(time, _)| self.age - *time >= cold_start)
        {
            self.errors.0.add((present - then).powi(2), seconds, ERROR_MEMORY);
            self.errors.1.add(then.max(1.0), seconds, ERROR_MEMORY);
        }
        if self.age > 60.0 {
            self.made.push_back((self.age, load));
        }
        // Until a minute's forecasts have come due, the variance is partly taken to be Poisson's.
        let trust = (self.errors.0.weight() / 60.0).min(1.0);
        let measured =
            self.errors.0.get().zip(self.errors.1.get()).map_or(1.0, |(error, size)| error / size);
        let variance = (trust * measured + 1.0 - trust) * load.max(1.0);
        Outlook { expected: load + PERSISTENCE * (flow.running - load), variance }
    }

    /// The steadiest average that no quicker one contradicts, carried forward along a rise that is
    /// beyond doubt.
    fn rate_after(&mut self, lead: f64, rate: f64, seconds: f64) -> f64 {
        let levels: [f64; MEMORIES.len()] =
            std::array::from_fn(|at| self.rates[at].add(rate, seconds, MEMORIES[at]));
        let [steady, slow, quick, quickest] = levels;
        // Two such averages of independent seconds differ with a variance of about 0.3 / 30 of a
        // second's own.
        let variance = self.arrivals.0.add(
            (quickest - slow).powi(2) * self.rates[3].weight() / 0.3,
            seconds,
            3600.0,
        );
        let burstiness = variance / (self.arrivals.1.add(slow, seconds, 3600.0) + 1e-9);
        let error = |level: f64, memory: f64| {
            (burstiness * level.max(0.5 / memory) / (2.0 * memory)).sqrt()
        };
        let level =
            self.rates.iter().zip(levels).skip(1).fold(steady, |level, (average, recent)| {
                let error = error(level, average.weight());
                level.max(recent - SIGNIFICANT_RISE * error).min(recent + SIGNIFICANT_FALL * error)
            });
        // On a ramp, each average lags by its memory.
        let slope =
            (quick - slow - 2.0 * error(level, MEMORIES[2])).max(0.0) / (MEMORIES[1] - MEMORIES[2]);
        level + slope * (lead + MEMORIES[3])
    }
}
