//! A burst that is shorter than a cold start is over before the pods that it asks for. So bursts are
//! remembered and not chased. Pods are ordered ahead of those that keep a rhythm, and a floor is held
//! for the others, the strays. Times are seconds since the epoch.
//!
//! ```text
//! watch ─► measure ─► burst ─┬─► rhythm ─► an order
//!                            │     ▲
//!                            │   period
//!                            │     │
//!                            └─► strays ─► a floor
//! ```

mod burst;
mod measure;
mod period;
mod rhythm;
mod strays;
mod usual;
mod watch;

pub use self::burst::{Burst, Size};
pub use self::rhythm::Rhythm;
use self::strays::Strays;
pub use self::usual::UsualTraffic;
use self::watch::Watch;
use super::debt::Debt;
use crate::cold_start::Lead;
use crate::decision::DueBurst;
use crate::estimates::Estimates;
use crate::goal::Objective;

const MOST_RHYTHMS: usize = 4;

/// What a new leader starts from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BurstMemory {
    pub rhythms: Vec<Rhythm>,
    /// Oldest first.
    pub strays: Vec<Burst>,
    pub usual: Option<UsualTraffic>,
}

/// What is expected of bursts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BurstOutlook {
    /// The next of each rhythm, soonest first.
    pub due: Vec<DueBurst>,
    /// The pods that are held for strays.
    pub floor: Option<u32>,
}

pub struct Bursts {
    watch: Watch,
    rhythms: Vec<Rhythm>,
    strays: Strays,
    /// The time of the last run for which pods have been ordered. The order itself shortens the lead
    /// that it takes, and must not lapse for that.
    ordered_until: f64,
    pub latest: Option<Burst>,
}

impl Bursts {
    /// A status may have been edited to anything.
    pub fn new(goal: &Objective, stored: BurstMemory) -> Self {
        let rhythms = stored.rhythms.into_iter().filter(Rhythm::is_plausible).take(MOST_RHYTHMS);
        Self {
            watch: Watch::new(*goal, stored.usual),
            rhythms: rhythms.collect(),
            strays: Strays::new(stored.strays),
            ordered_until: f64::NEG_INFINITY,
            latest: None,
        }
    }

    pub fn memory(&self) -> BurstMemory {
        let strays = self.strays.all().to_vec();
        let has_any = !(self.rhythms.is_empty() && strays.is_empty());
        let usual = has_any.then(|| self.watch.usual.figures());
        BurstMemory { rhythms: self.rhythms.clone(), strays, usual }
    }

    /// The times are the clients', and stay. Each rhythm's next run replaces its size.
    pub fn doubt(&mut self) {
        self.rhythms.iter_mut().for_each(|rhythm| rhythm.size.weight = 0.0);
    }

    pub fn learn(&mut self, estimates: &Estimates<'_>) {
        let now = estimates.workload.time;
        if let Some(burst) = self.watch.follow(estimates) {
            self.latest = Some(burst);
            self.remember(burst);
        }
        self.strays.forget_old(now);
        if self.watch.ongoing().is_none() {
            self.follow_shifts(now);
            self.rhythms.retain(|rhythm| !rhythm.is_forgotten(now));
        }
    }

    /// Whether the present load is, or may any moment be, a burst that is provided for.
    pub fn is_provided_for(&self, now: f64, debt: &Debt) -> bool {
        let Some(ongoing) = self.watch.ongoing() else {
            return self.kept(now).any(|rhythm| (rhythm.due(now) - now).abs() <= rhythm.slack());
        };
        let runs = self.kept(ongoing.start).filter(|rhythm| rhythm.is_within(ongoing.start, now));
        let stray = self.floor(now, debt).map(|_| self.strays.longest());
        let longest = runs.map(|rhythm| rhythm.size.seconds).chain(stray).reduce(f64::max);
        longest.is_some_and(|longest| !ongoing.is_more_than_a_burst_of(longest))
    }

    /// In pods, with the usual load.
    pub fn floor(&self, now: f64, debt: &Debt) -> Option<f64> {
        let (size, share) =
            self.strays.worth_a_floor(now, &self.watch.usual, debt.bearable_share())?;
        Some(self.watch.usual.pods() + size.room(debt.deviations_for_bursts(share)))
    }

    /// The largest run whose pods must be starting by now, or are at work.
    pub fn order(&mut self, now: f64, lead: Lead, debt: &Debt) -> Option<DueBurst> {
        let began = self.watch.ongoing().map(|ongoing| ongoing.start);
        let runs = began
            .into_iter()
            .chain([now])
            .flat_map(|time| self.kept(time).map(move |rhythm| (rhythm, rhythm.due(time), time)));
        let ordered = runs.filter_map(|(rhythm, due, time)| {
            let burst = self.describe(rhythm, time, debt);
            let ahead = rhythm.slack() + lead.seconds_to(burst.pods);
            (due - ahead <= now || due <= self.ordered_until).then_some(burst)
        });
        let largest = ordered.max_by_key(|burst| burst.pods)?;
        self.ordered_until = self.ordered_until.max(largest.time);
        Some(largest)
    }

    pub fn outlook(&self, now: f64, debt: &Debt) -> BurstOutlook {
        let mut due = Vec::from_iter(self.kept(now).map(|it| self.describe(it, now, debt)));
        due.sort_by(|a, b| a.time.total_cmp(&b.time));
        BurstOutlook { due, floor: self.floor(now, debt).map(|pods| pods.ceil() as u32) }
    }

    fn kept(&self, now: f64) -> impl Iterator<Item = &Rhythm> {
        self.rhythms.iter().filter(move |rhythm| rhythm.is_kept(now))
    }

    /// The next run of a rhythm, with any others that may fall together with it.
    fn describe(&self, rhythm: &Rhythm, now: f64, debt: &Debt) -> DueBurst {
        let time = rhythm.due(now);
        let together = self.kept(now).filter(|other| other.may_meet(rhythm, time));
        let room = |it: &Rhythm| {
            let share = self.watch.usual.share_of(it.size.requests / it.period);
            it.size.room(debt.deviations_for_bursts(share))
        };
        let pods = self.watch.usual.pods() + together.map(room).sum::<f64>();
        DueBurst { period: rhythm.period, time, pods: (pods.ceil() as u32).max(1) }
    }

    fn remember(&mut self, burst: Burst) {
        let mut due = Vec::from_iter(self.rhythms.iter_mut().filter(|it| it.may_be_in(&burst)));
        match &mut due[..] {
            [] if burst.is_whole => self.add_stray(burst),
            [only] if burst.is_whole && only.begins_with(&burst) => only.learn(&burst),
            // What falls together with something else says nothing of its own time or size.
            all => all.iter_mut().for_each(|rhythm| rhythm.pass(&burst)),
        }
    }

    fn add_stray(&mut self, burst: Burst) {
        self.strays.add(burst);
        self.follow_shifts(burst.start);
        if self.kept(burst.start).count() == MOST_RHYTHMS {
            return;
        }
        if let Some((period, runs)) = self.strays.take_a_series() {
            if self.rhythms.len() == MOST_RHYTHMS {
                self.rhythms.retain(|rhythm| rhythm.is_kept(burst.start));
            }
            self.rhythms.extend(Rhythm::of(period, &runs));
        }
    }

    /// A job that has missed its time and come at another has been moved, or is back from a pause.
    fn follow_shifts(&mut self, now: f64) {
        for rhythm in &mut self.rhythms {
            if let Some(burst) = self.strays.take_newest_if(|it| rhythm.has_moved_to(it, now)) {
                rhythm.move_to(&burst);
            }
        }
    }
}
