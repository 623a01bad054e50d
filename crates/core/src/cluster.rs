//! The watched objects: pods, what selects them, and the autoscalers that ask about them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::pod::{Phase, Pod, Pods, Reference};
use crate::selector::{Labels, Selector, Signature};
use crate::tally::Sample;

/// The kinds of object that stand for a set of pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GroupKind {
    Deployment,
    StatefulSet,
    ReplicaSet,
    Job,
    Service,
}

impl GroupKind {
    pub const ALL: [Self; 5] =
        [Self::Deployment, Self::StatefulSet, Self::ReplicaSet, Self::Job, Self::Service];

    /// The kind, its API version, and its resource as the metrics API spells it.
    pub fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Deployment => ("Deployment", "apps/v1", "deployments.apps"),
            Self::StatefulSet => ("StatefulSet", "apps/v1", "statefulsets.apps"),
            Self::ReplicaSet => ("ReplicaSet", "apps/v1", "replicasets.apps"),
            Self::Job => ("Job", "batch/v1", "jobs.batch"),
            Self::Service => ("Service", "v1", "services"),
        }
    }

    pub fn kind(self) -> &'static str {
        self.names().0
    }

    pub fn of(reference: &Reference) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.kind().eq_ignore_ascii_case(&reference.kind))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub labels: Labels,
    /// `None` selects nothing, as for a Service with no selector.
    pub selector: Option<Selector>,
    pub controller: Option<Reference>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Autoscaler {
    pub target: Reference,
    pub metrics: Vec<Question>,
    /// Whether it writes the target's replicas.
    pub acts: bool,
    /// A GpuAutoscaler's last answer.
    pub recommendation: Option<Sample>,
}

/// What an autoscaler asks again and again.
#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    pub metric: String,
    pub selector: Selector,
    /// `None` is the whole namespace.
    pub about: Option<Reference>,
}

impl Autoscaler {
    pub fn describes_service(&self, name: &str) -> bool {
        let mut described = self.metrics.iter().filter_map(|question| question.about.as_ref());
        described.any(|it| GroupKind::of(it) == Some(GroupKind::Service) && it.name == name)
    }
}

#[derive(Debug, Default)]
pub struct Namespace {
    pods: Pods,
    /// So that a selector is tried once for all replicas.
    by_labels: BTreeMap<(Signature, Arc<Labels>), Pods>,
    pub groups: BTreeMap<(GroupKind, String), Group>,
    /// By `KIND/NAME`.
    pub autoscalers: BTreeMap<String, Autoscaler>,
}

#[derive(Debug, Default)]
pub struct Cluster {
    namespaces: BTreeMap<String, Namespace>,
    /// The pods that hold GPUs, by node.
    gpu_pods: HashMap<String, Pods>,
}

static EMPTY: Namespace = Namespace {
    pods: Pods::NONE,
    by_labels: BTreeMap::new(),
    groups: BTreeMap::new(),
    autoscalers: BTreeMap::new(),
};

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

