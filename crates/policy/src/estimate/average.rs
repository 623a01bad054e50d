//! A moving average that forgets exponentially.

/// Until it has as much weight as its memory holds, it is a plain mean, so that its first value
/// does not linger.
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
}
