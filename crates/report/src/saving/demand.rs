//! A workload's requests, minute by minute, from its engines' series.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gpuscale_core::catalog::PodKey;
use gpuscale_core::parse::stored::{
    Labels, NAMESPACE_LABELS, POD_LABELS, Quantity, Requests, RequestsName,
};

use crate::history::{
    HOUR, Kind, Period, Piece, Pieces, Series, Store, StoreError, Tally, literal, mean, quoted,
};
use crate::usage::{Owners, Workload};

const LONGEST_PIECE: i64 = 24 * HOUR;
/// So many minutes must show a pod with so many requests, since one sample may be wrong.
const WITNESSES: u32 = 3;

#[derive(Default)]
pub struct Demand {
    /// `None` where no pod's counter speaks for it.
    pub minutes: Vec<Option<DemandMinute>>,
    /// For each number of requests, the minutes in which it was the most that a pod ran at once.
    pub peaks: BTreeMap<u32, u32>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct DemandMinute {
    /// Those whose counter speaks for it.
    pub pods: f64,
    pub requests: f64,
    /// That they ran for together, without their waits.
    pub seconds: f64,
}

/// Which workloads have counters of requests, and how to ask for them.
pub struct Engines<'a> {
    store: &'a Store,
    period: Period,
    /// Those of use that the store has.
    names: Vec<&'a str>,
    places: HashMap<Workload, Place>,
}

/// Matchers that a workload's series pass, and few others.
struct Place {
    namespace_label: &'static str,
    pod_label: &'static str,
    /// What the names of its pods begin with.
    start: String,
}

impl<'a> Engines<'a> {
    pub async fn find(
        store: &'a Store,
        names: &'a BTreeSet<String>,
        period: Period,
        owners: &Owners<'_>,
    ) -> Result<Self, StoreError> {
        let known = names.iter().filter_map(|name| Some((name.as_str(), RequestsName::of(name)?)));
        let mut places: HashMap<Workload, Place> = HashMap::new();
        for (name, _) in known.clone().filter(|(_, it)| it.quantity == Quantity::Completed) {
            for labels in store.labels(&[store.selector(name, "", false)], period).await? {
                let Some(Requests { pod, .. }) = Requests::of(&labels) else { continue };
                if let Some((workload, new)) = owners.of(&pod).zip(Place::of(&labels, &pod)) {
                    places.entry(workload.clone()).or_insert(new).include(&pod.1);
                }
            }
        }
        Ok(Self { store, period, names: known.map(|(name, _)| name).collect(), places })
    }

    pub fn has(&self, workload: &Workload) -> bool {
        self.places.contains_key(workload)
    }

    pub async fn demand(
        &self,
        workload: &Workload,
        owners: &Owners<'_>,
    ) -> Result<Demand, StoreError> {
        let mut demand = Demand::default();
        let Some(place) = self.places.get(workload) else { return Ok(demand) };
        let matchers = place.matchers(&workload.namespace);
        let selectors = self.names.iter().map(|name| self.store.selector(name, &matchers, false));
        let mut pieces = Pieces::new(self.store, selectors.collect(), self.period, LONGEST_PIECE);
        while let Some(Piece { period, series }) = pieces.next().await? {
            let mut pods: BTreeMap<PodKey, Vec<(Requests, &Series)>> = BTreeMap::new();
            for series in &series {
                let Some(about) = Requests::of(&series.labels) else { continue };
                if owners.of(&about.pod) == Some(workload) {
                    pods.entry(about.pod.clone()).or_default().push((about, series));
                }
            }
            let first = demand.minutes.len();
            demand.minutes.resize(first + period.minutes(), None);
            pods.values().for_each(|series| demand.add_pod(first, period, series));
        }
        Ok(demand)
    }
}

