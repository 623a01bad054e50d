//! A workload's requests, from its gateway's series. Those have them as they arrive, on any engine.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gpuscale_core::parse::stored::{Labels, NAMESPACE_LABELS, POD_LABELS};
use gpuscale_promapi::Refusal;

use super::demand::{Demand, DemandMinute};
use super::engines::pieces_of;
use crate::history::{Kind, Period, Piece, Series, Store, Tally, mean, quoted};
use crate::usage::{Owners, Workload};

const ARRIVED: &str = "gpuscale_gateway_requests_total";
const ENDED: &str = "gpuscale_gateway_duration_seconds_count";
const SECONDS: &str = "gpuscale_gateway_duration_seconds_sum";
const SECONDS_HELD: &str = "gpuscale_gateway_wait_seconds_sum";
const ANSWERS: &str = "gpuscale_gateway_answers_total";
const AT_BACKEND: &str = "gpuscale_gateway_backend_requests";
const STREAMS: &str = "gpuscale_gateway_token_seconds_count";

pub struct Gateways<'a> {
    store: &'a Store,
    period: Period,
    by_workload: HashMap<Workload, Gateway>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Gateway {
    /// With its label.
    namespace: (&'static str, String),
    name: String,
}

impl Gateway {
    /// The chart's PodMonitor adds its name. Any other job has the name of its pod.
    fn of(labels: &Labels) -> Option<Self> {
        let first = |names: &[&'static str]| {
            names.iter().find_map(|it| Some((*it, labels.get(*it)?.clone())))
        };
        let of_pod = || Some(first(&POD_LABELS)?.1.rsplit_once("-gateway-")?.0.to_owned());
        let name = labels.get("autoscaler").cloned().or_else(of_pod)?;
        Some(Self { namespace: first(&NAMESPACE_LABELS)?, name })
    }
}

impl<'a> Gateways<'a> {
    /// A gateway is before the workload of the pods that it names, or else the one of its own name.
    pub async fn find(
        store: &'a Store,
        names: &BTreeSet<String>,
        period: Period,
        owners: &Owners<'_>,
    ) -> Result<Self, Refusal> {
        let mut by_workload = HashMap::new();
        let workloads: HashMap<_, _> =
            owners.pods().map(|(_, it)| ((&it.namespace, &it.name), it)).collect();
        for name in [ARRIVED, AT_BACKEND].into_iter().filter(|it| names.contains(*it)) {
            for series in
                store.least(&store.selector(name, "", false), &(period.start..period.end)).await?
            {
                let Some(gateway) = Gateway::of(&series.labels) else { continue };
                let (_, namespace) = &gateway.namespace;
                let workload = match series.label("backend") {
                    Some(pod) => owners.of(&(namespace.clone(), pod.into())),
                    None => workloads.get(&(namespace, &gateway.name)).copied(),
                };
                if let Some(workload) = workload.cloned() {
                    by_workload.retain(|_, known| *known != gateway);
                    by_workload.insert(workload, gateway);
                }
            }
        }
        Ok(Self { store, period, by_workload })
    }

    /// `None` if it has no gateway. With whether any answer was a stream of tokens.
    pub async fn demand(&self, workload: &Workload) -> Result<Option<(Demand, bool)>, Refusal> {
        let Some(gateway) = self.by_workload.get(workload) else { return Ok(None) };
        let (label, namespace) = &gateway.namespace;
        let matcher = format!(",{label}={}", quoted(namespace));
        let names = [ARRIVED, ENDED, SECONDS, SECONDS_HELD, AT_BACKEND, STREAMS];
        let mut selectors = Vec::from(names.map(|name| self.store.selector(name, &matcher, false)));
        selectors.push(self.store.selector(
            ANSWERS,
            &format!(r#"{matcher},ending="refused""#),
            false,
        ));
        let mut pieces = pieces_of(self.store, &selectors, self.period);
        let mut demand = Demand::default();
        let mut has_streams = false;
        while let Some(Piece { period, mut series }) = pieces.next().await? {
            series.retain(|it| Gateway::of(&it.labels).as_ref() == Some(gateway));
            let named = |name: &'static str| {
                series.iter().filter(move |it| it.label("__name__") == Some(name))
            };
            let counter = |name| over_gateway_pods(named(name), period, Kind::Counter);
            let [arrived, ended, seconds, held] =
                [ARRIVED, ENDED, SECONDS, SECONDS_HELD].map(counter);
            let refusals =
                Vec::from_iter(named(ANSWERS).map(|it| it.tallies(period, Kind::Counter)));
            demand.minutes.extend((0..period.minutes()).map(|at| {
                // The time for which a refused request was held is not among the waits.
                let is_timed = refusals.iter().all(|tallies| tallies[at].amount == 0.0);
                (arrived[at].seconds > 0.0).then(|| DemandMinute {
                    pods: f64::INFINITY,
                    requests: arrived[at].amount,
                    completed: if is_timed { ended[at].amount } else { 0.0 },
                    seconds: if is_timed { seconds[at].amount - held[at].amount } else { 0.0 },
                })
            }));
            has_streams |= named(STREAMS).flat_map(|it| &it.samples).any(|(_, count)| *count > 0.0);
            let backends = BTreeSet::from_iter(named(AT_BACKEND).map(|it| it.label("backend")));
            for backend in backends {
                let own = named(AT_BACKEND).filter(|it| it.label("backend") == backend);
                let minutes = over_gateway_pods(own, period, Kind::Gauge).into_iter();
                minutes
                    .filter(|it| it.seconds > 0.0)
                    .for_each(|it| demand.add_peak(it.amount / it.seconds));
            }
        }
        Ok(Some((demand, has_streams)))
    }
}

/// The sum, in which a pod that two jobs scrape counts once.
fn over_gateway_pods<'a>(
    all: impl Iterator<Item = &'a Series>,
    period: Period,
    kind: Kind,
) -> Vec<Tally> {
    let mut pods: BTreeMap<Option<&str>, Vec<Vec<Tally>>> = BTreeMap::new();
    for series in all {
        let pod = POD_LABELS.iter().find_map(|it| series.label(it)).or(series.label("instance"));
        pods.entry(pod).or_default().push(series.tallies(period, kind));
    }
    let mut sums = vec![Tally::default(); period.minutes()];
    for copies in pods.values() {
        for (sum, own) in sums.iter_mut().zip(mean(copies, period.minutes())) {
            sum.amount += own.amount;
            sum.seconds = sum.seconds.max(own.seconds);
        }
    }
    sums
}
