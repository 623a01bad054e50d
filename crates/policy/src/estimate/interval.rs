//! What one pod did between two of its own samples.

use crate::input::Load;

/// One pod's queue at one time.
#[derive(Clone, Copy)]
pub struct QueueSample {
    pub time: f64,
    pub running: f64,
    pub waiting: f64,
    pub completed: Option<f64>,
    waits: Option<Waits>,
}

/// Requests whose wait has become known, and the late ones among them.
#[derive(Clone, Copy, Default)]
pub struct Waits {
    pub judged: f64,
    pub late: f64,
}

#[derive(Clone, Copy)]
pub struct Interval {
    pub before: QueueSample,
    pub after: QueueSample,
}

impl QueueSample {
    pub fn of(load: &Load<'_>, allowed_wait: f64) -> Self {
        let Load { time, running, waiting, completed, .. } = *load;
        Self { time, running, waiting, completed, waits: count_waits(load.waits, allowed_wait) }
    }

    pub fn in_flight(&self) -> f64 {
        self.running + self.waiting
    }
}

impl Interval {
    pub fn seconds(&self) -> f64 {
        self.after.time - self.before.time
    }

    /// With no counter, a fall in the gauges is the least that can have ended.
    pub fn completed(&self) -> f64 {
        let counters = self.before.completed.zip(self.after.completed);
        let counted = counters.and_then(|(before, after)| rise(before, after));
        counted.unwrap_or(0.0).max(-self.growth())
    }

    pub fn arrived(&self) -> f64 {
        self.completed() + self.growth()
    }

    /// What it ran at both ends, which takes two samples to be wrong.
    pub fn running(&self) -> f64 {
        self.before.running.min(self.after.running)
    }

    pub fn kept_a_queue(&self) -> bool {
        self.before.waiting > 0.0 && self.after.waiting > 0.0
    }

    /// `None` where the engine has no histogram that can tell.
    pub fn waits(&self) -> Option<Waits> {
        let before = self.before.waits?;
        let after = self.after.waits?;
        // A histogram that has jumped counts far more requests than there were.
        let most = 3.0 * (self.completed() + self.before.in_flight()) + 10.0;
        let judged = rise(before.judged, after.judged).filter(|judged| *judged <= most)?;
        Some(Waits { judged, late: (after.late - before.late).max(0.0).min(judged) })
    }

    /// Of the requests in flight.
    fn growth(&self) -> f64 {
        self.after.in_flight() - self.before.in_flight()
    }
}

/// A counter that fell has restarted, and says nothing.
fn rise(before: f64, after: f64) -> Option<f64> {
    Some(after - before).filter(|rise| (0.0..1e9).contains(rise))
}

/// The waits in the bucket that `allowed_wait` falls in are taken to be spread evenly. A wait under
/// the histogram's first bound cannot be judged.
fn count_waits(buckets: &[(f64, f64)], allowed_wait: f64) -> Option<Waits> {
    let above = buckets.iter().position(|(bound, _)| *bound > allowed_wait)?;
    let (low, up_to_low) = buckets[above.checked_sub(1)?];
    let (high, up_to_high) = buckets[above];
    let (_, all) = *buckets.last()?;
    let in_time_above_low = (up_to_high - up_to_low) * (allowed_wait - low) / (high - low);
    Some(Waits { judged: all, late: all - up_to_low - in_time_above_low })
}
