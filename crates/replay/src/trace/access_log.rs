//! The lines of the gateway's `--access-log`.

use std::borrow::Cow;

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
    pub fn seconds_at_pod<'a>(
        &mut self,
        text_of: impl Fn(&str) -> Option<Cow<'a, str>>,
    ) -> Option<f64> {
        let seconds = |key: &str| text_of(key)?.trim().parse::<f64>().ok();
        let (all, held) = (seconds(Self::DURATION)?, seconds("heldSeconds")?);
        if text_of("pod").is_some() {
            self.last_duration = all - held;
        }
        Some(self.last_duration)
    }
}
