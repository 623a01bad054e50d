//! One burst, and what several have in common.

use gpuscale_fleet::tuning;

/// The bursts that a size goes by.
pub const REMEMBERED: usize = 16;
/// One in twenty that is twice as large must not be forgotten before the next.
const REMEMBERED_FOR_VARIANCE: f64 = 48.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Burst {
    pub start: f64,
    /// Until the arrivals were as usual again.
    pub seconds: f64,
    /// Both are beyond the usual traffic's. The pods are those with which it would be in time.
    pub requests: f64,
    pub pods: f64,
    /// Of those requests. Under a floor all count, since nothing shows how they would have fared.
    pub late: f64,
    /// Whether no pod was serving when it came.
    pub was_cold: bool,
    pub sight: Sight,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sight {
    /// It began unseen, or may be a fault's doing, as when clients try again.
    Partial,
    /// Pods failed or went unread while it lasted, so its size may be off.
    Disturbed,
    Clear,
}

/// Means over the latest bursts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Size {
    pub seconds: f64,
    pub requests: f64,
    pub pods: f64,
    pub pods_variance: f64,
    /// The bursts that these rest on.
    pub weight: f64,
}

impl Burst {
    pub(super) fn end(&self) -> f64 {
        self.start + self.seconds
    }

    /// Whether it is not far too small for a job of so many requests.
    pub(super) fn could_be_a_run_of(&self, requests: f64) -> bool {
        tuning().few * self.requests + tuning().enough >= requests
    }

    pub(super) fn is_plausible(&self) -> bool {
        self.start.is_finite() && are_plausible([self.seconds, self.requests, self.pods, self.late])
    }
}

impl Size {
    pub(super) fn of<'a>(bursts: impl IntoIterator<Item = &'a Burst>) -> Self {
        let mut size = Self::default();
        bursts.into_iter().for_each(|burst| size.add(burst));
        size
    }

    /// No single burst moves it far (safety rule 3). Only those that are larger than the mean count
    /// for the variance, and twice, since only they call for a margin.
    pub(super) fn add(&mut self, burst: &Burst) {
        let most = tuning().spike * self.room(1.0) + 1.0;
        let pods = if self.weight >= tuning().few { burst.pods.min(most) } else { burst.pods };
        let error = pods - self.pods;
        self.weight = (self.weight + 1.0).min(REMEMBERED_FOR_VARIANCE);
        let kept = 1.0 - 1.0 / self.weight;
        self.pods_variance =
            kept * (self.pods_variance + 2.0 * error.max(0.0).powi(2) / self.weight);
        let part = 1.0 / self.weight.min(REMEMBERED as f64);
        self.pods += part * error;
        self.seconds += part * (burst.seconds - self.seconds);
        self.requests += part * (burst.requests - self.requests);
    }

    /// Whether a burst is far larger or smaller than these have been.
    pub(super) fn is_surprised_by(&self, burst: &Burst) -> bool {
        let deviations = (burst.pods - self.pods).abs() / self.pods_variance.sqrt();
        deviations > tuning().burst_margin && !are_alike(burst.pods, self.pods)
    }

    /// The pods for the next one, with a margin of so many standard deviations.
    pub(super) fn room(&self, deviations: f64) -> f64 {
        let least = tuning().burst_error * self.pods;
        (self.pods + deviations * (self.pods_variance + least * least).sqrt()).max(0.0)
    }

    pub(super) fn is_plausible(&self) -> bool {
        are_plausible([self.seconds, self.requests, self.pods, self.pods_variance, self.weight])
    }
}

pub(super) fn are_plausible(figures: impl IntoIterator<Item = f64>) -> bool {
    figures.into_iter().all(|figure| (0.0..1e9).contains(&figure))
}

pub(super) fn are_alike(a: f64, b: f64) -> bool {
    a.max(b) <= tuning().outlasting * a.min(b)
}
