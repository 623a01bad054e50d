//! The watched objects: pods, their nodes, what selects them, and the autoscalers that ask about them.

mod autoscaler;
mod gateway;
mod group;
mod label_index;
mod leader;
mod ledger;
mod namespace;
mod node;
mod nodes;
mod placement;
mod pod;
mod pod_set;
mod reference;
mod scrape_target;

use std::collections::BTreeMap;

pub use self::autoscaler::{Autoscaler, Question, Sizing};
pub use self::gateway::{Gateway, mend_selector, point_service};
pub use self::group::{Group, GroupKind, GroupScale};
pub use self::leader::GROUP_SIZE;
pub use self::ledger::{apparent_cold_start, ledger, sight};
pub use self::namespace::{Namespace, Selected};
pub use self::node::{Digest, Node, Spread, Taint};
pub use self::nodes::{Nodes, Site};
pub use self::placement::{NODE_NAME, NodeCondition, NodeTest, Placement, Toleration};
pub use self::pod::{Phase, Pod, Restarts, blames_gpus};
pub use self::reference::Reference;
pub use self::scrape_target::{PortToTry, ScrapeTarget, ScrapeTargetError};

/// A watch is confirmed every 20 s. This is well under the shortest hold before a replica goes.
pub const STALE_AFTER_MS: i64 = 45_000;

#[derive(Debug, Default)]
pub struct Cluster {
    namespaces: BTreeMap<String, Namespace>,
    pub nodes: Nodes,
    /// By resource: when its watch was last known to have missed nothing.
    confirmed: BTreeMap<String, i64>,
    /// When it last ceased to be stale.
    pub(crate) fresh_since: Option<i64>,
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

/// A start that is seen again later looks less far in the future, but has not moved.
fn with_first_clock_ahead(pod: Pod, old: Option<&Pod>) -> Pod {
    match old {
        Some(old) if old.started == pod.started => Pod { clock_ahead: old.clock_ahead, ..pod },
        _ => pod,
    }
}

impl Cluster {
    pub fn confirm(&mut self, resource: &str, now: i64) {
        if self.is_stale(now) {
            self.fresh_since = Some(now);
        }
        self.confirmed.insert(resource.to_owned(), now);
    }

    /// Whether objects may have come, gone or changed unseen.
    pub fn is_stale(&self, now: i64) -> bool {
        self.confirmed.values().any(|time| now - time > STALE_AFTER_MS)
    }

    /// Adds or replaces a pod, or with `None` removes it. The other setters work alike.
    pub fn set_pod(&mut self, namespace: &str, name: &str, pod: Option<Pod>) {
        let (old, new) = self.edit(namespace, |objects| {
            let old = objects.remove_pod(name);
            let new = pod.map(|pod| objects.add_pod(with_first_clock_ahead(pod, old.as_deref())));
            (old, new)
        });
        let objects = self.namespace(namespace);
        let mut leaders =
            Vec::from_iter(old.iter().chain(&new).filter_map(|it| objects.leader_of(it)));
        leaders.dedup_by(|a, b| a.name == b.name);
        for leader in leaders {
            self.set_pod(namespace, &leader.name.clone(), Some(leader));
        }
        old.inspect(|old| self.nodes.remove_pod(old));
        new.inspect(|new| self.nodes.add_pod(new));
    }

    /// `gpus` are those that it has been given. `None` is a claim for something else, or none.
    pub fn set_claim(&mut self, namespace: &str, name: &str, gpus: Option<u32>) {
        let has_changed = self.namespace(namespace).gpu_claims.get(name).copied() != gpus;
        self.edit(namespace, |objects| set(&mut objects.gpu_claims, name.to_owned(), gpus));
        if !has_changed {
            return;
        }
        let uses_it = |pod: &&Pod| pod.claims.iter().any(|(_, claim)| claim == name);
        for pod in Vec::from_iter(self.namespace(namespace).all_pods().filter(uses_it).cloned()) {
            self.set_pod(namespace, &pod.name.clone(), Some(pod));
        }
    }

    pub fn set_group(
        &mut self,
        kind: GroupKind,
        namespace: &str,
        name: &str,
        group: Option<Group>,
    ) {
        self.edit(namespace, |objects| set(&mut objects.groups, (kind, name.to_owned()), group));
    }

    pub fn set_autoscaler(&mut self, namespace: &str, name: &str, autoscaler: Option<Autoscaler>) {
        self.edit(namespace, |objects| objects.set_autoscaler(name, autoscaler));
    }

    fn edit<T>(&mut self, namespace: &str, change: impl FnOnce(&mut Namespace) -> T) -> T {
        let objects = self.namespaces.entry(namespace.to_owned()).or_default();
        let result = change(objects);
        if objects.is_empty() {
            self.namespaces.remove(namespace);
        }
        result
    }

    pub fn namespace(&self, name: &str) -> &Namespace {
        static EMPTY: Namespace = Namespace::EMPTY;
        self.namespaces.get(name).unwrap_or(&EMPTY)
    }

    /// The names of all namespaces in order, or of one.
    pub fn namespaces<'a>(&'a self, only: Option<&'a str>) -> impl Iterator<Item = &'a str> {
        let all = self.namespaces.keys().map(String::as_str);
        all.filter(move |name| only.is_none_or(|wanted| wanted == *name))
    }

    pub fn gpu_nodes(&self) -> impl Iterator<Item = &str> {
        self.nodes.with_gpu_pods()
    }

    pub fn gpu_pods(&self, node: &str) -> impl Iterator<Item = &Pod> {
        self.nodes.gpu_pods(node)
    }

    /// The pod's top-level workload, in its own namespace.
    pub fn workload(&self, pod: &Pod) -> Reference {
        self.namespace(&pod.namespace).workload(pod)
    }
}
