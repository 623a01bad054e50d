//! What turns samples into figures that can be believed (safety rule 2).

use crate::tuning::tuning;

/// A moving average that forgets exponentially. Until it has as much weight as its memory holds, it
/// is a plain mean, so that its first value does not linger.
#[derive(Clone, Copy, Debug, Default)]
pub struct Average {
    value: f64,
    weight: f64,
}

impl Average {
    pub fn starting_at(value: Option<f64>, weight: f64) -> Self {
        value.map(|value| Self { value, weight }).unwrap_or_default()
    }

    /// Gives the new average.
    pub fn add(&mut self, value: f64, weight: f64, memory: f64) -> f64 {
        if weight > 0.0 && value.is_finite() {
            self.weight = (self.weight + weight).min(memory.max(weight));
            self.value += (value - self.value) * weight / self.weight;
        }
        self.value
    }

    /// 0 until something has been added.
    pub fn value(&self) -> f64 {
        self.value
    }

    pub fn get(&self) -> Option<f64> {
        (self.weight > 0.0).then_some(self.value)
    }

    pub fn weight(&self) -> f64 {
        self.weight
    }

    /// Of a rate: the events that it rests on.
    pub fn events(&self) -> f64 {
        self.value * self.weight
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counter {
    last: Option<f64>,
    /// Where it stood before it fell, until it is there again.
    fell_from: Option<f64>,
}

impl Counter {
    /// Gives the increase, or `None` where the samples say nothing of it. A counter that falls has
    /// begun anew, or shows a wrong figure for a while and is then back.
    pub fn advance(&mut self, value: f64) -> Option<f64> {
        let last = self.last.replace(value)?;
        if value < last {
            self.fell_from = Some(last);
            return None;
        }
        Some(value - self.fell_from.take_if(|height| value >= *height).unwrap_or(last))
    }
}

/// Whether a count is too far over what bears it out to be believed without a second sample.
pub fn is_spike(count: f64, support: f64) -> bool {
    count > tuning().spike * (support + 2.0)
}

/// 0 where there are too few.
pub fn two_highest(figures: impl Iterator<Item = f64>) -> (f64, f64) {
    figures.fold((0.0, 0.0), |(highest, second): (f64, f64), figure| {
        (highest.max(figure), second.max(figure.min(highest)))
    })
}

/// How long something has held without a break.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spell(pub f64);

impl Spell {
    /// Gives its length.
    pub fn note(&mut self, holds: bool, seconds: f64) -> f64 {
        self.0 = if holds { self.0 + seconds } else { 0.0 };
        self.0
    }
}
