//! For how long the gauges of an engine that sets them only now and then can be believed.

use crate::catalog::Fault;
use crate::parse::EngineReadings;

const LONGEST_STILLNESS_MS: i64 = 30_000;

#[derive(Debug, Default)]
pub(super) struct Stillness {
    /// The gauges and the completions, as last seen.
    figures: Vec<Option<f64>>,
    since: i64,
}

impl Stillness {
    /// Takes the values out of readings that have stood still for too long.
    pub fn check(&mut self, engine: &mut EngineReadings, now: i64) {
        let now = engine.readings.first().and_then(|reading| reading.timestamp).unwrap_or(now);
        let gauges = engine.readings.iter().map(|reading| reading.value.ok());
        let figures = Vec::from_iter(gauges.chain([engine.counters.completed]));
        if figures != self.figures {
            *self = Self { figures, since: now };
        } else if now - self.since > LONGEST_STILLNESS_MS {
            engine.readings.iter_mut().for_each(|it| it.value = Err(Fault::StandsStill));
        }
    }
}
