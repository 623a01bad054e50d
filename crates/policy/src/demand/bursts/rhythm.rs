//! Bursts that come at even gaps, as a job's do. Each of them is a run.

use gpuscale_fleet::tuning;

use super::burst::{Burst, REMEMBERED, Sight, Size, are_alike, are_plausible};
use super::period;
use super::strays::LONGEST_MEMORY;

/// A run adds one, and a miss takes two. So it outlasts a weekend, and not a job that now runs half
/// as often.
const MOST_TRUST: f64 = 7.0;
/// Until it has been borne out, it outlasts one miss.
const FIRST_TRUST: f64 = 3.0;
const COST_OF_A_MISS: f64 = 2.0;
/// With less, one that stops coming is forgotten, and not waited for at another time.
const TRUST_TO_MOVE: f64 = 5.0;
/// Of the period. A rhythm that needs as much is only picking up bursts that come by chance.
const MOST_SLACK: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rhythm {
    pub period: f64,
    /// When the last run should have begun, going by it and those before.
    pub last: f64,
    /// The root mean square of the errors in their times, and the runs that it rests on.
    pub jitter: f64,
    pub runs: f64,
    /// As of the last run.
    pub trust: f64,
    pub size: Size,
    /// The last run, if it was far from that size. A second like it shows that the job has changed.
    pub surprise: Option<Burst>,
    /// Whether the pods have changed since the last run. Then one such run is enough.
    pub is_doubted: bool,
}

impl Rhythm {
    /// The runs are in order of time.
    pub(super) fn of(period: f64, runs: &[Burst]) -> Option<Self> {
        let (first, others) = runs.split_first()?;
        let size = Size::of([first]);
        let mut rhythm = Self {
            period,
            last: first.start,
            jitter: 0.0,
            runs: 1.0,
            trust: 0.0,
            size,
            surprise: None,
            is_doubted: false,
        };
        others.iter().for_each(|run| rhythm.learn(run));
        Some(Self { trust: FIRST_TRUST, ..rhythm })
    }

    pub(super) fn is_plausible(&self) -> bool {
        period::range().contains(&self.period)
            && self.last.is_finite()
            && self.runs >= 1.0
            && self.trust <= MOST_TRUST
            && are_plausible([self.jitter, self.runs, self.trust])
            && self.size.is_plausible()
    }

    /// Its pods are Ready this long before a run is due. Few runs say little of the period.
    pub(super) fn slack(&self) -> f64 {
        let tuning = tuning();
        let for_jitter = tuning.rhythm_jitters * self.jitter * (1.0 + tuning.few / self.runs);
        let for_period = self.period / 100.0 / (self.runs - 1.0).max(1.0);
        (tuning.lasting + for_jitter + for_period).min(MOST_SLACK * self.period)
    }

    /// A burst that begins this near to a run's time is that run.
    fn tolerance(&self) -> f64 {
        (2.0 * self.slack()).min(MOST_SLACK * self.period)
    }

    fn misses(&self, now: f64) -> f64 {
        ((now - self.tolerance() - self.last) / self.period).floor().max(0.0)
    }

    /// Of the first run that has neither come nor been missed.
    pub(super) fn due(&self, now: f64) -> f64 {
        self.last + (self.misses(now) + 1.0) * self.period
    }

    fn trust_at(&self, now: f64) -> f64 {
        self.trust - COST_OF_A_MISS * self.misses(now)
    }

    /// Whether pods are ordered for it.
    pub(super) fn is_kept(&self, now: f64) -> bool {
        self.trust_at(now) > 0.0
    }

    /// One from the future is of a clock that has been set back.
    pub(super) fn is_forgotten(&self, now: f64) -> bool {
        let may_come_back = self.trust >= TRUST_TO_MOVE && now - self.last < LONGEST_MEMORY;
        !(self.is_kept(now) || may_come_back) || self.last > now + self.period
    }

    /// Whether a run is due in a burst that has lasted from `start` until `now`.
    pub(super) fn is_within(&self, start: f64, now: f64) -> bool {
        self.due(start) <= now.max(start + self.tolerance())
    }

