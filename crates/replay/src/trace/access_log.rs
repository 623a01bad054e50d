//! The lines of the gateway's `--access-log`.

use super::json::Object;

#[derive(Default)]
pub(super) struct AccessLog {
    /// Of the last request that ran, in seconds.
    last_duration: f64,
}

impl AccessLog {
    pub const DURATION: &str = "durationSeconds";

    /// A request's duration without the time that it was held. One that no pod had was wanted all
    /// the same, and is taken to be like the last. A log store may have made text of the numbers,
    /// and dropped the nulls.
    pub fn seconds_at_pod(&mut self, object: &Object) -> Option<f64> {
        let seconds = |key: &str| object.text(key)?.trim().parse::<f64>().ok();
        let (all, held) = (seconds(Self::DURATION)?, seconds("heldSeconds")?);
        if object.text("pod").is_some() {
            self.last_duration = all - held;
        }
        Some(self.last_duration)
    }
}
