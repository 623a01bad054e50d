//! The state of GPU pods, workloads and nodes at a glance, for `/metrics`, `top` and `doctor`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gpuscale_api::metrics::Row;

use super::question::Mix;
use super::usage::own_gpus;
use super::view::View;
use crate::catalog::engine::{Quirk, quirk_of};
use crate::catalog::{Absence, Metric, Origin, field};
use crate::cluster::{Phase, Pod, Reference};
use crate::sample::Sample;
use crate::selector::Selector;
use crate::store::Scope;

/// What a row shows.
struct Columns {
    utilization: Scope,
    others: Vec<Scope>,
}

impl Columns {
    fn new(window: Duration, now: i64) -> Self {
        let others = Metric::portable()
            .filter(|metric| *metric != Metric::utilization())
            .chain([field::POWER_USAGE.into()])
            .map(|metric| match metric.origin() {
                Origin::Engine => Scope::new(metric, window, now),
                // Memory and power are taken as they are now, since most keep no window.
                Origin::Gpu => own_gpus(metric, Duration::ZERO, now),
            });
        Self { utilization: own_gpus(Metric::utilization(), window, now), others: others.collect() }
    }
}

impl<'a> View<'a> {
    /// A namespace's `gpu_pods`, with the pods of the workloads that have an engine and no GPU.
    pub fn listed_pods(&self, namespace: &str, selector: &Selector) -> Vec<&'a Pod> {
        let mut pods = self.cluster.namespace(namespace).matching(selector);
        pods.retain(|pod| pod.phase != Phase::Finished);
        let engines = pods.iter().filter(|pod| self.is_engine_without_gpu(pod));
        let workloads = BTreeSet::from_iter(engines.map(|pod| self.cluster.workload(pod)));
        let is_engine =
            |pod: &Pod| !workloads.is_empty() && workloads.contains(&self.cluster.workload(pod));
        pods.retain(|pod| self.holds_gpu(pod) || is_engine(pod));
        pods
    }

    /// A mesh's sidecar makes no app an engine.
    fn is_engine_without_gpu(&self, pod: &Pod) -> bool {
        let engine = self.store.engine_name(pod);
        engine.is_some_and(|name| quirk_of(name) != Some(Quirk::Sidecar)) && !self.holds_gpu(pod)
    }

    pub fn pod_rows(&self, pods: &[&Pod], window: Duration) -> Vec<Row> {
        let columns = Columns::new(window, self.now);
        let row = |pod: &&Pod| Row {
            namespace: pod.namespace.clone(),
            kind: "Pod".into(),
            name: pod.name.clone(),
            ..self.row(&[pod], &columns, |scope| self.store.pod_value(self.cluster, pod, scope))
        };
        pods.iter().map(row).collect()
    }

    /// A row for each top-level workload of these pods.
    pub fn workload_rows(&self, pods: &[&Pod], window: Duration) -> Vec<Row> {
        let mut workloads: BTreeMap<(&str, Reference), Vec<&Pod>> = BTreeMap::new();
        for pod in pods {
            workloads.entry((&pod.namespace, self.cluster.workload(pod))).or_default().push(pod);
        }
        let columns = Columns::new(window, self.now);
        let mut rows = Vec::new();
        for ((namespace, Reference { kind, name }), pods) in workloads {
            let row = self.row(&pods, &columns, |scope| self.workload_value(&pods, scope));
            rows.push(Row { namespace: namespace.into(), kind, name, ..row });
        }
        rows
    }

    /// A row for each node that has a source or a GPU pod, over all of its GPUs.
    pub fn node_rows(&self, window: Duration) -> Vec<Row> {
        let nodes: BTreeSet<&str> = self.store.nodes().chain(self.cluster.gpu_nodes()).collect();
        let mut columns = Columns::new(window, self.now);
        columns.others.retain(|scope| scope.metric.origin() == Origin::Gpu);
        let row = |node: &str| {
            let pods: Vec<&Pod> = self.cluster.gpu_pods(node).collect();
            let row = self.row(&pods, &columns, |scope| self.store.node_value(node, &pods, scope));
            Row { kind: "Node".into(), name: node.into(), engine: None, ..row }
        };
        nodes.into_iter().map(row).collect()
    }

    /// The mean of a percentage, and the total of anything else.
    fn workload_value(&self, pods: &[&Pod], scope: &Scope) -> Result<Sample, Absence> {
        let total = self.total(pods, scope, Mix::OneApplication)?;
        let is_percentage = scope.metric.preferred_field().ceiling().is_some();
        Ok(if is_percentage { Sample { value: total.mean, ..total.sample } } else { total.sample })
    }

    /// All but the name.
    fn row(
        &self,
        pods: &[&Pod],
        columns: &Columns,
        value: impl Fn(&Scope) -> Result<Sample, Absence>,
    ) -> Row {
        let engine = pods.iter().find_map(|pod| self.store.engine_name(pod));
        let mut row = Row {
            pods: pods.len(),
            serving: pods.iter().filter(|pod| pod.is_serving()).count(),
            gpus: gpus_held(pods.iter().copied().filter(|pod| self.holds_gpu(pod))),
            idle_gpus: gpus_held(pods.iter().copied().filter(|pod| self.is_idle(pod))),
            pending: pods.iter().find_map(|pod| pod.why_pending.as_deref()).map(String::from),
            engine: engine.map(String::from),
            ..Row::default()
        };
        match value(&columns.utilization) {
            Ok(sample) => {
                row.values.insert(columns.utilization.metric.name().into(), sample.value);
                row.age_seconds = Some(self.seconds_since(sample.time));
            }
            Err(absence) => row.reason = Some(absence.brief_reason()),
        }
        let has_requests =
            engine.is_some() || pods.first().is_some_and(|pod| self.is_behind_gateway(pod));
        let is_offered = |scope: &&Scope| has_requests || scope.metric.origin() == Origin::Gpu;
        for scope in columns.others.iter().filter(is_offered) {
            if let Ok(sample) = value(scope) {
                row.values.insert(scope.metric.name().into(), sample.value);
            }
        }
        row
    }
}

/// A pod with a resource claim holds at least one, and a pod with no node none.
fn gpus_held<'a>(pods: impl Iterator<Item = &'a Pod>) -> u32 {
    let scheduled = pods.filter(|pod| !pod.node.is_empty());
    scheduled.map(|pod| pod.gpu_count().max(1)).fold(0, u32::saturating_add)
}
