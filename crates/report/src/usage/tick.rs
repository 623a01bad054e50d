//! What the series of one device say at one moment (value rules 2, 5 and 8).

use gpuscale_core::catalog::sharing::{Shares, Split};
use gpuscale_core::catalog::{IDLE_PERCENT, field};
use gpuscale_core::parse::stored::Utilization;

use crate::history::TICKS_A_MINUTE;

/// What the series of one holder say at one tick.
#[derive(Clone, Copy, Default)]
pub struct Presence {
    pub is_present: bool,
    /// `None` while it has no good value.
    preference: Option<usize>,
    sum: f32,
    count: f32,
}

impl Presence {
    pub fn add(&mut self, about: &Utilization, percent: Option<f64>) {
        self.is_present = true;
        let Some(percent) = percent.map(|percent| percent as f32) else { return };
        match self.preference {
            Some(best) if best < about.preference => {}
            Some(best) if best == about.preference && about.is_of_engine => {
                self.sum = self.sum.max(percent * self.count);
            }
            // The higher of two scrapes of a duty cycle would be too high on average.
            Some(best) if best == about.preference => {
                self.sum += percent;
                self.count += 1.0;
            }
            _ => {
                *self =
                    Self { preference: Some(about.preference), sum: percent, count: 1.0, ..*self }
            }
        }
    }

    pub fn percent(&self) -> Option<f32> {
        self.preference.map(|_| self.sum / self.count)
    }
}

/// What one pod has of one device at one tick.
#[derive(Clone, Copy)]
pub struct Part {
    /// Of the device.
    pub held: f32,
    /// As its `gpu_utilization`.
    pub percent: Option<f32>,
    /// Whether that is its own share, and not the device's value.
    pub is_own: bool,
}

/// The pods that hold one device at one tick.
#[derive(Clone, Copy, Default)]
pub struct Crowd(pub Shares);

impl Crowd {
    pub fn add(&mut self, own: Presence) {
        if own.is_present {
            self.0.add(own.percent().unwrap_or(0.0).into());
        }
    }

    /// Value rule 8. `whole` is the device's value, which a source has beside true shares.
    pub fn part_of(&self, own: Presence, whole: Option<f32>) -> Option<Part> {
        let held = own.is_present.then(|| 1.0 / self.0.pods as f32)?;
        let split = (self.0.pods > 1).then(|| self.0.split(&field::GPU_UTIL, whole.map(f64::from)));
        let percent = if split == Some(Split::Wrong) { whole } else { own.percent() };
        Some(Part { held, percent, is_own: split == Some(Split::Own) })
    }
}

/// A pause of under a minute between two busy readings is part of the work.
pub fn idle_ticks(parts: &[Option<Part>]) -> Vec<bool> {
    let is_quiet = |part: &Option<Part>| Some(f64::from((*part)?.percent?) < IDLE_PERCENT);
    let quiet = Vec::from_iter(parts.iter().map(is_quiet));
    let mut is_idle = Vec::with_capacity(parts.len());
    for run in quiet.chunk_by(|a, b| a == b) {
        let start = is_idle.len();
        let before = start.checked_sub(1).and_then(|tick| quiet[tick]);
        let after = quiet.get(start + run.len()).copied().flatten();
        let is_pause = run.len() < TICKS_A_MINUTE && before.is_some() && after.is_some();
        is_idle.resize(start + run.len(), run[0] == Some(true) && !is_pause);
    }
    is_idle
}
