//! Each pod's workload: by kube-state-metrics' series where there are some, and else by its name.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use gpuscale_core::catalog::PodKey;
use gpuscale_core::parse::stored::Labels;

use super::pod_names;
use crate::history::{Period, Store, StoreError, literal, quoted};

/// Their length in one URL, which proxies limit to about 8 KiB.
const NAMES_A_QUERY: usize = 1200;
/// What Kubeflow's training jobs call their pods, before the number.
const ROLES: [&str; 4] = ["-worker", "-master", "-chief", "-ps"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Workload {
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

impl Workload {
    pub fn new(namespace: &str, kind: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), kind: kind.into(), name: name.into() }
    }
}

/// A series that names the owner of one kind of object.
struct Link {
    kind: &'static str,
    series: &'static str,
    /// The label with the object's name, and those with its owner's kind and name.
    object: &'static str,
    owner: [&'static str; 2],
}

const OWNER: [&str; 2] = ["owner_kind", "owner_name"];
/// From the bottom up.
#[rustfmt::skip]
const LINKS: [Link; 4] = [
    Link { kind: "Pod", series: "kube_pod_owner", object: "pod", owner: OWNER },
    Link { kind: "Pod", series: "kube_pod_info", object: "pod", owner: ["created_by_kind", "created_by_name"] },
    Link { kind: "ReplicaSet", series: "kube_replicaset_owner", object: "replicaset", owner: OWNER },
    Link { kind: "Job", series: "kube_job_owner", object: "job_name", owner: OWNER },
];

pub struct Owners<'a> {
    store: &'a Store,
    period: Period,
    /// Those that the store has.
    links: Vec<&'static Link>,
    workloads: HashMap<PodKey, Workload>,
    /// Those that have a pod which was placed by its name.
    guessed: HashSet<Workload>,
    /// In a store of several.
    clusters: HashMap<Workload, BTreeSet<String>>,
}

/// How far the search for one pod's workload has come.
struct Trail {
    top: Workload,
    /// Whether a series says that `top` has no owner.
    has_ended: bool,
}

impl<'a> Owners<'a> {
    pub(super) fn new(store: &'a Store, names: &BTreeSet<String>, period: Period) -> Self {
        Self {
            store,
            period,
            links: LINKS.iter().filter(|link| names.contains(link.series)).collect(),
            workloads: HashMap::new(),
            guessed: HashSet::new(),
            clusters: HashMap::new(),
        }
    }

    /// Of a pod that has held a GPU.
    pub fn of(&self, pod: &PodKey) -> Option<&Workload> {
        self.workloads.get(pod)
    }

    pub fn is_guessed(&self, workload: &Workload) -> bool {
        self.guessed.contains(workload)
    }

    /// The StatefulSets whose pods work as one, and are no replicas of each other. A
    /// LeaderWorkerSet names its workers' set after their leader, and a training job's pods only
    /// look like a set's.
    pub fn groups(&self) -> HashSet<&Workload> {
        let mut groups = HashSet::new();
        for set in self.workloads.values().filter(|it| it.kind == "StatefulSet") {
            if let Some(leaders) =
                self.of(&(set.namespace.clone(), set.name.clone())).filter(|it| *it != set)
            {
                groups.extend([set, leaders]);
            } else if self.is_guessed(set) && ROLES.iter().any(|role| set.name.ends_with(role)) {
                groups.insert(set);
            }
        }
        groups
    }

    pub fn is_in_several_clusters(&self, workload: &Workload) -> bool {
        self.clusters.get(workload).is_some_and(|clusters| clusters.len() > 1)
    }

    pub(super) fn note_cluster(&mut self, pod: &PodKey, cluster: Option<&str>) {
        if let Some((workload, cluster)) = self.workloads.get(pod).zip(cluster) {
            self.clusters.entry(workload.clone()).or_default().insert(cluster.into());
        }
    }

    pub(super) async fn look_up(
        &mut self,
        pods: impl Iterator<Item = &PodKey>,
    ) -> Result<(), StoreError> {
        let begin = |pod: &PodKey| {
            (pod.clone(), Trail { top: Workload::new(&pod.0, "Pod", &pod.1), has_ended: false })
        };
        let new = pods.filter(|pod| !self.workloads.contains_key(*pod));
        let mut trails: BTreeMap<PodKey, Trail> = new.map(begin).collect();
        for link in &self.links {
            let is_due = |trail: &Trail| !trail.has_ended && trail.top.kind == link.kind;
            let names = trails.values().filter(|it| is_due(it)).map(|it| it.top.name.as_str());
            let owners = self.owners_by(link, names.collect()).await?;
            for trail in trails.values_mut().filter(|trail| is_due(trail)) {
                match owners.get(&trail.top) {
                    Some(Some(owner)) => trail.top = owner.clone(),
                    Some(None) => trail.has_ended = true,
                    None => {}
                }
            }
        }
        for (pod, Trail { top, has_ended }) in trails {
            let guess = pod_names::owner(&top.kind, &top.name).filter(|_| !has_ended);
            let guess = guess.map(|(kind, name)| Workload::new(&top.namespace, kind, name));
            self.guessed.extend(guess.clone());
            self.workloads.insert(pod, guess.unwrap_or(top));
        }
        Ok(())
    }

    /// For each object of these names that has such a series.
    async fn owners_by(
        &self,
        link: &Link,
        names: BTreeSet<&str>,
    ) -> Result<HashMap<Workload, Option<Workload>>, StoreError> {
        let mut owners: HashMap<Workload, Option<Workload>> = HashMap::new();
        for pattern in patterns(names) {
            let selector = |prefix: &str| {
                let matcher = format!(",{prefix}{}=~{}", link.object, quoted(&pattern));
                self.store.selector(link.series, &matcher, false)
            };
            let found = self.store.labels(&["", "exported_"].map(selector), self.period).await?;
            for (object, owner) in found.iter().filter_map(|labels| link.read(labels)) {
                let known = owners.entry(object).or_default();
                *known = known.take().or(owner);
            }
        }
        Ok(owners)
    }
}

/// Regular expressions that together match these names.
fn patterns(names: BTreeSet<&str>) -> Vec<String> {
    let mut patterns: Vec<String> = Vec::new();
    for name in names.into_iter().map(literal) {
        match patterns.last_mut().filter(|last| last.len() + name.len() < NAMES_A_QUERY) {
            Some(last) => *last += &format!("|{name}"),
            None => patterns.push(name),
        }
    }
    patterns
}

impl Link {
    /// The object, and its controller if it has one.
    fn read(&self, labels: &Labels) -> Option<(Workload, Option<Workload>)> {
        let label = |name: &str| {
            let value = labels.get(&format!("exported_{name}")).or(labels.get(name))?;
            Some(value.as_str()).filter(|value| !["", "<none>"].contains(value))
        };
        let namespace = label("namespace")?;
        let [kind, name] = self.owner.map(label);
        // A static pod belongs to its node.
        let is_controller = label("owner_is_controller") != Some("false") && kind != Some("Node");
        let owner = kind.zip(name).filter(|_| is_controller);
        Some((
            Workload::new(namespace, self.kind, label(self.object)?),
            owner.map(|(kind, name)| Workload::new(namespace, kind, name)),
        ))
    }
}
