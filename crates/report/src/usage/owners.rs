//! Each pod's workload: by kube-state-metrics' series where there are some, and else by its name.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use gpuscale_core::catalog::PodKey;
use gpuscale_core::parse::stored::Labels;
use gpuscale_promapi::{CLUSTER_LABELS, Refusal};

use super::pod_names;
use super::state::{Objects, State, label};
use crate::history::{HOUR, Period};

/// The kinds that a GpuAutoscaler can scale, and others whose spelling matters.
const KINDS: [(&str, Option<&str>); 9] = [
    ("Deployment", Some("apps/v1")),
    ("StatefulSet", Some("apps/v1")),
    ("ReplicaSet", Some("apps/v1")),
    ("Rollout", Some("argoproj.io/v1alpha1")),
    ("LeaderWorkerSet", Some("leaderworkerset.x-k8s.io/v1")),
    ("DaemonSet", None),
    ("Job", None),
    ("CronJob", None),
    ("Node", None),
];
/// Words that the name of an LLM's workload or container often has in it, perhaps with a number.
const LLM_WORDS: [&str; 18] = [
    "llm",
    "vllm",
    "trtllm",
    "sglang",
    "tgi",
    "ollama",
    "llama",
    "llamacpp",
    "codellama",
    "mistral",
    "mixtral",
    "qwen",
    "gemma",
    "deepseek",
    "gpt",
    "phi",
    "glm",
    "nemotron",
];
/// What Kubeflow's training jobs call their pods, before the number.
const ROLES: [&str; 4] = ["-worker", "-master", "-chief", "-ps"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Workload {
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

impl Workload {
    /// A store may have put the kind in lower case.
    pub fn new(namespace: &str, kind: &str, name: &str) -> Self {
        let known = KINDS.iter().map(|(known, _)| *known).find(|it| it.eq_ignore_ascii_case(kind));
        Self { namespace: namespace.into(), kind: known.unwrap_or(kind).into(), name: name.into() }
    }

    /// `None` for a kind that cannot be scaled.
    pub fn api_version(&self) -> Option<&'static str> {
        KINDS.iter().find(|(kind, _)| *kind == self.kind)?.1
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
    state: State<'a>,
    period: Period,
    /// Why the store did not name some owners.
    pub failure: Option<Refusal>,
    /// Those with a container that is named like an LLM's.
    named_like_llms: HashSet<Workload>,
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
    pub(super) fn new(state: State<'a>, period: Period) -> Self {
        Self {
            state,
            period,
            failure: None,
            named_like_llms: HashSet::new(),
            workloads: HashMap::new(),
            guessed: HashSet::new(),
            clusters: HashMap::new(),
        }
    }

    /// Of a pod that has held a GPU.
    pub fn of(&self, pod: &PodKey) -> Option<&Workload> {
        self.workloads.get(pod)
    }

    pub fn pods(&self) -> impl Iterator<Item = (&PodKey, &Workload)> {
        self.workloads.iter()
    }

    pub fn is_named_like_llm(&self, workload: &Workload) -> bool {
        is_llms_name(&workload.name) || self.named_like_llms.contains(workload)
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

    /// `labels` are of one of its GPUs' series.
    pub(super) fn note(&mut self, pod: &PodKey, labels: &Labels) {
        let Some(workload) = self.workloads.get(pod) else { return };
        if let Some(cluster) = CLUSTER_LABELS.iter().find_map(|it| labels.get(*it)) {
            self.clusters.entry(workload.clone()).or_default().insert(cluster.clone());
        }
        if label(labels, "container").is_some_and(is_llms_name) {
            self.named_like_llms.insert(workload.clone());
        }
    }

    /// Gives the pods that are new.
    pub(super) async fn look_up(
        &mut self,
        pods: impl Iterator<Item = &PodKey>,
        piece: Period,
    ) -> Vec<PodKey> {
        let begin = |pod: &PodKey| {
            (pod.clone(), Trail { top: Workload::new(&pod.0, "Pod", &pod.1), has_ended: false })
        };
        let new = pods.filter(|pod| !self.workloads.contains_key(*pod));
        let mut trails: BTreeMap<PodKey, Trail> = new.map(begin).collect();
        for link in &LINKS {
            let is_due = |trail: &Trail| !trail.has_ended && trail.top.kind == link.kind;
            let due = trails.values().filter(|it| is_due(it)).map(|it| &it.top);
            let owners =
                self.owners_by(link, due.collect(), piece).await.unwrap_or_else(|refusal| {
                    self.failure = Some(refusal);
                    HashMap::new()
                });
            for trail in trails.values_mut().filter(|trail| is_due(trail)) {
                match owners.get(&trail.top) {
                    Some(Some(owner)) => trail.top = owner.clone(),
                    Some(None) => trail.has_ended = true,
                    None => {}
                }
            }
        }
        let new = trails.keys().cloned().collect();
        for (pod, Trail { top, has_ended }) in trails {
            let guess = pod_names::owner(&top.kind, &top.name).filter(|_| !has_ended);
            let guess = guess.map(|(kind, name)| Workload::new(&top.namespace, kind, name));
            self.guessed.extend(guess.clone());
            self.workloads.insert(pod, guess.unwrap_or(top));
        }
        new
    }

    /// For each of these objects that has such a series: near this piece, or else at any time.
    async fn owners_by(
        &self,
        link: &Link,
        objects: BTreeSet<&Workload>,
        piece: Period,
    ) -> Result<HashMap<Workload, Option<Workload>>, Refusal> {
        let mut owners: HashMap<Workload, Option<Workload>> = HashMap::new();
        for times in [piece.start - HOUR..piece.end + HOUR, self.period.start..self.period.end] {
            let unknown = objects.iter().filter(|it| !owners.contains_key(it));
            let objects = Objects {
                label: link.object,
                names: unknown.map(|it| it.name.as_str()).collect(),
                times,
            };
            let found = self.state.least(link.series, &objects).await?;
            for (object, owner) in found.iter().filter_map(|series| link.read(&series.labels)) {
                let known = owners.entry(object).or_default();
                *known = known.take().or(owner);
            }
        }
        Ok(owners)
    }
}

fn is_llms_name(name: &str) -> bool {
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    words.any(|word| LLM_WORDS.contains(&word)) || name.contains("text-generation")
}

impl Link {
    /// The object, and its controller if it has one.
    fn read(&self, labels: &Labels) -> Option<(Workload, Option<Workload>)> {
        let label = |name: &str| label(labels, name);
        let namespace = label("namespace")?;
        let [kind, name] = self.owner.map(label);
        let owner = kind.zip(name).map(|(kind, name)| Workload::new(namespace, kind, name));
        // A static pod belongs to its node.
        let is_controller =
            |it: &Workload| label("owner_is_controller") != Some("false") && it.kind != "Node";
        Some((
            Workload::new(namespace, self.kind, label(self.object)?),
            owner.filter(is_controller),
        ))
    }
}
