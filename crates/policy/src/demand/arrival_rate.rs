//! The work that arrives each second: steady while it is steady, and quick to follow a change.

use gpuscale_fleet::rates::Average;
use gpuscale_fleet::tuning;

#[derive(Default)]
pub struct ArrivalRate {
    /// The quickest first.
    averages: [Average; 4],
    /// Of one second's arrivals. Their ratio is one request's work, for Poisson arrivals of one size.
    variance: Average,
    mean: Average,
}

fn memory(position: usize) -> f64 {
    tuning().settling * tuning().memory_step.powi(position as i32)
}

impl ArrivalRate {
    pub fn learn(&mut self, rate: f64, seconds: f64) {
        for (position, average) in self.averages.iter_mut().enumerate() {
            average.add(rate, seconds, memory(position));
        }
        // Over independent seconds, these two differ with a variance of about 0.3 / 30 of a
        // second's own.
        let [quickest, _, slow, _] = self.averages;
        let variance = (quickest.value() - slow.value()).powi(2) * quickest.weight() / 0.3;
        self.variance.add(variance, seconds, 2.0 * tuning().long_memory);
        self.mean.add(slow.value(), seconds, 2.0 * tuning().long_memory);
    }

    /// The rate to expect this many seconds from now. `request` is the work of one.
    pub fn after(&self, seconds: f64, request: f64) -> f64 {
        let tuning = tuning();
        let burstiness = self.variance.value() / (self.mean.value().max(0.0) + 1e-9);
        let standard_error = |level: f64, memory: f64| {
            (burstiness * level.max(0.5 * request / memory) / (2.0 * memory)).sqrt()
        };
        // The steadiest average, moved as far as each quicker one contradicts it.
        let [quickest, quick, slow, steady] = self.averages;
        let level = [slow, quick, quickest].iter().fold(steady.value(), |level, quicker| {
            let error = standard_error(level, quicker.weight());
            let at_least = quicker.value() - tuning.significant_rise * error;
            level.max(at_least).min(quicker.value() + tuning.significant_fall * error)
        });
        // On a ramp each average lags by its memory, and the level by at least the quickest's.
        let doubt = tuning.significant_trend * standard_error(level, memory(1));
        let slope = (quick.value() - slow.value() - doubt).max(0.0) / (memory(2) - memory(1));
        (level + slope * (seconds + memory(0))).max(0.0)
    }
}
