//! The requests that will be running one cold start from now, and how far off such forecasts have
//! been.

use std::collections::VecDeque;

use super::arrival_rate::ArrivalRate;
use super::average::Average;
use super::engine::AtCapacity;
use super::traffic::Flow;

/// The part of the present excess of running requests that is taken to last.
const PERSISTENCE: f64 = 0.4;
const ERROR_MEMORY: f64 = 400.0;
/// The forecasts of the first minute are not scored, and it takes a minute of scored ones for their
/// errors to be believed in full.
const WARM_UP: f64 = 60.0;

pub struct Forecast {
    allowed_wait: f64,
    age: f64,
    arrival_rate: ArrivalRate,
    /// Over the time for which a pod can absorb a burst.
    present_rate: Average,
    unscored: VecDeque<Made>,
    /// Of the rates that were scored, and their mean.
    squared_error: Average,
    size: Average,
}

/// One forecast, and the age at which it was made.
struct Made {
    age: f64,
    rate: f64,
}

/// In requests at once.
pub struct Outlook {
    pub expected: f64,
    pub variance: f64,
    /// What the latest arrivals would come to, if they went on.
    pub present: f64,
}

impl Forecast {
    pub fn new(allowed_wait: f64) -> Self {
        Self {
            allowed_wait,
            age: 0.0,
            arrival_rate: ArrivalRate::default(),
            present_rate: Average::default(),
            unscored: VecDeque::new(),
            squared_error: Average::default(),
            size: Average::default(),
        }
    }

    pub fn age(&self) -> f64 {
        self.age
    }

    /// What a fault does to the load is no error of the forecast's.
    pub fn withdraw_unscored(&mut self) {
        self.unscored.clear();
    }

    pub fn look(
        &mut self,
        seconds: f64,
        flow: &Flow,
        load: &AtCapacity,
        cold_start: f64,
    ) -> Outlook {
        let request_seconds = load.request_seconds.unwrap_or(0.0);
        if let Some(rates) = flow.rates {
            self.learn(rates.arrivals, seconds, load, cold_start);
        }
        let forecast = self.arrival_rate.after(cold_start) * request_seconds;
        Outlook {
            expected: forecast + PERSISTENCE * (load.running - forecast),
            variance: self.variance_per_request(request_seconds) * forecast.max(1.0),
            present: self.present_rate.value() * request_seconds,
        }
    }

    fn learn(&mut self, rate: f64, seconds: f64, load: &AtCapacity, cold_start: f64) {
        self.age += seconds;
        self.arrival_rate.learn(rate, seconds);
        let life = self.allowed_wait + load.seconds_alone() / 2.0;
        let present_rate = self.present_rate.add(rate, seconds, life);
        let one_at_once = 1.0 / life.max(load.seconds_alone());
        while let Some(made) = self.unscored.pop_front_if(|made| self.age - made.age >= cold_start)
        {
            self.squared_error.add((present_rate - made.rate).powi(2), seconds, ERROR_MEMORY);
            self.size.add(made.rate.max(one_at_once), seconds, ERROR_MEMORY);
        }
        if self.age > WARM_UP {
            let rate = self.arrival_rate.after(cold_start);
            self.unscored.push_back(Made { age: self.age, rate });
        }
    }

    /// Poisson's, which is 1, gives way to the measured one as forecasts come due.
    fn variance_per_request(&self, request_seconds: f64) -> f64 {
        let (Some(squared_error), Some(size)) = (self.squared_error.get(), self.size.get()) else {
            return 1.0;
        };
        let trust = (self.squared_error.weight() / WARM_UP).min(1.0);
        trust * (squared_error / size * request_seconds) + 1.0 - trust
    }
}
