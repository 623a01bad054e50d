//! How much work a request is, by Little's law: the work that is done each second, over the requests
//! that end in one. The unit is the caller's.

use gpuscale_fleet::rates::Average;
use gpuscale_fleet::tuning;

use super::plausible;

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
    fn get(&self) -> Option<f64> {
        let length = self.work.get()? / self.completion_rate.get()?;
        (self.completion_rate.events() >= tuning().enough).then(|| length.max(1e-3))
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
            work: Average::starting_at(stored, tuning().settling),
            completion_rate: Average::starting_at(stored.map(|_| 1.0), tuning().settling),
        };
        Self { steady, quick: Ratio::default() }
    }

    /// `None` until enough requests have ended. The steady figure is moved as far as the quick one
    /// contradicts it, since answers can become longer from one minute to the next.
    pub fn get(&self) -> Option<f64> {
        let steady = self.steady.get()?;
        let Some(quick) = self.quick.get() else { return Some(steady) };
        let room = 1.0 + tuning().ramp_error + 3.0 / self.quick.completion_rate.events().sqrt();
        Some(steady.clamp(quick / room, quick * room))
    }

    /// What was learned counts for as little as a stored figure.
    pub fn doubt(&mut self) {
        *self = Self::new(self.get());
    }

    pub fn learn(&mut self, work: f64, completion_rate: f64, seconds: f64) {
        self.steady.add(work, completion_rate, seconds, tuning().long_memory);
        self.quick.add(work, completion_rate, seconds, tuning().recent);
    }
}
