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

use self::burst::are_alike;
pub use self::burst::{Burst, Sight, Size};
pub use self::rhythm::Rhythm;
use self::strays::Strays;
pub use self::usual::UsualTraffic;
use self::watch::Watch;
use super::debt::Debt;
use crate::decision::DueBurst;
use crate::estimates::Estimates;
use crate::goal::Objective;
use crate::lead::Lead;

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
    last_look: Option<f64>,
    rhythms: Vec<Rhythm>,
    strays: Strays,
    /// The time of the run for which pods have been ordered. The order itself shortens the lead
    /// that it takes, and must not lapse for that.
    ordered_for: Option<f64>,
    pub latest: Option<Burst>,
}

impl Bursts {
    /// A status may have been edited to anything.
    pub fn new(goal: &Objective, stored: BurstMemory) -> Self {
        let rhythms = stored.rhythms.into_iter().filter(Rhythm::is_plausible).take(MOST_RHYTHMS);
        Self {
            watch: Watch::new(*goal, stored.usual),
            last_look: None,
            rhythms: rhythms.collect(),
            strays: Strays::new(stored.strays),
            ordered_for: None,
            latest: None,
        }
    }

    pub fn memory(&self) -> BurstMemory {
        let strays = self.strays.all().to_vec();
        let has_any = !(self.rhythms.is_empty() && strays.is_empty());
        let usual = has_any.then(|| self.watch.usual.figures());
        BurstMemory { rhythms: self.rhythms.clone(), strays, usual }
    }

    /// The times are the clients', and stay. Each rhythm's next run may replace its size.
    pub fn doubt(&mut self) {
        self.rhythms.iter_mut().for_each(|rhythm| rhythm.is_doubted = true);
    }

    pub fn learn(&mut self, estimates: &Estimates<'_>, debt: &Debt) {
        let now = estimates.workload.time;
        let last = self.last_look.replace(now);
        let gap = last.map_or(f64::INFINITY, |last| (now - last).abs());
        if let Some(burst) = self.watch.follow(estimates, gap) {
            self.latest = Some(burst);
            let had_floor = self.worth_a_floor(burst.start, debt).is_some();
            self.remember(Burst {
                late: if had_floor { burst.requests } else { burst.late },
                ..burst
            });
        }
        self.strays.forget_old(now);
        if self.watch.ongoing().is_none() {
            for rhythm in &mut self.rhythms {
                rhythm.excuse(last.unwrap_or(now), now, self.watch.has_watched_for());
            }
            self.follow_shifts(now);
            self.rhythms.retain(|rhythm| !rhythm.is_forgotten(now));
        }
    }

    /// Whether the present load is a burst that is provided for, or seems to be the start of one.
    pub fn is_provided_for(&self, now: f64, debt: &Debt) -> bool {
        let Some(ongoing) = self.watch.ongoing() else {
            return self.watch.is_rising() && self.kept(now).any(|it| it.is_within(now, now));
        };
        let runs = self.kept(ongoing.start).filter(|rhythm| rhythm.is_within(ongoing.start, now));
        let strays = self.worth_a_floor(now, debt).map(|(size, _)| size);
        runs.map(|rhythm| rhythm.size).chain(strays).any(|size| !ongoing.is_more_than(&size))
    }

    fn worth_a_floor(&self, now: f64, debt: &Debt) -> Option<(Size, f64)> {
        self.strays.worth_a_floor(now, &self.watch.usual, debt.bearable_share())
    }

    /// In pods, with the usual load.
    pub fn floor(&self, now: f64, debt: &Debt) -> Option<f64> {
        let (size, share) = self.worth_a_floor(now, debt)?;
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
            let ahead = rhythm.slack() + lead.seconds_to(burst.pods, burst.period);
            (due - ahead <= now || Some(due) == self.ordered_for).then_some(burst)
        });
        let largest = ordered.max_by_key(|burst| burst.pods)?;
        self.ordered_for = Some(largest.time);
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
        let is_whole = burst.sight != Sight::Partial;
        let mut due = Vec::from_iter(self.rhythms.iter_mut().filter(|it| it.may_be_in(&burst)));
        match &mut due[..] {
            [] if is_whole => self.add_stray(burst),
            [only] if is_whole && only.begins_with(&burst) => only.learn(&burst),
            // What falls together with something else says only whether it has come.
            all => {
                let lacking = all.iter().map(|it| it.size.requests).sum::<f64>() - burst.requests;
                let has_come = |it: &Rhythm| !is_whole || !are_alike(lacking, it.size.requests);
                all.iter_mut().filter(|it| has_come(it)).for_each(|rhythm| rhythm.pass(&burst));
            }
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
