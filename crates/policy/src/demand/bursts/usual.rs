//! The traffic between the bursts.

use gpuscale_fleet::rates::Average;
use gpuscale_fleet::tuning;

use super::burst::are_plausible;
use crate::goal::{DAY, HOUR};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UsualTraffic {
    /// Requests a second, lately and over a day.
    pub rate: f64,
    pub day_rate: f64,
    /// The pods that it keeps fully busy.
    pub pods: f64,
    /// The variance of a count of arrivals, over its mean.
    pub dispersion: f64,
}

#[derive(Default)]
pub struct Usual {
    rate: Average,
    day_rate: Average,
    pods: Average,
    dispersion: Average,
}

/// Of Poisson arrivals, in a count that forgets exponentially.
const LEAST_DISPERSION: f64 = 0.5;

impl Usual {
    pub fn new(stored: Option<UsualTraffic>) -> Self {
        let stored =
            stored.filter(|it| are_plausible([it.rate, it.day_rate, it.pods, it.dispersion]));
        let study = tuning().study;
        Self {
            rate: Average::starting_at(stored.map(|it| it.rate), study),
            day_rate: Average::starting_at(stored.map(|it| it.day_rate), DAY / 4.0),
            pods: Average::starting_at(stored.map(|it| it.pods), study),
            dispersion: Average::starting_at(stored.map(|it| it.dispersion), HOUR / 4.0),
        }
    }

    pub fn figures(&self) -> UsualTraffic {
        UsualTraffic {
            rate: self.rate(),
            day_rate: self.day_rate.value().max(0.0),
            pods: self.pods(),
            dispersion: self.dispersion.value(),
        }
    }

    pub fn is_known(&self) -> bool {
        self.rate.weight() >= tuning().study
    }

    pub fn rate(&self) -> f64 {
        self.rate.value().max(0.0)
    }

    pub fn pods(&self) -> f64 {
        self.pods.value()
    }

    /// The part of all requests that so many further ones a second are.
    pub fn share_of(&self, rate: f64) -> f64 {
        rate / (rate + self.day_rate.value().max(1e-9))
    }

    /// By how many the arrivals of so many seconds differ from the usual, by chance.
    pub fn deviation(&self, seconds: f64) -> f64 {
        (self.dispersion.value().max(LEAST_DISPERSION) * (self.rate() * seconds).max(1.0)).sqrt()
    }

    /// `rate` is of the last `window` seconds.
    pub fn learn(&mut self, rate: f64, window: f64, pods: f64, seconds: f64) {
        let count = self.rate.add(rate, seconds, tuning().quiet) * window;
        let dispersion = (rate * window - count).powi(2) / count.max(1.0);
        let most = LEAST_DISPERSION * tuning().burst_onset.powi(2);
        self.dispersion.add(dispersion.min(most), seconds, HOUR);
        self.day_rate.add(rate, seconds, DAY);
        self.pods.add(pods, seconds, tuning().quiet);
    }

    pub fn note_silence(&mut self, seconds: f64) {
        self.day_rate.add(0.0, seconds, DAY);
        self.move_to(0.0, 0.0);
    }

    /// What was taken for a burst has stayed.
    pub fn move_to(&mut self, rate: f64, pods: f64) {
        self.rate = Average::starting_at(Some(rate), tuning().study);
        self.pods = Average::starting_at(Some(pods), tuning().lasting);
    }
}
