//! Which of the present replicas stay, though the load does not need them now.

use gpuscale_fleet::tuning;

pub fn seconds(cold_start: f64) -> f64 {
    (tuning().hold_starts * cold_start).max(tuning().study)
}

#[derive(Default)]
pub struct Hold {
    /// The seconds that count toward a hold. It stands still in doubt.
    clock: f64,
    /// Only those that can still be the highest.
    peaks: Vec<Peak>,
    sharing: Peak,
}

#[derive(Default)]
struct Peak {
    until: f64,
    replicas: u32,
}

impl Hold {
    pub fn pass(&mut self, seconds: f64) {
        self.clock += seconds;
        self.peaks.retain(|peak| peak.until >= self.clock);
    }

    /// So many replicas stay for so long.
    pub fn keep(&mut self, replicas: u32, seconds: f64) {
        let until = self.clock + seconds;
        if !self.peaks.iter().any(|peak| peak.replicas >= replicas && peak.until >= until) {
            self.peaks.retain(|peak| peak.replicas > replicas || peak.until > until);
            self.peaks.push(Peak { until, replicas });
        }
    }

    /// Of the other workloads' pods that take a part of its requests. Gives how many have just gone.
    pub(crate) fn note_sharing(&mut self, pods: u32) -> u32 {
        if pods >= self.sharing.replicas || self.sharing.until < self.clock {
            self.sharing = Peak { until: self.clock + tuning().settling, replicas: pods };
        }
        self.sharing.replicas - pods
    }

    pub fn kept(&self) -> u32 {
        self.highest().map_or(0, |peak| peak.replicas)
    }

    /// Until it keeps fewer.
    pub(crate) fn seconds_left(&self) -> f64 {
        self.highest().map_or(0.0, |peak| peak.until - self.clock)
    }

    fn highest(&self) -> Option<&Peak> {
        self.peaks.iter().max_by_key(|peak| peak.replicas)
    }
}