    /// Whether one of its runs may fall together with the other's run at this time.
    pub(super) fn may_meet(&self, other: &Self, time: f64) -> bool {
        let slack = self.slack() + other.slack();
        let earliest = time - slack - self.size.seconds;
        let first =
            self.last + ((earliest - self.last) / self.period).ceil().max(1.0) * self.period;
        first <= time + slack + other.size.seconds
    }

    pub(super) fn may_be_in(&self, burst: &Burst) -> bool {
        let is_large_enough = burst.could_be_a_run_of(self.size.requests);
        self.is_kept(burst.start)
            && self.is_within(burst.start, burst.end())
            && (is_large_enough || burst.sight == Sight::Partial)
    }

    pub(super) fn begins_with(&self, burst: &Burst) -> bool {
        self.due(burst.start) - burst.start <= self.tolerance()
    }

    /// Moves the time and the period as a least-squares line through the runs would. The time follows
    /// more closely, for a job that pauses between its runs and so drifts.
    pub(super) fn learn(&mut self, run: &Burst) {
        let periods = ((run.start - self.last) / self.period).round().max(1.0);
        let due = self.last + periods * self.period;
        let error = run.start - due;
        let gain = if self.slack() < MOST_SLACK * self.period { 1.0 } else { -1.0 };
        self.trust = (self.trust_at(run.start) + gain).clamp(0.0, MOST_TRUST);
        self.runs = (self.runs + 1.0).min(REMEMBERED as f64);
        let pairs = self.runs * (self.runs + 1.0);
        self.last = due + error * ((4.0 * self.runs - 2.0) / pairs).max(0.5);
        let period = self.period + error / periods * 6.0 / pairs;
        self.period = period.clamp(*period::range().start(), *period::range().end());
        let variance = self.jitter.powi(2);
        self.jitter = (variance + (error * error - variance) / (self.runs - 1.0)).sqrt();
        // Its own size may be what has overloaded the pods.
        if run.sight == Sight::Clear || run.pods > self.size.pods {
            self.learn_size(run);
        }
    }

    fn learn_size(&mut self, run: &Burst) {
        let is_doubted = std::mem::take(&mut self.is_doubted);
        let last = self.surprise.take().filter(|last| are_alike(last.pods, run.pods));
        if (is_doubted || last.is_some()) && !are_alike(run.pods, self.size.pods) {
            self.size = Size::of(last.iter().chain([run]));
        } else {
            self.surprise = self.size.is_surprised_by(run).then_some(*run);
            self.size.add(run);
        }
    }

    /// A run that was due between these times costs only half if it may have come unseen.
    pub(super) fn excuse(&mut self, from: f64, to: f64, watched_for: f64) {
        if self.is_kept(from) && watched_for < 2.0 * self.tolerance() {
            let unseen = self.misses(to) - self.misses(from);
            self.last += unseen * self.period;
            self.trust = (self.trust - unseen * COST_OF_A_MISS / 2.0).clamp(0.0, MOST_TRUST);
        }
    }

    /// Its run is somewhere in this burst.
    pub(super) fn pass(&mut self, burst: &Burst) {
        (self.trust, self.last) = (self.trust_at(burst.start), self.due(burst.start));
    }

    pub(super) fn has_moved_to(&self, stray: &Burst, now: f64) -> bool {
        let is_alike = are_alike(stray.requests, self.size.requests);
        let is_recent = stray.start > self.last.max(now - self.period);
        self.trust >= TRUST_TO_MOVE && self.misses(now) >= 1.0 && is_recent && is_alike
    }

    pub(super) fn move_to(&mut self, run: &Burst) {
        (self.last, self.trust) = (run.start, FIRST_TRUST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run_at(start: f64) -> Burst {
        let sight = Sight::Clear;
        Burst {
            start,
            seconds: 20.0,
            requests: 100.0,
            pods: 5.0,
            late: 0.0,
            was_cold: false,
            sight,
        }
    }

    #[test]
    fn one_that_finds_a_burst_near_each_of_its_times_by_chance_is_given_up() {
        let mut rhythm = Rhythm::of(1000.0, &[0.0, 1000.0, 2000.0].map(run_at)).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let is_given_up = (0..30).any(|_| {
            let time = rhythm.due(rhythm.last) + rhythm.tolerance() * (2.0 * random.f64() - 1.0);
            rhythm.learn(&run_at(time));
            !rhythm.is_kept(time)
        });
        assert!(is_given_up, "{rhythm:?}");
    }
}
