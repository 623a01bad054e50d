//! The requests that arrive each second: steady while it is steady, and quick to follow a change.

use super::average::Average;

/// How many standard errors a quicker average must differ by to be believed.
const SIGNIFICANT_RISE: f64 = 1.5;
const SIGNIFICANT_FALL: f64 = 1.8;
const SIGNIFICANT_TREND: f64 = 1.1;
const BURSTINESS_MEMORY: f64 = 3600.0;

pub struct ArrivalRate {
    steady: Mean,
    slow: Mean,
    quick: Mean,
    quickest: Mean,
    /// Of one second's arrivals. For Poisson arrivals the two are equal.
    variance: Average,
    mean: Average,
}

/// The rate's average over the seconds that it remembers.
struct Mean {
    memory: f64,
    average: Average,
}

impl Mean {
    fn over(memory: f64) -> Self {
        Self { memory, average: Average::default() }
    }

    fn rate(&self) -> f64 {
        self.average.value()
    }
}

impl Default for ArrivalRate {
    fn default() -> Self {
        Self {
            steady: Mean::over(450.0),
            slow: Mean::over(180.0),
            quick: Mean::over(75.0),
            quickest: Mean::over(30.0),
            variance: Average::default(),
            mean: Average::default(),
        }
    }
}

impl ArrivalRate {
    pub fn learn(&mut self, rate: f64, seconds: f64) {
        for mean in [&mut self.steady, &mut self.slow, &mut self.quick, &mut self.quickest] {
            mean.average.add(rate, seconds, mean.memory);
        }
        // Over independent seconds, these two differ with a variance of about 0.3 / 30 of a
        // second's own.
        let difference = self.quickest.rate() - self.slow.rate();
        let variance = difference.powi(2) * self.quickest.average.weight() / 0.3;
        self.variance.add(variance, seconds, BURSTINESS_MEMORY);
        self.mean.add(self.slow.rate(), seconds, BURSTINESS_MEMORY);
    }

    /// The rate to expect this many seconds from now.
    pub fn after(&self, seconds: f64) -> f64 {
        let level = self.level();
        // The level itself lags by at least the quickest average's memory.
        level + self.slope(level) * (seconds + self.quickest.memory)
    }

    /// The steadiest average, moved as far as each quicker one contradicts it.
    fn level(&self) -> f64 {
        let mut level = self.steady.rate();
        for quicker in [&self.slow, &self.quick, &self.quickest] {
            let error = self.standard_error(level, quicker.average.weight());
            let at_least = quicker.rate() - SIGNIFICANT_RISE * error;
            let at_most = quicker.rate() + SIGNIFICANT_FALL * error;
            level = level.max(at_least).min(at_most);
        }
        level
    }

    /// The part of a rise that is beyond doubt, for each second. On a ramp, each average lags by
    /// its memory.
    fn slope(&self, level: f64) -> f64 {
        let doubt = SIGNIFICANT_TREND * self.standard_error(level, self.quick.memory);
        let rise = (self.quick.rate() - self.slow.rate() - doubt).max(0.0);
        rise / (self.slow.memory - self.quick.memory)
    }

    /// Of an average with this memory, while the true rate is `level`.
    fn standard_error(&self, level: f64, memory: f64) -> f64 {
        let burstiness = self.variance.value() / (self.mean.value() + 1e-9);
        let least_level = 0.5 / memory;
        (burstiness * level.max(least_level) / (2.0 * memory)).sqrt()
    }
}
