//! How a pod's tokens slow down with the requests that it runs: a straight line, fitted to what all
//! pods have shown.

use gpuscale_fleet::rates::Average;
use gpuscale_fleet::tuning;

use crate::input::Pace;
use crate::traffic::Stretch;

#[derive(Default)]
pub struct Slowdown {
    pace: Option<Pace>,
    /// What another leader, or another template, had.
    earlier: Option<Pace>,
    /// A lone request's pace, as of when the pods last showed it. Those that have only ever been full
    /// do not, however slow they are.
    proven_alone: Option<f64>,
    /// A lone request's time is the hardware's and the model's. What each other one adds changes
    /// sooner, with the length of the prompts.
    long: Moments,
    short: Moments,
}

/// The means that a least-squares line is made from. `others` are the running requests but one.
#[derive(Default)]
struct Moments {
    others: Average,
    pace: Average,
    others_squared: Average,
    product: Average,
}

impl Moments {
    fn add(&mut self, stretch: Stretch, weight: f64, memory: f64) {
        let others = stretch.running - 1.0;
        self.others.add(others, weight, memory);
        self.pace.add(stretch.pace, weight, memory);
        self.others_squared.add(others * others, weight, memory);
        self.product.add(others * stretch.pace, weight, memory);
    }

    fn variance(&self) -> f64 {
        (self.others_squared.value() - self.others.value().powi(2)).max(0.0)
    }

    /// As a variance.
    fn guess_weight(&self) -> f64 {
        (tuning().guess_weight * (self.others.value() + 1.0)).powi(2)
    }
}

impl Slowdown {
    pub fn new(stored: Option<Pace>, is_proven: bool) -> Self {
        let is_plausible = |pace: &Pace| {
            (1e-5..600.0).contains(&pace.alone) && (0.0..600.0).contains(&pace.for_each_other)
        };
        let earlier = stored.filter(is_plausible);
        let proven_alone = earlier.filter(|_| is_proven).map(|pace| pace.alone);
        Self { pace: earlier, earlier, proven_alone, ..Self::default() }
    }

    pub fn pace(&self) -> Option<Pace> {
        self.pace
    }

    /// The most requests with which a token takes no longer. A limit that is out of reach limits
    /// nothing, or it would take every replica there is.
    pub fn most_within(&self, limit: f64) -> Option<f64> {
        let Pace { alone, for_each_other } =
            self.pace.filter(|_| self.alone_over(limit).is_none())?;
        let on_line = 1.0 + (limit - alone) / for_each_other;
        Some(on_line.max(1.0 + self.short.others.value() / tuning().reach))
    }

    /// A lone request's pace, if that is known to pass the limit.
    pub fn alone_over(&self, limit: f64) -> Option<f64> {
        self.proven_alone.filter(|alone| *alone >= limit)
    }

    pub fn is_proven(&self) -> bool {
        self.proven_alone.is_some()
    }

    /// What was learned stands until the pods show otherwise.
    pub fn doubt(&mut self) {
        *self = Self::new(self.pace, false);
    }

    /// `weight` is in seconds of the whole fleet.
    pub fn learn(&mut self, mut stretch: Stretch, weight: f64) {
        let fitted = self.pace.filter(|_| self.long.pace.get().is_some());
        if let Some(expected) = fitted.map(|pace| pace.at(stretch.running)) {
            stretch.pace = stretch.pace.clamp(expected / tuning().reach, expected * tuning().reach);
        }
        self.long.add(stretch, weight, 2.0 * tuning().long_memory);
        self.short.add(stretch, weight, tuning().recent);
        let line = self.long_line();
        self.pace = Some(self.with_recent_slope(line));

        self.proven_alone = match self.proven_alone {
            _ if self.shows_alone() => Some(line.alone),
            earlier => earlier.map(|alone| alone.min(stretch.pace)),
        };
    }

    fn shows_alone(&self) -> bool {
        self.long.others.value() <= 2.0 || self.long.variance() >= 2.0 * self.long.guess_weight()
    }

    fn long_line(&self) -> Pace {
        let others = self.long.others.value();
        let pace = self.long.pace.value();
        let covariance = self.long.product.value() - others * pace;

        // Until the pods have been seen at different loads, a lone request is taken to be as fast as
        // it was earlier, or else twice as fast as these.
        let earlier = self.proven_alone.filter(|_| !self.shows_alone());
        let earlier = earlier.or(self.earlier.map(|earlier| earlier.alone));
        let alone = earlier.map_or(pace / 2.0, |alone| alone.min(pace));
        let guess = (pace - alone) / (others + 1.0);
        let trust = self.long.guess_weight();
        let slope = (covariance + trust * guess) / (self.long.variance() + trust);
        let slope = slope.clamp(0.0, 0.95 * pace / others.max(1.0));
        Pace { alone: pace - slope * others, for_each_other: slope }
    }

    /// Pods that are nearly empty say little of the slope.
    fn with_recent_slope(&self, long: Pace) -> Pace {
        let Moments { others, others_squared, product, .. } = &self.short;
        let trust = 0.1 * self.long.others_squared.value() + 1.0;
        let shown = product.value() - long.alone * others.value();
        let slope = (shown + trust * long.for_each_other) / (others_squared.value() + trust);
        Pace { for_each_other: slope.max(0.0), ..long }
    }
}
