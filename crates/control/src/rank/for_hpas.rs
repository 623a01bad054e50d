//! An HPA does not say when it will shrink its Deployment. So the order is kept on the pods at all
//! times, as their deletion costs. Times are seconds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use gpuscale_core::catalog::{IDLE_PERCENT, Metric, field};
use gpuscale_core::cluster::{Autoscaler, GroupKind, Pod, Question, Site};
use gpuscale_core::query::View;
use gpuscale_core::sample::seconds;
use gpuscale_core::store::Scope;
use gpuscale_fleet::tuning;

use super::{Candidate, Turn, Urgency, costs, order};
use crate::output::CostChange;

/// Loads never stand still. Each pod earns its workload one write for their sake in this time.
const SECONDS_FOR_A_WRITE: f64 = 2000.0;

/// Remembers what each Deployment was last ranked by.
#[derive(Default)]
pub struct HpaRanker(BTreeMap<(String, String), Memory>);

struct Memory {
    metric: String,
    pods: Vec<Placed>,
    ranked_at: f64,
    /// By pod. One that has only just begun to serve has none.
    loads: BTreeMap<String, f64>,
    loads_due: f64,
}

/// A Deployment that an HPA scales on gpuscale's metrics, at one moment.
pub struct HpaTarget {
    pub namespace: String,
    name: String,
    /// The one that is gpuscale's.
    metric: String,
    pods: Vec<Placed>,
    /// Those that are not known yet, or all when they are due.
    loads: BTreeMap<String, f64>,
}

struct Placed {
    pod: Arc<Pod>,
    site: Site,
}

/// Each change of a pod makes a new one.
impl PartialEq for Placed {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.pod, &other.pod) && self.site == other.site
    }
}

impl HpaRanker {
    /// Copies what it needs of one namespace. Pods that still have ranks from an HPA that has gone
    /// come as writes that take those off.
    pub fn look(
        &self,
        now: f64,
        view: View<'_>,
        namespace: &str,
    ) -> (Vec<HpaTarget>, Vec<CostChange>) {
        let objects = view.cluster.namespace(namespace);
        let hpas =
            objects.autoscalers.iter().filter(|(key, _)| Autoscaler::own_name(key).is_none());
        let mut targets = BTreeMap::new();
        for (_, hpa) in hpas {
            if let Some(target) = self.target_of(now, view, namespace, hpa) {
                targets.insert(&hpa.target.name, target);
            }
        }
        let pods = targets.values().flat_map(|target| &target.pods);
        let ranked = BTreeSet::from_iter(pods.map(|it| &it.pod.name));
        let is_left_over = |pod: &&Pod| {
            pod.deletion_cost.is_some_and(costs::is_a_rank)
                && pod.is_alive()
                && !ranked.contains(&pod.name)
        };
        let left_over = objects.all_pods().filter(is_left_over);
        let removals = left_over.filter_map(|pod| costs::change(pod, None)).collect();
        (targets.into_values().collect(), removals)
    }

    fn target_of(
        &self,
        now: f64,
        view: View<'_>,
        namespace: &str,
        hpa: &Autoscaler,
    ) -> Option<HpaTarget> {
        let objects = view.cluster.namespace(namespace);
        GroupKind::of(&hpa.target).filter(|kind| *kind == GroupKind::Deployment)?;
        let selector = objects.group(&hpa.target)?.selector.as_ref()?;
        let mut pods = objects.selected_by(&hpa.target, selector).own;
        pods.retain(|pod| pod.is_alive());
        let memory = self.0.get(&(namespace.to_owned(), hpa.target.name.clone()));
        // A gap in the readings takes no rank away.
        let was_ours = |it: &Question| memory.is_some_and(|memory| memory.metric == it.metric);
        let question =
            hpa.metrics.iter().find(|it| was_ours(it) || is_answered(view, it, &pods))?;
        let are_all_loads_due = memory.is_none_or(|memory| now >= memory.loads_due);
        let is_due = |pod: &&&Arc<Pod>| {
            let is_known = memory.is_some_and(|memory| memory.loads.contains_key(&pod.name));
            let has_settled = |ready| seconds(view.now - ready) >= tuning().settling;
            (are_all_loads_due || !is_known) && pod.became_ready().is_some_and(has_settled)
        };
        let with_load = |pod: &&Arc<Pod>| Some((pod.name.clone(), load(view, pod)?));
        let with_site = |pod: &&Arc<Pod>| Placed {
            pod: Arc::clone(pod),
            site: view.cluster.nodes.site(&pod.node),
        };
        Some(HpaTarget {
            namespace: namespace.to_owned(),
            name: hpa.target.name.clone(),
            metric: question.metric.clone(),
            loads: pods.iter().filter(is_due).filter_map(with_load).collect(),
            pods: pods.iter().map(with_site).collect(),
        })
    }

