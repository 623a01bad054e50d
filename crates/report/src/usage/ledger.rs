//! What is kept of the pieces: sums, a coarse curve, and when each workload held how much.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use super::minute::{Minute, Shares};
use super::owners::Workload;
use crate::history::Period;

/// The most points of a curve. A week has one for each half hour.
const POINTS: usize = 336;

pub struct Ledger {
    pub period: Period,
    pub accounts: BTreeMap<Workload, Account>,
    /// GPU-hours that no pod held, and those that a GPU's series leave out.
    pub unheld: f64,
    pub missing: f64,
    /// For each minute, whether there is a sample of any GPU.
    pub is_seen: Vec<bool>,
}

/// GPU-hours, as in `Minute`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hours {
    pub held: f64,
    pub read: f64,
    pub idle: f64,
    pub measured: f64,
    pub used: f64,
}

#[derive(Default)]
pub struct Account {
    pub hours: Hours,
    pub pod_hours: f64,
    pub most_pods: u32,
    /// In order, and only where it held anything.
    points: Vec<Point>,
    holdings: Vec<Holding>,
}

/// GPU-minutes within one step of the curve.
struct Point {
    position: usize,
    held: f32,
    measured: f32,
    used: f32,
}

/// Minutes in a row in which a workload held the same.
struct Holding {
    first: usize,
    minutes: usize,
    gpus: f32,
}

/// Mean GPUs at even steps. Where nothing is known they are NaN.
#[derive(Clone, Debug, Default)]
pub struct Curve {
    pub held: Vec<f64>,
    pub used: Vec<f64>,
}

impl AddAssign for Hours {
    fn add_assign(&mut self, other: Self) {
        self.held += other.held;
        self.read += other.read;
        self.idle += other.idle;
        self.measured += other.measured;
        self.used += other.used;
    }
}

impl Ledger {
    pub(super) fn new(period: Period) -> Self {
        Self { period, accounts: BTreeMap::new(), unheld: 0.0, missing: 0.0, is_seen: Vec::new() }
    }

    fn minutes_a_point(&self) -> usize {
        self.period.minutes().div_ceil(POINTS).max(1)
    }

    pub(super) fn enter(&mut self, piece: Period, shares: &Shares) {
        let first = self.period.minute_at(piece.start);
        let width = self.minutes_a_point();
        self.unheld += shares.unheld.iter().copied().map(f64::from).sum::<f64>() / 60.0;
        self.missing += shares.missing_gpu_minutes / 60.0;
        self.is_seen.extend(&shares.is_seen);
        for (workload, minutes) in &shares.workloads {
            let mut held = minutes.iter().zip(first..).filter(|(it, _)| it.held > 0.0).peekable();
            if held.peek().is_some() {
                let account = self.accounts.entry(workload.clone()).or_default();
                held.for_each(|(minute, at)| account.enter(at, at / width, minute));
            }
        }
    }

    /// From the first minute with a sample to the last.
    pub fn seen(&self) -> Option<Period> {
        let first = self.is_seen.iter().position(|is_seen| *is_seen)?;
        let last = self.is_seen.iter().rposition(|is_seen| *is_seen)?;
        let [start, end] = [first, last + 1].map(|minute| self.period.start_of_minute(minute));
        Some(Period { start, end })
    }

    /// Of these accounts together.
    pub fn curve<'a>(&self, accounts: impl IntoIterator<Item = &'a Account>) -> Curve {
        let steps = self.is_seen.chunks(self.minutes_a_point());
        let seen = Vec::from_iter(steps.map(|step| step.iter().filter(|it| **it).count() as f64));
        let mut sums = vec![Hours::default(); seen.len()];
        for Point { position, held, measured, used } in
            accounts.into_iter().flat_map(|it| &it.points)
        {
            let [held, measured, used] = [held, measured, used].map(|it| f64::from(*it));
            sums[*position] += Hours { held, measured, used, ..Hours::default() };
        }
        let used =
            |sum: &Hours| if sum.held > 0.0 && sum.measured == 0.0 { f64::NAN } else { sum.used };
        Curve {
            held: sums.iter().zip(&seen).map(|(sum, seen)| sum.held / seen).collect(),
            used: sums.iter().zip(&seen).map(|(sum, seen)| used(sum) / seen).collect(),
        }
    }
}

impl Account {
    fn enter(&mut self, at: usize, position: usize, minute: &Minute) {
        let Minute { pods, held, read, idle, measured, used, .. } = *minute;
        let hours = |gpus: f32| f64::from(gpus) / 60.0;
        self.hours += Hours {
            held: hours(held),
            read: hours(read),
            idle: hours(idle),
            measured: hours(measured),
            used: hours(used),
        };
        self.pod_hours += hours(pods);
        self.most_pods = self.most_pods.max(pods as u32);
        match self.points.last_mut().filter(|last| last.position == position) {
            Some(last) => {
                last.held += held;
                last.measured += measured;
                last.used += used;
            }
            None => self.points.push(Point { position, held, measured, used }),
        }
        let goes_on = |last: &&mut Holding| last.first + last.minutes == at && last.gpus == held;
        match self.holdings.last_mut().filter(goes_on) {
            Some(last) => last.minutes += 1,
            None => self.holdings.push(Holding { first: at, minutes: 1, gpus: held }),
        }
    }

    /// Each minute in which it held any, by its position, with the GPUs.
    pub fn held_minutes(&self) -> impl Iterator<Item = (usize, f32)> {
        (self.holdings.iter())
            .flat_map(|it| (it.first..it.first + it.minutes).map(|minute| (minute, it.gpus)))
    }
}
