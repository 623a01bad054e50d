//! The lines of the gateway's `--access-log`.

use serde_json::{Map, Value};

#[derive(Default)]
pub(super) struct AccessLog {
    /// Of the last request that ran, in seconds.
    last_duration: f64,
}

impl AccessLog {
    /// `kubectl logs` has the gateway's own messages among its requests.
    pub fn is_message(object: &Map<String, Value>) -> bool {
        let module = object.get("target").and_then(Value::as_str);
        object.contains_key("level") && module.is_some_and(|module| module.starts_with("gpuscale"))
    }

    /// Leaves a request's time at its pod as its duration. One that no pod had was wanted all the
    /// same, and is taken to be like the last. A log store may have made text of the numbers, and
    /// dropped the nulls.
    pub fn take_off_time_held(&mut self, object: &mut Map<String, Value>) {
        let seconds = |key: &str| match object.get(key)? {
            Value::String(text) => text.trim().parse().ok(),
            number => number.as_f64(),
        };
        let Some((all, held)) = seconds("durationSeconds").zip(seconds("heldSeconds")) else {
            return;
        };
        if object.get("pod").is_some_and(Value::is_string) {
            self.last_duration = all - held;
        }
        object.insert("durationSeconds".into(), self.last_duration.into());
    }
}
