//! Keeps one wrong sample out of the estimates (safety rule 2).
//!
//! A figure is believed if something bears it out: what any pod has lately been believed to have,
//! the pod's own last samples, or another pod's sample of now. A real rise is borne out by its
//! second sample.

use gpuscale_fleet::rates::two_highest;
use gpuscale_fleet::tuning;

/// What the fleet says of one figure.
#[derive(Clone, Copy, Default)]
pub struct Support {
    believed_peak: f64,
    second_highest: f64,
}

impl Support {
    /// `present` are the pods' raw figures, or none if pods cannot vouch for each other.
    pub fn renew(&mut self, seconds: f64, present: impl Iterator<Item = f64>) {
        self.believed_peak *= 1.0 - seconds / tuning().study;
        (_, self.second_highest) = two_highest(present);
    }
}

/// One figure of one pod.
#[derive(Clone, Copy, Default)]
pub struct Vetted {
    /// Newest first.
    raw: [f64; 4],
    believed: Option<f64>,
}

impl Vetted {
    /// `is_wild` is given the figure and its support.
    pub fn add(&mut self, raw: f64, fleet: &mut Support, is_wild: impl Fn(f64, f64) -> bool) {
        let support = self.highest_lately().max(fleet.believed_peak).max(fleet.second_highest);
        let believed = if is_wild(raw, support) { self.believed.unwrap_or(support) } else { raw };
        self.raw.rotate_right(1);
        self.raw[0] = raw;
        self.believed = Some(believed);
        fleet.believed_peak = fleet.believed_peak.max(believed);
    }

    pub fn believed(&self) -> f64 {
        self.believed.unwrap_or(0.0)
    }

    pub fn newest(&self) -> f64 {
        self.raw[0]
    }

    pub fn is_sound(&self) -> bool {
        self.believed() == self.newest()
    }

    /// Of the raw samples, so one that is wrongly low does not count.
    pub fn highest_lately(&self) -> f64 {
        self.raw.into_iter().fold(0.0, f64::max)
    }
}
