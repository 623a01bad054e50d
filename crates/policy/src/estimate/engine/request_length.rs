//! How much work a request is, by Little's law: the work that is done each second, over the requests
//! that end in one. The unit is the caller's.

use super::plausible;
use crate::estimate::average::Average;

/// The seconds that the averages remember, and that a stored figure counts for.
const MEMORY: f64 = 1800.0;
const STORED_WEIGHT: f64 = 30.0;
const QUICK_MEMORY: f64 = 120.0;
/// While the load rises, the work leads the completions, and the quick figure is off by this much.
const RAMP_ERROR: f64 = 0.15;
const FEWEST_COMPLETIONS: f64 = 10.0;

#[derive(Default)]
pub struct RequestLength {
    steady: Ratio,
    quick: Ratio,
}

#[derive(Default)]
struct Ratio {
    work: Average,
    completion_rate: Average,
}

impl Ratio {
    fn completions(&self) -> f64 {
        self.completion_rate.value() * self.completion_rate.weight()
    }

    fn get(&self) -> Option<f64> {
        let length = self.work.get()? / self.completion_rate.get()?;
        (self.completions() >= FEWEST_COMPLETIONS).then(|| length.max(1e-3))
    }

    fn add(&mut self, work: f64, completion_rate: f64, seconds: f64, memory: f64) {
        self.work.add(work, seconds, memory);
        self.completion_rate.add(completion_rate, seconds, memory);
    }
}

impl RequestLength {
    pub fn new(stored: Option<f64>) -> Self {
        let stored = plausible(stored);
        let steady = Ratio {
            work: Average::starting_at(stored, STORED_WEIGHT),
            completion_rate: Average::starting_at(stored.map(|_| 1.0), STORED_WEIGHT),
        };
        Self { steady, quick: Ratio::default() }
    }

    /// `None` until enough requests have ended. The steady figure is moved as far as the quick one
    /// contradicts it, since answers can become longer from one minute to the next.
    pub fn get(&self) -> Option<f64> {
        let steady = self.steady.get()?;
        let Some(quick) = self.quick.get() else { return Some(steady) };
        let room = 1.0 + RAMP_ERROR + 3.0 / self.quick.completions().sqrt();
        Some(steady.clamp(quick / room, quick * room))
    }

    /// What was learned counts for as little as a stored figure.
    pub fn doubt(&mut self) {
        *self = Self::new(self.get());
    }

    pub fn learn(&mut self, work: f64, completion_rate: f64, seconds: f64) {
        self.steady.add(work, completion_rate, seconds, MEMORY);
        self.quick.add(work, completion_rate, seconds, QUICK_MEMORY);
    }
}
