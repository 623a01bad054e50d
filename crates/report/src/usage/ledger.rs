//! What is kept of the pieces: sums, a coarse curve, and when each workload held how much.

use std::collections::{BTreeMap, VecDeque};
use std::ops::AddAssign;

use super::minute::{Minute, Shares};
use super::owners::Workload;
use super::packing::Packable;
use crate::history::Period;

/// The most points of a curve. A week has one for each half hour.
const POINTS: usize = 336;
/// Pods count as replicas once they have lasted for so many minutes, which a rollout's surge does not.
const LASTING: usize = 20;

pub struct Ledger {
    pub period: Period,
    pub accounts: BTreeMap<Workload, Account>,
    /// GPU-hours that no pod held, the part of those that was at work, and those that a GPU's series leave out.
    pub unheld: f64,
    pub unheld_in_use: f64,
    pub missing: f64,
    pub unheld_cost: f64,
    /// `None` if no series names its node.
    pub packable: Option<Packable>,
    /// For each minute, whether there is a sample of any GPU.
    pub is_seen: Vec<bool>,
}

/// GPU-hours and money, as in `Minute`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hours {
    pub held: f64,
    pub read: f64,
    pub idle: f64,
    pub measured: f64,
    pub used: f64,
    pub cost: f64,
    pub idle_cost: f64,
}

#[derive(Default)]
pub struct Account {
    pub hours: Hours,
    pub pod_hours: f64,
    pub shared_hours: f64,
    most_lasting_pods: u32,
    last_pods: VecDeque<u32>,
    /// In order, and only where it held anything.
    points: Vec<Point>,
    holdings: Vec<Holding>,
}

/// GPU-minutes within one step of the curve.
struct Point {
    position: u32,
    held: f32,
    measured: f32,
    used: f32,
}

/// Minutes in a row in which a workload held the same.
struct Holding {
    first: usize,
    minutes: usize,
    gpus: f32,
    pods: f32,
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
        self.cost += other.cost;
        self.idle_cost += other.idle_cost;
    }
}

impl Ledger {
    pub(super) fn new(period: Period) -> Self {
        Self {
            period,
            accounts: BTreeMap::new(),
            unheld: 0.0,
            unheld_in_use: 0.0,
            missing: 0.0,
            unheld_cost: 0.0,
            packable: None,
            is_seen: Vec::new(),
        }
    }

    fn minutes_a_point(&self) -> usize {
        self.period.minutes().div_ceil(POINTS).max(1)
    }

    pub(super) fn enter(&mut self, piece: Period, shares: &Shares) {
        let first = self.period.minute_at(piece.start);
        let width = self.minutes_a_point();
        let hours = |minutes: &[f32]| minutes.iter().copied().map(f64::from).sum::<f64>() / 60.0;
        self.unheld += hours(&shares.unheld);
        self.unheld_cost += hours(&shares.unheld_cost);
        self.unheld_in_use += hours(&shares.unheld_in_use);
        if let Some(Packable { hours, cost }) = shares.packable {
            let sum = self.packable.get_or_insert_default();
            sum.hours += hours;
            sum.cost += cost;
        }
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

    /// Between its first GPU and its last, the hours in which it held none and others were seen.
    pub fn hours_at_zero(&self, account: &Account) -> f64 {
        let pauses = account.holdings.windows(2).map(|it| it[0].first + it[0].minutes..it[1].first);
        pauses.flat_map(|pause| &self.is_seen[pause]).filter(|is_seen| **is_seen).count() as f64
            / 60.0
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
            sums[*position as usize] += Hours { held, measured, used, ..Hours::default() };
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
        let position = position as u32;
        let Minute { pods, held, read, idle, measured, used, .. } = *minute;
        let hours = |gpus: f32| f64::from(gpus) / 60.0;
        self.hours += Hours {
            held: hours(held),
            read: hours(read),
            idle: hours(idle),
            measured: hours(measured),
            used: hours(used),
            cost: hours(minute.cost),
            idle_cost: hours(minute.idle_cost),
        };
        self.pod_hours += hours(pods);
        self.shared_hours += hours(minute.shared);
        self.last_pods.push_front(pods as u32);
        self.last_pods.truncate(LASTING);
        let lasting = self.last_pods.iter().copied().min().unwrap_or(0);
        self.most_lasting_pods = self.most_lasting_pods.max(lasting);
        match self.points.last_mut().filter(|last| last.position == position) {
            Some(last) => {
                last.held += held;
                last.measured += measured;
                last.used += used;
            }
            None => self.points.push(Point { position, held, measured, used }),
        }
        let goes_on = |last: &&mut Holding| {
            last.first + last.minutes == at && (last.gpus, last.pods) == (held, pods)
        };
        match self.holdings.last_mut().filter(goes_on) {
            Some(last) => last.minutes += 1,
            None => self.holdings.push(Holding { first: at, minutes: 1, gpus: held, pods }),
        }
    }

    pub fn most_replicas(&self) -> u32 {
        self.most_lasting_pods.max(1)
    }

    /// Each minute in which it held any.
    pub fn held_minutes(&self) -> impl Iterator<Item = HeldMinute> {
        self.holdings.iter().flat_map(|&Holding { first, minutes, gpus, pods }| {
            (first..first + minutes).map(move |position| HeldMinute { position, gpus, pods })
        })
    }
}

#[derive(Clone, Copy)]
pub struct HeldMinute {
    pub position: usize,
    pub gpus: f32,
    pub pods: f32,
}
