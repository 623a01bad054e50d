//! Logs a fault once, when it begins, and once more when it ends.

use std::fmt::Display;

pub struct Trouble {
    subject: String,
    cause: Option<String>,
}

impl Trouble {
    pub fn with(subject: impl Display) -> Self {
        Self { subject: subject.to_string(), cause: None }
    }

    /// Only the first cause of a spell is logged: a kubelet that restarts fails in several ways in
    /// turn.
    pub fn report(&mut self, cause: impl Display) {
        if self.cause.is_none() {
            tracing::warn!(
                subject = self.subject,
                cause = self.cause.insert(cause.to_string()).as_str(),
                "fault"
            );
        }
    }

    pub fn clear(&mut self) {
        if self.cause.take().is_some() {
            tracing::info!(subject = self.subject, "recovered");
        }
    }
}