    /// The writes for one target, those of the pods that go first at the front.
    pub fn rank(&mut self, now: f64, target: HpaTarget) -> Vec<CostChange> {
        let HpaTarget { namespace, name, metric, pods, loads } = target;
        let memory = self.0.entry((namespace, name)).or_insert_with(|| Memory {
            metric: String::new(),
            pods: Vec::new(),
            ranked_at: now,
            loads: BTreeMap::new(),
            loads_due: now,
        });
        memory.metric = metric;
        for (pod, load) in &loads {
            memory.loads.entry(pod.clone()).or_insert(*load);
        }
        // Writes that have failed are tried again after that time.
        if memory.pods == pods && now - memory.ranked_at < tuning().brief {
            return Vec::new();
        }
        memory.pods = pods;
        memory.ranked_at = now;
        let changes = memory.changes();
        match changes.is_empty() && now >= memory.loads_due {
            true => memory.follow_loads(now, loads),
            false => changes,
        }
    }

    /// Those that are no longer any HPA's target.
    pub fn forget_old_targets(&mut self, now: f64) {
        self.0.retain(|_, memory| now - memory.ranked_at < tuning().recent);
    }
}

impl Memory {
    fn follow_loads(&mut self, now: f64, loads: BTreeMap<String, f64>) -> Vec<CostChange> {
        let are_new = self.loads != loads;
        self.loads = loads;
        let changes = if are_new { self.changes() } else { Vec::new() };
        let spent = SECONDS_FOR_A_WRITE * changes.len() as f64 / self.pods.len().max(1) as f64;
        self.loads_due = now + spent.max(tuning().brief);
        changes
    }

    fn changes(&self) -> Vec<CostChange> {
        let pods = self.pods.iter().map(|it| &*it.pod);
        let Some(ranks) = costs::ranks_beside(pods.clone()) else {
            return pods.filter_map(|pod| costs::change(pod, None)).collect();
        };
        let candidates = self.pods.iter().map(|Placed { pod, site }| Candidate {
            pod,
            site,
            urgency: Urgency::default(),
            load: self.loads.get(&pod.name).copied(),
            is_drained: pod.has_pre_stop,
        });
        let ranked = order(candidates.collect()).filter(|it| Turn::of(it.pod) == Turn::Open);
        costs::changes_to_rank(&Vec::from_iter(ranked.map(|it| it.pod)), &ranks)
    }
}

/// A name that is not in the catalogue may be any adapter's, unless it has been read from the pods.
fn is_answered(view: View<'_>, question: &Question, pods: &[&Arc<Pod>]) -> bool {
    let is_read = || {
        let asked = view.names.resolve_any(&question.metric);
        asked.is_some_and(|it| pods.iter().any(|pod| value(view, pod, it.metric.clone()).is_some()))
    };
    view.names.knows(&question.metric) || is_read()
}

/// Its requests where those are read, and else its GPU's utilization. It is rounded up to a power of
/// two, so that small changes move no pod.
fn load(view: View<'_>, pod: &Pod) -> Option<f64> {
    let busy_percent = || {
        value(view, pod, Metric::utilization()).map(|it| if it < IDLE_PERCENT { 0.0 } else { it })
    };
    let load = value(view, pod, field::IN_FLIGHT.into()).or_else(busy_percent)?;
    Some(if load > 0.0 { load.max(1.0).log2().ceil().exp2() } else { 0.0 })
}

fn value(view: View<'_>, pod: &Pod, metric: Metric) -> Option<f64> {
    let scope = Scope::new(metric, Duration::ZERO, view.now);
    Some(view.store.pod_value(view.cluster, pod, &scope).ok()?.value)
}
