//! The state of GPU pods, workloads, nodes and sources at a glance, for `/metrics`, `top` and
//! `doctor`.
//!
//! These types are the items of `metrics.gpuscale.dev/v1alpha1`, so their fields stay.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::absence::Absence;
use crate::choice::Chosen;
use crate::field;
use crate::metric::Metric;
use crate::pod::{Phase, Pod, Reference};
use crate::query::{Query, View};
use crate::selector::Selector;
use crate::source::{LONGEST_WINDOW, Source};
use crate::store::Scope;
use crate::tally::{Sample, Tally};

/// A pod whose GPUs were less busy than this for the last minute is idle.
const IDLE_PERCENT: f64 = 1.0;
/// A list of more serving pods shows only the servers that are read anyway. One look at 10,000 pods
/// would otherwise start 10,000 readers.
const LISTED_SERVERS_LIMIT: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reason {
    pub code: String,
    pub message: String,
}

impl From<&Absence> for Reason {
    fn from(absence: &Absence) -> Self {
        Self { code: absence.code().into(), message: absence.to_string() }
    }
}

/// One pod, workload or node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Row {
    pub namespace: String,
    pub kind: String,
    pub name: String,
    /// The pods that hold GPUs, and the serving ones among them.
    pub pods: usize,
    pub serving: usize,
    /// GPUs, MIG slices or shares that pods hold, and those of idle pods.
    pub gpus: u32,
    pub idle_gpus: u32,
    /// By metric. Percentages are means, and the others totals.
    pub values: BTreeMap<String, f64>,
    /// Of the newest GPU reading.
    pub age_seconds: Option<f64>,
    /// Why there is no `gpu_utilization`.
    pub reason: Option<Reason>,
    /// The inference server, where one has been read.
    pub server: Option<String>,
}

/// What an HPA would get for one of its metrics, and what each of its pods has to do with that.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Answer {
    /// With aliases undone and without `_sum`. Empty if there is no such metric.
    pub metric: String,
    /// Whether a value over several pods is their total.
    pub total: bool,
    pub values: Vec<f64>,
    pub reason: Option<Reason>,
    /// The pods that have no value.
    pub unread: BTreeMap<String, Reason>,
    pub read: usize,
    /// Of the oldest pod's newest reading.
    pub age_seconds: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SourceHealth {
    pub kind: &'static str,
    /// The node or address. Empty for an inference server.
    pub name: String,
    pub up: bool,
    /// Since the last successful read.
    pub age_seconds: Option<f64>,
}

