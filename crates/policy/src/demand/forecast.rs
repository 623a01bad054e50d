//! The requests that will be running one cold start from now, and how far off such forecasts have
//! been. Rates are of work, in the engine's unit.

use std::collections::VecDeque;

use gpuscale_fleet::rates::Average;
use gpuscale_fleet::tuning;

use super::arrival_rate::ArrivalRate;
use crate::capacity::AtCapacity;
use crate::estimates::Estimates;
use crate::traffic::Rates;

#[derive(Default)]
pub struct Forecast {
    allowed_wait: f64,
    age: f64,
    /// The work that was seen to be done, less what the ended requests would have been.
    uncounted: f64,
    arrival_rate: ArrivalRate,
    /// Over the time for which a pod can absorb a burst.
    present_rate: Average,
    /// Each with the age at which it was made.
    unscored: VecDeque<(f64, f64)>,
    /// Of the rates that were scored, and their mean.
    squared_error: Average,
    size: Average,
}

/// In requests at once.
#[derive(Clone, Copy)]
pub struct Outlook {
    pub expected: f64,
    pub variance: f64,
    /// What the latest arrivals would come to, if they went on.
    pub present: f64,
}

impl Forecast {
    pub fn new(allowed_wait: f64) -> Self {
        Self { allowed_wait, ..Self::default() }
    }

    /// `None` until it has seen enough.
    pub fn update(&mut self, estimates: &Estimates<'_>) -> Option<Outlook> {
        let Estimates { at_capacity: load, cold_start, seconds, .. } = *estimates;
        let request_seconds = load.request_seconds?;
        let request = request_seconds / load.seconds_per_work;
        // What a fault does to the load is no error of the forecast's.
        if estimates.shortage.is_some() {
            self.unscored.clear();
        }
        if let Some(rates) = estimates.flow.rates {
            let rate = self.arriving_work(rates, &load, request, seconds);
            self.learn(rate, request, estimates);
        }
        let forecast = self.arrival_rate.after(cold_start, request) * load.seconds_per_work;
        // Until forecasts come due, arrivals are taken for Poisson's. A wait evens short requests out.
        let assumed = request_seconds / (request_seconds + self.allowed_wait);
        let measured =
            self.squared_error.value() / self.size.get().unwrap_or(1.0) * load.seconds_per_work;
        let trust = (self.squared_error.weight() / tuning().study).min(1.0);
        // A backlog fills every pod that there is.
        let persistence = if estimates.shortage.is_some() { 0.0 } else { tuning().persistence };
        (self.age >= tuning().settling).then(|| Outlook {
            expected: forecast + persistence * (load.running - forecast),
            variance: (trust * measured + (1.0 - trust) * assumed) * forecast.max(assumed),
            present: self.present_rate.value() * load.seconds_per_work,
        })
    }

    /// By the count of requests, for as long as the work that is done bears their usual length out.
    /// So a flood that takes no time is no load, and answers that grow longer are one.
    fn arriving_work(
        &mut self,
        rates: Rates,
        load: &AtCapacity,
        request: f64,
        seconds: f64,
    ) -> f64 {
        let done = load.running / load.seconds_per_work;
        let kept = 1.0 - seconds / tuning().study;
        let uncounted = kept * self.uncounted + (done - rates.completions * request) * seconds;
        let by_chance = tuning().count_band * request * (load.running + 1.0).sqrt();
        // What is done for the requests that still run has not been counted yet.
        self.uncounted = uncounted.max(-by_chance).min(by_chance + load.running * request);
        rates.arrivals * request + (uncounted - self.uncounted) / seconds
    }

    fn learn(&mut self, rate: f64, request: f64, estimates: &Estimates<'_>) {
        let Estimates { at_capacity: load, cold_start, seconds, .. } = *estimates;
        self.age += seconds;
        self.arrival_rate.learn(rate, seconds);
        let seconds_alone = request * load.seconds_per_work / load.slowing;
        let life = self.allowed_wait + seconds_alone / 2.0;
        let present = self.present_rate.add(rate, seconds, life);
        while let Some((_, made)) =
            self.unscored.pop_front_if(|(at, _)| self.age - *at >= cold_start)
        {
            self.squared_error.add((present - made).powi(2), seconds, tuning().memory);
            self.size.add(made.max(request / life.max(seconds_alone)), seconds, tuning().memory);
        }
        if self.age > tuning().study {
            self.unscored.push_back((self.age, self.arrival_rate.after(cold_start, request)));
        }
    }
}
