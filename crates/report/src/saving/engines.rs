//! A workload's requests, from its engines' series.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gpuscale_core::catalog::PodKey;
use gpuscale_core::parse::stored::{
    Labels, NAMESPACE_LABELS, POD_LABELS, Quantity, Requests, RequestsName,
};
use gpuscale_promapi::Refusal;

use super::demand::Demand;
use crate::history::{
    Fetch, HOUR, Kind, Period, Piece, Pieces, Series, Store, Tally, literal, mean, quoted,
};
use crate::usage::{Owners, Workload};

pub(super) const LONGEST_PIECE: i64 = 48 * HOUR;

/// Which workloads have series of requests, and how to ask for them.
pub struct Engines<'a> {
    store: &'a Store,
    period: Period,
    /// Those of use that the store has.
    names: BTreeMap<&'a str, RequestsName>,
    places: HashMap<Workload, Place>,
}

/// Matchers that a workload's series pass, and few others.
struct Place {
    namespace_label: &'static str,
    pod_label: &'static str,
    /// What the names of its pods begin with.
    start: String,
    has_counter: bool,
    is_llm: bool,
}

impl<'a> Engines<'a> {
    pub async fn find(
        store: &'a Store,
        names: &'a BTreeSet<String>,
        period: Period,
        owners: &Owners<'_>,
    ) -> Result<Self, Refusal> {
        let known = names.iter().filter_map(|name| Some((name.as_str(), RequestsName::of(name)?)));
        let names = BTreeMap::from_iter(known);
        let mut places: HashMap<Workload, Place> = HashMap::new();
        let is_telling =
            |it: &RequestsName| matches!(it.quantity, Quantity::Completed | Quantity::Running);
        for (text, name) in names.iter().filter(|(_, it)| is_telling(it)) {
            for series in
                store.least(&store.selector(text, "", false), &(period.start..period.end)).await?
            {
                let Some(Requests { pod, .. }) = Requests::of(*name, &series.labels) else {
                    continue;
                };
                if let Some((workload, new)) = owners.of(&pod).zip(Place::of(&series.labels, &pod))
                {
                    places.entry(workload.clone()).or_insert(new).include(&pod.1, name);
                }
            }
        }
        Ok(Self { store, period, names, places })
    }

    pub fn serves_llm(&self, workload: &Workload) -> bool {
        self.places.get(workload).is_some_and(|place| place.is_llm)
    }

    /// `None` if it has no counter of requests.
    pub async fn demand(
        &self,
        workload: &Workload,
        owners: &Owners<'_>,
    ) -> Result<Option<Demand>, Refusal> {
        let Some(place) = self.places.get(workload).filter(|it| it.has_counter) else {
            return Ok(None);
        };
        let matchers = place.matchers(&workload.namespace);
        let selectors = Vec::from_iter(
            self.names.keys().map(|name| self.store.selector(name, &matchers, false)),
        );
        let mut pieces = pieces_of(self.store, &selectors, self.period);
        let mut demand = Demand::default();
        while let Some(Piece { period, series }) = pieces.next().await? {
            let mut pods: BTreeMap<PodKey, Vec<(Requests, &Series)>> = BTreeMap::new();
            for series in &series {
                let name = series.label("__name__").and_then(|name| self.names.get(name));
                let Some(about) = name.and_then(|name| Requests::of(*name, &series.labels)) else {
                    continue;
                };
                if owners.of(&about.pod) == Some(workload) {
                    pods.entry(about.pod.clone()).or_default().push((about, series));
                }
            }
            let first = demand.minutes.len();
            demand.minutes.resize(first + period.minutes(), None);
            pods.values().for_each(|series| add_pod(&mut demand, first, period, series));
        }
        Ok(Some(demand))
    }
}

pub(super) fn pieces_of<'a>(
    store: &'a Store,
    selectors: &'a [String],
    period: Period,
) -> Pieces<'a> {
    let fetch: Fetch<'a> =
        Box::new(move |times| Box::pin(async move { store.samples(selectors, &times).await }));
    Pieces::new(fetch, period, LONGEST_PIECE)
}

impl Place {
    fn of(labels: &Labels, pod: &PodKey) -> Option<Self> {
        let present =
            |names: &[&'static str]| names.iter().copied().find(|it| labels.contains_key(*it));
        Some(Self {
            namespace_label: present(&NAMESPACE_LABELS)?,
            pod_label: present(&POD_LABELS)?,
            start: pod.1.clone(),
            has_counter: false,
            is_llm: false,
        })
    }

    fn include(&mut self, pod: &str, name: &RequestsName) {
        self.has_counter |= name.quantity == Quantity::Completed;
        self.is_llm |= name.is_of_llm;
        let common = self.start.chars().zip(pod.chars()).take_while(|(a, b)| a == b);
        self.start = common.map(|(same, _)| same).collect();
    }

    fn matchers(&self, namespace: &str) -> String {
        let pods = quoted(&format!("{}.*", literal(&self.start)));
        format!(",{}={},{}=~{pods}", self.namespace_label, quoted(namespace), self.pod_label)
    }
}

/// `first` is the position of the piece's first minute.
fn add_pod(demand: &mut Demand, first: usize, period: Period, series: &[(Requests, &Series)]) {
    let of = |quantity: Quantity| tallies(quantity, period, series);
    let completed = of(Quantity::Completed);
    let refused = of(Quantity::Refused);
    let running = of(Quantity::Running);
    let taken = of(Quantity::SecondsTaken);
    let waited = of(Quantity::SecondsWaited);
    for at in (0..period.minutes()).filter(|at| completed[*at].seconds > 0.0) {
        // Requests that run, times their seconds, is the same sum as seen by sampling.
        let seconds = match taken[at].seconds > 0.0 {
            true => taken[at].amount - waited[at].amount,
            false => running[at].amount,
        };
        let minute = demand.minutes[first + at].get_or_insert_default();
        minute.pods += completed[at].seconds / 60.0;
        minute.requests += completed[at].amount + refused[at].amount;
        minute.completed += completed[at].amount;
        minute.seconds += seconds;
        demand.add_peak(if running[at].seconds > 0.0 {
            running[at].highest
        } else {
            seconds / 60.0
        });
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
