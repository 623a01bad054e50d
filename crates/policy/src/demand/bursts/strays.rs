//! The bursts that keep no known rhythm. Only pods that are always there are in time for them.

use gpuscale_fleet::tuning;

use super::burst::{Burst, REMEMBERED, Size};
use super::period;
use super::usual::Usual;
use crate::goal::{DAY, HOUR};

const MOST: usize = 48;
pub const LONGEST_MEMORY: f64 = 4.0 * DAY;

pub struct Strays {
    /// In order of time.
    all: Vec<Burst>,
    /// `None` while there are too few to expect another.
    habit: Option<Habit>,
}

/// What the strays that a floor could help have in common.
struct Habit {
    size: Size,
    since: f64,
    /// In those that came out of quiet, each at their median. The forecast's margin has the ones that
    /// follow closely.
    late: f64,
    /// It is over by then, unless another comes.
    until: f64,
}

impl Strays {
    pub fn new(mut stored: Vec<Burst>) -> Self {
        stored.retain(Burst::is_plausible);
        stored.sort_by(|a, b| a.start.total_cmp(&b.start));
        stored.drain(..stored.len().saturating_sub(MOST));
        let mut strays = Self { all: stored, habit: None };
        strays.review();
        strays
    }

    pub fn all(&self) -> &[Burst] {
        &self.all
    }

    pub fn add(&mut self, burst: Burst) {
        self.all.retain(|it| it.start < burst.start);
        self.all.push(burst);
        self.review();
    }

    pub fn forget_old(&mut self, now: f64) {
        let is_current = |it: &Burst| (now - LONGEST_MEMORY..=now).contains(&it.start);
        if !self.all.first().into_iter().chain(self.all.last()).all(is_current) {
            self.all.retain(is_current);
            self.review();
        }
    }

    pub fn take_newest_if(&mut self, is_meant: impl Fn(&Burst) -> bool) -> Option<Burst> {
        self.all.pop_if(|newest| is_meant(newest)).inspect(|_| self.review())
    }

    /// Among those that are not far larger or smaller than the newest. With its period, and in order
    /// of time.
    pub fn take_a_series(&mut self) -> Option<(f64, Vec<Burst>)> {
        let newest = *self.all.last()?;
        let is_near = |it: &&Burst| {
            it.could_be_a_run_of(newest.requests) && newest.could_be_a_run_of(it.requests)
        };
        let near = Vec::from_iter(self.all.iter().filter(is_near).copied());
        let series = period::find(&Vec::from_iter(near.iter().map(|it| it.start)))?;
        let runs = Vec::from_iter(series.runs.iter().rev().map(|run| near[*run]));
        self.all.retain(|stray| !runs.contains(stray));
        self.review();
        Some((series.period, runs))
    }

    /// Their size, and the share of all requests that would be late in them, if that is over the least.
    pub fn worth_a_floor(&self, now: f64, usual: &Usual, least_share: f64) -> Option<(Size, f64)> {
        let habit = self.habit.as_ref().filter(|habit| now < habit.until)?;
        let share = usual.share_of(habit.late / (now - habit.since).max(HOUR));
        (share > least_share).then_some((habit.size, share))
    }

    fn review(&mut self) {
        // One restless hour must not push out the calm days that show how rare it is.
        while self.all.len() > MOST {
            let aftershock = self.all.windows(2).position(|pair| !are_apart(&pair[0], &pair[1]));
            self.all.remove(aftershock.map_or(0, |before| before + 1));
        }
        let (cold, warm): (Vec<&Burst>, Vec<&Burst>) = self.all.iter().partition(|it| it.was_cold);
        // A floor does not keep a workload from sleeping, and is of no use if most find it asleep.
        self.habit = Habit::of(&warm).filter(|_| warm.len() > cold.len());
    }
}

impl Habit {
    /// One surge, with its aftershocks, is no reason for a floor. So the largest is left out.
    fn of(strays: &[&Burst]) -> Option<Self> {
        let largest = strays.iter().max_by(|a, b| a.pods.total_cmp(&b.pods))?;
        let others = Vec::from_iter(strays.iter().copied().filter(|it| are_apart(it, largest)));
        let later = others.windows(2).filter(|pair| are_apart(pair[0], pair[1]));
        let firsts = others.first().into_iter().chain(later.map(|pair| &pair[1]));
        let mut counts = Vec::from_iter(firsts.map(|it| it.late));
        counts.sort_by(f64::total_cmp);
        let late = counts.get(counts.len().saturating_sub(1) / 2)? * counts.len() as f64;

        let latest = &strays[strays.len().saturating_sub(REMEMBERED)..];
        let newest = latest.last()?.start;
        let gap = (newest - latest[0].start) / (latest.len() - 1) as f64;
        let by_gaps = tuning().floor_gaps * gap.max(tuning().slow_start);
        // Two surges that are hours apart are no reason to pay for a day.
        let events = 1 + strays.windows(2).filter(|pair| are_apart(pair[0], pair[1])).count();
        let by_evidence = events.pow(2) as f64 * tuning().longest_burst;
        let sized = &others[others.len().saturating_sub(REMEMBERED)..];
        Some(Self {
            size: Size::of(sized.iter().copied()),
            since: strays[0].start,
            late,
            until: newest + by_gaps.min(by_evidence),
        })
    }
}

fn are_apart(a: &Burst, b: &Burst) -> bool {
    (a.start - b.end()).max(b.start - a.end()) > tuning().quiet
}