impl Cluster {
    /// Adds or replaces a pod, or with `None` removes it. The other setters work alike.
    pub fn set_pod(&mut self, namespace: &str, name: &str, pod: Option<Pod>) {
        let (old, new) = self.edit(namespace, |objects| {
            (objects.remove_pod(name), pod.map(|it| objects.add_pod(it)))
        });
        if let Some(old) = old
            && self.gpu_pods.get_mut(&old.node).is_some_and(|pods| pods.remove(&old).is_empty())
        {
            self.gpu_pods.remove(&old.node);
        }
        if let Some(new) = new
            .filter(|it| !it.gpus.is_empty() && !it.node.is_empty() && it.phase != Phase::Finished)
        {
            self.gpu_pods.entry(new.node.clone()).or_default().insert(new);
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
        self.edit(namespace, |objects| set(&mut objects.autoscalers, name.to_owned(), autoscaler));
    }

    fn edit<T>(&mut self, namespace: &str, change: impl FnOnce(&mut Namespace) -> T) -> T {
        let objects = self.namespaces.entry(namespace.to_owned()).or_default();
        let result = change(objects);
        if objects.pods.is_empty() && objects.groups.is_empty() && objects.autoscalers.is_empty() {
            self.namespaces.remove(namespace);
        }
        result
    }

    pub fn namespace(&self, name: &str) -> &Namespace {
        self.namespaces.get(name).unwrap_or(&EMPTY)
    }

    /// The names of all namespaces in order, or of one.
    pub fn namespaces<'a>(&'a self, only: Option<&'a str>) -> impl Iterator<Item = &'a str> {
        self.namespaces
            .keys()
            .map(String::as_str)
            .filter(move |name| only.is_none_or(|wanted| wanted == *name))
    }

    pub fn gpu_nodes(&self) -> impl Iterator<Item = &str> {
        self.gpu_pods.keys().map(String::as_str)
    }

    pub fn gpu_pods(&self, node: &str) -> impl Iterator<Item = &Pod> {
        self.gpu_pods.get(node).into_iter().flat_map(Pods::iter)
    }

    /// Value rule 4: the pod's share of its node's GPUs, if one workload holds all `devices` of
    /// them.
    pub fn share_of_node(&self, pod: &Pod, devices: usize) -> Option<f64> {
        let workload =
            |pod: &Pod| (pod.namespace.clone(), self.namespace(&pod.namespace).workload(pod));
        let own = workload(pod);
        let held: f64 = self
            .gpu_pods(&pod.node)
            .map(|other| (workload(other) == own).then(|| f64::from(other.gpu_count())))
            .sum::<Option<_>>()?;
        (pod.gpu_count() > 0 && held >= devices as f64).then(|| f64::from(pod.gpu_count()) / held)
    }
}

impl Namespace {
    fn remove_pod(&mut self, name: &str) -> Option<Arc<Pod>> {
        let old = self.pods.named(name)?.clone();
        self.pods.remove(&old);
        let key = (Signature::of(&*old.labels), old.labels.clone());
        if self.by_labels.get_mut(&key).is_some_and(|pods| pods.remove(&old).is_empty()) {
            self.by_labels.remove(&key);
        }
        Some(old)
    }

    fn add_pod(&mut self, pod: Pod) -> Arc<Pod> {
        let alike = self.by_labels.entry((Signature::of(&*pod.labels), pod.labels));
        let pod = Arc::new(Pod { labels: alike.key().1.clone(), ..pod });
        alike.or_default().insert(pod.clone());
        self.pods.insert(pod.clone());
        pod
    }

    pub fn pod(&self, name: &str) -> Option<&Pod> {
        self.pods.named(name).map(Arc::as_ref)
    }

    pub fn all_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter()
    }

    pub fn group(&self, reference: &Reference) -> Option<&Group> {
        self.groups.get(&(GroupKind::of(reference)?, reference.name.clone()))
    }

    pub fn matching<'a>(&'a self, selector: &Selector) -> Vec<&'a Pod> {
        let required = Signature::required_by(selector);
        let sets = self
            .by_labels
            .iter()
            .filter(|((own, labels), _)| own.may_contain(required) && selector.matches(labels));
        let mut pods: Vec<&Pod> = sets.flat_map(|(_, pods)| pods.iter()).collect();
        pods.sort_by_key(|pod| &pod.name);
        pods
    }

    /// The pod's controller, that one's controller, and so on. Owners can form a cycle, hence the
    /// bound.
    pub fn controllers<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Reference> {
        std::iter::successors(pod.controller.as_ref(), |owner| {
            self.group(owner)?.controller.as_ref()
        })
        .take(8)
    }

    /// The pod's top-level workload. A bare pod is its own.
    pub fn workload(&self, pod: &Pod) -> Reference {
        self.controllers(pod)
            .last()
            .cloned()
            .unwrap_or_else(|| Reference { kind: "Pod".into(), name: pod.name.clone() })
    }
}
