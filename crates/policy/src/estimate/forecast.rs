//! The requests that will be running one cold start from now, and how far off such forecasts have
//! been.

use std::collections::VecDeque;

use super::arrival_rate::ArrivalRate;
use super::average::Average;
use super::traffic::Flow;

/// The part of the present excess of running requests that is taken to last.
const PERSISTENCE: f64 = 0.3;
const ERROR_MEMORY: f64 = 400.0;
/// The forecasts of the first minute are not scored, and it takes a minute of scored ones for their
/// errors to be believed in full.
const WARM_UP: f64 = 60.0;

pub struct Forecast {
    allowed_wait: f64,
    age: f64,
    arrival_rate: ArrivalRate,
    /// The rate over about one request's life.
    present_rate: Average,
    unscored: VecDeque<Made>,
    squared_error: Average,
    /// Of the forecasts that were scored.
    size: Average,
}

/// One forecast, and the age at which it was made.
struct Made {
    age: f64,
    load: f64,
}

/// In requests at once.
pub struct Outlook {
    pub expected: f64,
    pub variance: f64,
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
        request_seconds: f64,
        cold_start: f64,
    ) -> Outlook {
        if let Some(rates) = flow.rates {
            self.learn(rates.arrivals, seconds, request_seconds, cold_start);
        }
        let load = self.arrival_rate.after(cold_start) * request_seconds;
        Outlook {
            expected: load + PERSISTENCE * (flow.running - load),
            variance: self.variance_per_request() * load.max(1.0),
        }
    }

    fn learn(&mut self, rate: f64, seconds: f64, request_seconds: f64, cold_start: f64) {
        self.age += seconds;
        self.arrival_rate.learn(rate, seconds);
        // What would be running now, had no request to wait.
        let life = self.allowed_wait + request_seconds / 2.0;
        let present_load = self.present_rate.add(rate, seconds, life) * request_seconds;
        self.score_due_forecasts(present_load, cold_start, seconds);
        if self.age > WARM_UP {
            let load = self.arrival_rate.after(cold_start) * request_seconds;
            self.unscored.push_back(Made { age: self.age, load });
        }
    }

    fn score_due_forecasts(&mut self, present_load: f64, cold_start: f64, seconds: f64) {
        while let Some(made) = self.unscored.pop_front_if(|made| self.age - made.age >= cold_start)
        {
            self.squared_error.add((present_load - made.load).powi(2), seconds, ERROR_MEMORY);
            self.size.add(made.load.max(1.0), seconds, ERROR_MEMORY);
        }
    }

    /// Poisson's, which is 1, gives way to the measured one as forecasts come due.
    fn variance_per_request(&self) -> f64 {
        let (Some(squared_error), Some(size)) = (self.squared_error.get(), self.size.get()) else {
            return 1.0;
        };
        let trust = (self.squared_error.weight() / WARM_UP).min(1.0);
        trust * (squared_error / size) + 1.0 - trust
    }
}
