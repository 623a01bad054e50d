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
    before_loss: Option<u32>,
}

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

    pub fn kept(&self) -> u32 {
        self.peaks.iter().map(|peak| peak.replicas).max().unwrap_or(0)
    }

    /// What may be remembered of a steady load. After a loss of pods that is no more than before it, since
    /// not every metric can tell a backlog from the load.
    pub(crate) fn credible(&mut self, pods: u32, has_lost_pods: bool) -> u32 {
        self.before_loss = has_lost_pods.then(|| self.before_loss.unwrap_or(self.kept()));
        pods.min(self.before_loss.unwrap_or(pods))
    }
}