impl Place {
    fn of(labels: &Labels, pod: &PodKey) -> Option<Self> {
        let present =
            |names: &[&'static str]| names.iter().copied().find(|it| labels.contains_key(*it));
        Some(Self {
            namespace_label: present(&NAMESPACE_LABELS)?,
            pod_label: present(&POD_LABELS)?,
            start: pod.1.clone(),
        })
    }

    fn include(&mut self, pod: &str) {
        let common = self.start.chars().zip(pod.chars()).take_while(|(a, b)| a == b);
        self.start = common.map(|(same, _)| same).collect();
    }

    fn matchers(&self, namespace: &str) -> String {
        let pods = quoted(&format!("{}.*", literal(&self.start)));
        format!(",{}={},{}=~{pods}", self.namespace_label, quoted(namespace), self.pod_label)
    }
}

impl Demand {
    /// `first` is the position of the piece's first minute.
    fn add_pod(&mut self, first: usize, period: Period, series: &[(Requests, &Series)]) {
        let of = |quantity: Quantity| tallies(quantity, period, series);
        let completed = of(Quantity::Completed);
        let running = of(Quantity::Running);
        let taken = of(Quantity::SecondsTaken);
        let waited = of(Quantity::SecondsWaited);
        for at in (0..period.minutes()).filter(|at| completed[*at].seconds > 0.0) {
            // Requests that run, times their seconds, is the same sum as seen by sampling.
            let seconds = match taken[at].seconds > 0.0 {
                true => taken[at].amount - waited[at].amount,
                false => running[at].amount,
            };
            let minute = self.minutes[first + at].get_or_insert_default();
            minute.pods += completed[at].seconds / 60.0;
            minute.requests += completed[at].amount;
            minute.seconds += seconds;
            let has_gauge = running[at].seconds > 0.0;
            let at_once = if has_gauge { running[at].highest } else { seconds / 60.0 };
            *self.peaks.entry(at_once.round() as u32).or_default() += 1;
        }
    }

    /// The most requests that a pod has shown that it can run at once.
    pub fn most_running(&self) -> u32 {
        let mut witnesses = 0;
        let is_proven = |(_, minutes): &(&u32, &u32)| {
            witnesses += **minutes;
            witnesses >= WITNESSES
        };
        self.peaks.iter().rev().find(is_proven).map_or(1, |(most, _)| (*most).max(1))
    }
}

/// Of one pod. Its queues add up, while repeats of a queue and repeated scrapes count once.
fn tallies(quantity: Quantity, period: Period, all: &[(Requests, &Series)]) -> Vec<Tally> {
    let own = || all.iter().filter(|(about, _)| about.name.quantity == quantity);
    let best = own().map(|(about, _)| about.name.preference).min();
    let chosen = || own().filter(|(about, _)| Some(about.name.preference) == best);
    let queues = BTreeSet::from_iter(chosen().map(|(about, _)| &about.queue));
    let has_total = |about: &Requests| about.total.as_ref().is_some_and(|it| queues.contains(it));
    let kind = if quantity == Quantity::Running { Kind::Gauge } else { Kind::Counter };

    let mut scrapes: BTreeMap<&str, BTreeMap<&str, Vec<&Series>>> = BTreeMap::new();
    for (about, series) in chosen().filter(|(about, _)| !has_total(about)) {
        scrapes.entry(&about.scrape).or_default().entry(&about.queue).or_default().push(series);
    }
    let factor = chosen().next().map_or(1.0, |(about, _)| about.name.factor);
    let of_scrape = |queues: &BTreeMap<&str, Vec<&Series>>| {
        let mut sums = vec![Tally::default(); period.minutes()];
        for repeats in queues.values() {
            let repeats = Vec::from_iter(repeats.iter().map(|it| it.tallies(period, kind)));
            for (sum, queue) in sums.iter_mut().zip(mean(&repeats, period.minutes())) {
                sum.amount += queue.amount * factor;
                sum.highest += queue.highest;
                sum.seconds = sum.seconds.max(queue.seconds);
            }
        }
        sums
    };
    mean(&Vec::from_iter(scrapes.values().map(of_scrape)), period.minutes())
}
