//! The latest that is known of the node, written by the readers and read by the page.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpuscale_core::catalog::field::Field;
use parking_lot::Mutex;

use crate::Settings;
use crate::device_id::DeviceId;
use crate::holders::{Holders, PodName};

pub const MIB: f64 = 1_048_576.0;
/// How often each GPU and the kubelet are read.
pub const PERIOD: Duration = Duration::from_secs(1);
/// A reading older than this is not served: its sampler is stuck in NVML.
pub const FRESH: Duration = Duration::from_secs(3);

/// The time from the end of a GPU's read to the start of the next, which is on the node's tick
/// where that can be.
pub fn pause(took: Duration, since_tick: Duration) -> Duration {
    // GPM needs its samples over 100 ms apart. A slow read cannot afford to wait, or its reading
    // would grow too old.
    let shortest = PERIOD / 4;
    if took + shortest > PERIOD {
        shortest
    } else {
        PERIOD.saturating_sub(since_tick).max(shortest)
    }
}

pub struct Node {
    pub settings: Settings,
    /// The driver's version, while NVML is open.
    pub driver: Mutex<Option<String>>,
    /// When the thread that opens NVML last went round.
    pub heartbeat: Mutex<Instant>,
    /// By NVML's index.
    pub gpus: Mutex<BTreeMap<u32, Arc<Slot>>>,
    pub holders: Mutex<Holders>,
}

/// Where one sampler leaves its result.
pub struct Slot(Mutex<(Instant, Status)>);

#[derive(Clone)]
pub enum Status {
    Starting,
    Read(Arc<Gpu>),
    Failed,
    Hung,
}

/// One reading of one physical GPU.
pub struct Gpu {
    pub uuid: String,
    pub model: String,
    pub bus_id: String,
    /// The start of the time that the reading covers.
    pub since: Instant,
    /// The whole GPU, or each of its MIG instances.
    pub parts: Vec<Part>,
}

#[derive(Default)]
pub struct Part {
    /// A MIG instance's id and profile.
    pub instance: Option<(u32, String)>,
    /// Every id by which the kubelet may know this part.
    pub ids: Vec<DeviceId>,
    /// A value, or why there is none.
    pub values: Vec<(Field, Result<f64, &'static str>)>,
    pub shares: Shares,
    /// Pods that use it, though the kubelet does not say so.
    pub guests: BTreeSet<PodName>,
}

impl Part {
    pub fn value(&self, field: &Field) -> Option<f64> {
        self.values.iter().find(|(other, _)| other == field)?.1.ok()
    }
}

/// For each field that can be split, the value of every pod that shares the device.
pub type Shares = BTreeMap<Field, BTreeMap<PodName, f64>>;

impl Node {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            heartbeat: Instant::now().into(),
            driver: Mutex::default(),
            gpus: Mutex::default(),
            holders: Mutex::default(),
        }
    }
}

impl Slot {
    pub fn new() -> Self {
        Self(Mutex::new((Instant::now(), Status::Starting)))
    }

    /// `began` is when the read began. One that hung halfway is old when it ends.
    pub fn set(&self, began: Instant, status: Status) {
        *self.0.lock() = (began, status);
    }

    pub fn status(&self) -> Status {
        let (began, status) = &*self.0.lock();
        if began.elapsed() > FRESH { Status::Hung } else { status.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quick_reads_find_the_tick_and_slow_ones_stay_fresh() {
        let ms = |millis: u128| Duration::from_millis(millis as u64);
        for (took, mut began) in
            (0..1375).step_by(25).flat_map(|took| [0, 400, 800, 990].map(|began| (took, began)))
        {
            for _ in 0..12 {
                let cycle = ms(took) + pause(ms(took), ms((began + took) % 1000));
                assert!(
                    cycle + ms(took) < FRESH && cycle >= ms(took + 250),
                    "{took} ms from {began}"
                );
                began += cycle.as_millis();
            }
            assert!(took > 700 || began % 1000 == 0, "{took} ms from {began}");
        }
    }
}
