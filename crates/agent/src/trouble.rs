//! Logs a fault once, when it begins, and once more when it ends.

use std::collections::BTreeSet;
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

/// What a driver or a sharing scheme always does, or does on and off.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quirk {
    SamplesAreNoShares,
    MemoryIsNoShares,
    NoSamples,
    OnlyNewerSamples,
    WideRecords,
    NoMemoryTotal,
    MistypedTemperature,
    NoPlacement,
    VirtualIds,
    Reservation,
}

impl Quirk {
    fn text(self) -> &'static str {
        match self {
            Self::SamplesAreNoShares => {
                "the processes' samples do not add up to the device's utilisation; while that is \
                 so, each pod gets the device's"
            }
            Self::MemoryIsNoShares => {
                "the processes' memory does not add up to the device's; while that is so, each pod \
                 gets the device's"
            }
            Self::NoSamples => {
                "the driver has no samples of processes, so each pod gets the device's utilisation"
            }
            Self::OnlyNewerSamples => "samples of processes come only from NVML's newer call",
            Self::WideRecords => "the driver writes process records of 32 bytes, not 24",
            Self::NoMemoryTotal => "the device has no memory total, so a pod gets its processes'",
            Self::MistypedTemperature => {
                "the driver calls the memory temperature a double, wrongly"
            }
            Self::NoPlacement => {
                "NVML does not say where a MIG instance lies, so one from DRA gets no pod; that \
                 takes a privileged agent (agent.mig)"
            }
            Self::VirtualIds => {
                "HAMi or Volcano shares it, whose ids may be of another GPU, so no pod is named; \
                 the server reads their monitor"
            }
            Self::Reservation => {
                "KAI has reserved it, so only pods with a process on it are named; that takes \
                 agent.perPodShares"
            }
        }
    }
}

/// What has been logged of one GPU. It outlasts a session, so that opening NVML anew repeats
/// nothing.
pub struct GpuTroubles {
    pub reading: Mutex<Trouble>,
    pub sharing: Mutex<Trouble>,
    index: u32,
    quirks: Mutex<BTreeSet<Quirk>>,
}

impl GpuTroubles {
    pub fn of(index: u32) -> Arc<Self> {
        let reading = Trouble::with(format_args!("GPU {index}"));
        let sharing = Trouble::with(format_args!("shares of GPU {index}"));
        Arc::new(Self {
            reading: reading.into(),
            sharing: sharing.into(),
            index,
            quirks: Mutex::default(),
        })
    }

    pub fn note(&self, quirk: Quirk) {
        if self.quirks.lock().insert(quirk) {
            tracing::warn!(gpu = self.index, cause = quirk.text(), "quirk");
        }
    }
}