impl<'a> View<'a> {
    /// A namespace's unfinished pods that hold a GPU, in order.
    pub fn gpu_pods(&self, namespace: &str, selector: &Selector) -> Vec<&'a Pod> {
        let scope = self.scopes(LONGEST_WINDOW).swap_remove(0);
        let mut pods = self.cluster.namespace(namespace).matching(selector);
        pods.retain(|pod| {
            pod.phase != Phase::Finished && self.store.check_holds_gpu(pod, &scope).is_ok()
        });
        pods
    }

    /// The pods whose inference servers are read for a list of one namespace or of all.
    pub fn servers_listed(&self, only: Option<&str>, selector: &Selector) -> Vec<&'a Pod> {
        let pods =
            self.cluster.namespaces(only).flat_map(|namespace| self.gpu_pods(namespace, selector));
        let serving =
            Vec::from_iter(pods.filter(|pod| pod.serving().is_ok()).take(LISTED_SERVERS_LIMIT + 1));
        if serving.len() > LISTED_SERVERS_LIMIT { Vec::new() } else { serving }
    }

    pub fn pod_rows(&self, pods: &[&Pod], window: Duration) -> Vec<Row> {
        let scopes = self.scopes(window);
        let row = |pod: &&Pod| {
            let row =
                self.row(&[pod], &scopes, |scope| self.store.pod_value(self.cluster, pod, scope));
            Row {
                namespace: pod.namespace.clone(),
                kind: "Pod".into(),
                name: pod.name.clone(),
                ..row
            }
        };
        pods.iter().map(row).collect()
    }

    /// A row for each top-level workload of these pods.
    pub fn workload_rows(&self, pods: &[&Pod], window: Duration) -> Vec<Row> {
        let mut workloads: BTreeMap<(&str, Reference), Vec<&Pod>> = BTreeMap::new();
        for pod in pods {
            let workload = self.cluster.namespace(&pod.namespace).workload(pod);
            workloads.entry((&pod.namespace, workload)).or_default().push(pod);
        }
        let scopes = self.scopes(window);
        let row =
            |((namespace, Reference { kind, name }), pods): ((&str, Reference), Vec<&Pod>)| {
                let row = self.row(&pods, &scopes, |scope| {
                    let total = self.total(&pods, scope, false)?;
                    let is_percentage =
                        scope.metric.fields().iter().any(|(field, _)| field.ceiling().is_some());
                    let divisor = if is_percentage { total.serving as f64 } else { 1.0 };
                    Ok(Sample { value: total.sample.value / divisor, ..total.sample })
                });
                Row { namespace: namespace.into(), kind, name, ..row }
            };
        workloads.into_iter().map(row).collect()
    }

    /// A row for each node that has a source or a GPU pod, over all of its GPUs.
    pub fn node_rows(&self, window: Duration) -> Vec<Row> {
        let with_sources = self.store.all().filter_map(|source| source.id.node());
        let nodes: BTreeSet<&str> = with_sources.chain(self.cluster.gpu_nodes()).collect();
        let mut scopes = self.scopes(window);
        scopes.retain(|scope| !scope.metric.is_of_server());
        let row = |node: &str| {
            let pods: Vec<&Pod> = self.cluster.gpu_pods(node).collect();
            let row = self.row(&pods, &scopes, |scope| self.node_value(node, &pods, scope));
            Row { kind: "Node".into(), name: node.into(), server: None, ..row }
        };
        nodes.into_iter().map(row).collect()
    }

    pub fn explain(&self, query: &Query<'_>) -> Answer {
        let mut answer = match self.answer(query) {
            Ok(values) => Answer {
                values: values.iter().map(|(_, it)| it.value).collect(),
                ..Answer::default()
            },
            Err(absence) => Answer { reason: Some((&absence).into()), ..Answer::default() },
        };
        let Some((scope, total)) = self.scope(query) else { return answer };
        (answer.metric, answer.total) = (scope.metric.name().into(), total);
        let pods = self.choose(query, &scope).map(Chosen::into_pods).unwrap_or_default();
        for pod in self.counted(&pods, &scope, query.subject.is_mixed()) {
            match self.store.pod_value(self.cluster, pod, &scope) {
                Ok(sample) => {
                    answer.read += 1;
                    answer.age_seconds =
                        Some(self.age(sample.time).max(answer.age_seconds.unwrap_or(0.0)));
                }
                Err(absence) => drop(answer.unread.insert(pod.name.clone(), (&absence).into())),
            }
        }
        answer
    }

    pub fn source_health(&self) -> impl Iterator<Item = SourceHealth> {
        self.store.all().map(|source: &Source| SourceHealth {
            kind: source.id.kind(),
            name: source.id.place().to_owned(),
            up: self
                .store
                .check_fresh(source, self.now)
                .and_then(|()| source.check_any_moving())
                .is_ok(),
            age_seconds: source.last_read.map(|read| self.age(read)),
        })
    }

    fn age(&self, time: i64) -> f64 {
        (self.now - time).max(0) as f64 / 1000.0
    }

    /// `gpu_utilization` comes first.
    fn scopes(&self, window: Duration) -> Vec<Scope> {
        let metrics = Metric::portable().chain([field::POWER_USAGE.into()]);
        // Memory and power are taken as they are now, so that a look at everything does not make
        // all keep windows.
        let window = |metric: &Metric| {
            if metric.is_of_server() || *metric == Metric::utilization() {
                window
            } else {
                Duration::ZERO
            }
        };
        metrics
            .map(|metric| Scope {
                window: window(&metric),
                metric,
                container: Vec::new(),
                now: self.now,
            })
            .collect()
    }

    fn row(
        &self,
        pods: &[&Pod],
        scopes: &[Scope],
        value: impl Fn(&Scope) -> Result<Sample, Absence>,
    ) -> Row {
        let minute = Scope { window: LONGEST_WINDOW, ..scopes[0].clone() };
        let idle = |pod: &&&Pod| {
            self.store.pod_value(self.cluster, pod, &minute).is_ok_and(|it| it.value < IDLE_PERCENT)
        };
        let held = |sum: u32, pod: &&Pod| {
            sum.saturating_add(if pod.node.is_empty() { 0 } else { pod.gpu_count().max(1) })
        };
        let (utilization, server) =
            (value(&scopes[0]), pods.iter().find_map(|pod| self.store.server_name(pod)));
        let offered =
            scopes.iter().filter(|scope| server.is_some() || !scope.metric.is_of_server());
        Row {
            pods: pods.len(),
            serving: pods.iter().filter(|pod| pod.serving().is_ok()).count(),
            gpus: pods.iter().fold(0, held),
            idle_gpus: pods.iter().filter(idle).fold(0, held),
            values: offered
                .filter_map(|scope| Some((scope.metric.name().into(), value(scope).ok()?.value)))
                .collect(),
            age_seconds: utilization.as_ref().ok().map(|sample| self.age(sample.time)),
            reason: utilization.as_ref().err().map(Reason::from),
            server: server.map(String::from),
            ..Row::default()
        }
    }

    fn node_value(&self, node: &str, pods: &[&Pod], scope: &Scope) -> Result<Sample, Absence> {
        let (mut tally, mut reason) = (Tally::default(), self.store.lack_of_source(node));
        for (position, source) in self.store.sources_on(node).enumerate() {
            let host = source.host(node);
            if host.is_none() && source.id.node().is_none() {
                continue;
            }
            if let Err(absence) = self.store.check_fresh(source, self.now) {
                reason = absence;
                continue;
            }
            reason = Absence::NoGpuMetrics { exporter: source.id.to_string() };
            let unowned = host.into_iter().flat_map(|host| source.unowned(host));
            for holding in unowned.chain(pods.iter().flat_map(|pod| source.holdings(pod))) {
                for (rank, (field, unit)) in scope.metric.fields().iter().enumerate() {
                    let Some(track) = holding.track(field) else { continue };
                    match source
                        .check_moving(holding)
                        .and_then(|()| track.mean(0, scope.window, self.now))
                    {
                        // Here the whole device's value, which names no pod, is the better one.
                        Ok(sample) => tally.offer(
                            holding.device(),
                            (rank, holding.identity.owner.is_some(), position),
                            Sample { value: sample.value * unit, ..sample },
                        ),
                        Err(absence) => reason = absence,
                    }
                }
            }
        }
        tally.finish(scope.metric.aggregation()).ok_or(reason)
    }
}
