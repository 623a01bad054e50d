//! Logs a fault once, when it begins, and once more when it ends.

use std::fmt::Display;
use std::sync::Arc;

use parking_lot::Mutex;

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

/// What has been logged of one GPU. It outlasts a session, so that opening NVML anew repeats
/// nothing.
pub struct GpuTroubles {
    pub reading: Mutex<Trouble>,
    pub sharing: Mutex<Trouble>,
}

impl GpuTroubles {
    pub fn of(index: u32) -> Arc<Self> {
        let reading = Trouble::with(format_args!("GPU {index}"));
        let sharing = Trouble::with(format_args!("shares of GPU {index}"));
        Arc::new(Self { reading: reading.into(), sharing: sharing.into() })
    }
}
