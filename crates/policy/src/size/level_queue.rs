//! Where clients give up, a queue stays level under any load, and those who gave up are counted
//! nowhere. So a level queue is no proof that the pods just keep up.

use crate::estimate::Average;

/// In seconds.
const LEVEL_AFTER: f64 = 20.0;

#[derive(Default)]
pub struct LevelQueue {
    mean: Average,
    level_for: f64,
}

impl LevelQueue {
    /// Says whether there is one.
    pub fn look(&mut self, waiting: f64, seconds: f64) -> bool {
        let mean = self.mean.add(waiting, seconds, LEVEL_AFTER / 2.0);
        let is_near_mean = (waiting - mean).abs() <= 0.05 * mean + 2.0 * mean.sqrt();
        self.level_for = if is_near_mean && mean >= 1.0 { self.level_for + seconds } else { 0.0 };
        self.level_for >= LEVEL_AFTER
    }
}
