//! The objects of one namespace, and who owns whom among them.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gpuscale_api::gateway::{LABEL, SHARED_LABEL};

use super::autoscaler::Autoscaler;
use super::gateway::Gateway;
use super::group::{Group, GroupKind};
use super::label_index::LabelIndex;
use super::leader::{GroupKey, WORKER_LIMIT};
use super::pod::Pod;
use super::pod_set::PodSet;
use super::reference::Reference;
use crate::selector::Selector;

/// Owners can form a cycle.
const OWNER_DEPTH_LIMIT: usize = 8;

#[derive(Debug, Default)]
pub struct Namespace {
    pods: PodSet,
    by_labels: LabelIndex,
    /// The pods that have a gateway's label, by that and its value.
    gateways: BTreeMap<(&'static str, String), PodSet>,
    /// How many pods serve, by their own controller.
    serving: BTreeMap<Reference, usize>,
    /// The pods of LeaderWorkerSets.
    members: BTreeMap<GroupKey, PodSet>,
    /// The ResourceClaims that are for GPUs, each with how many it has been given.
    pub(super) gpu_claims: BTreeMap<String, u32>,
    pub groups: BTreeMap<(GroupKind, String), Group>,
    /// By `KIND/NAME`.
    pub autoscalers: BTreeMap<String, Autoscaler>,
    /// Their keys, by their target's name.
    by_target: BTreeMap<String, BTreeSet<String>>,
}

pub struct Selected<'a> {
    pub own: Vec<&'a Arc<Pod>>,
    /// How many of the others are Ready.
    pub sharing: u32,
}

impl Namespace {
    pub(super) const EMPTY: Self = Self {
        pods: PodSet::EMPTY,
        by_labels: LabelIndex::EMPTY,
        gateways: BTreeMap::new(),
        serving: BTreeMap::new(),
        members: BTreeMap::new(),
        gpu_claims: BTreeMap::new(),
        groups: BTreeMap::new(),
        autoscalers: BTreeMap::new(),
        by_target: BTreeMap::new(),
    };

    pub(super) fn is_empty(&self) -> bool {
        self.pods.is_empty()
            && self.gpu_claims.is_empty()
            && self.groups.is_empty()
            && self.autoscalers.is_empty()
    }

    pub(super) fn remove_pod(&mut self, name: &str) -> Option<Arc<Pod>> {
        let old = self.pods.named(name)?.clone();
        self.pods.remove(&old);
        self.by_labels.remove(&old);
        if let Some(label) = gateway_label(&old) {
            remove_from(&mut self.gateways, &label, &old);
        }
        if let Some(controller) = old.controller.as_ref().filter(|_| old.is_serving())
            && let Some(count) = self.serving.get_mut(controller)
        {
            *count -= 1;
            if *count == 0 {
                self.serving.remove(controller);
            }
        }
        if let Some(key) = old.group_key() {
            remove_from(&mut self.members, &key, &old);
        }
        Some(old)
    }

    pub(super) fn add_pod(&mut self, mut pod: Pod) -> Arc<Pod> {
        self.add_claimed_gpus(&mut pod);
        pod.workers = self.workers_of(&pod);
        let pod = self.by_labels.insert(pod);
        if let Some(label) = gateway_label(&pod) {
            self.gateways.entry(label).or_default().insert(pod.clone());
        }
        if let Some(controller) = pod.controller.as_ref().filter(|_| pod.is_serving()) {
            *self.serving.entry(controller.clone()).or_default() += 1;
        }
        if let Some(key) = pod.group_key() {
            self.members.entry(key).or_default().insert(pod.clone());
        }
        self.pods.insert(pod.clone());
        pod
    }

    fn add_claimed_gpus(&self, pod: &mut Pod) {
        let Pod { gpus, claims, claimed_gpus, .. } = pod;
        let names = BTreeSet::from_iter(claims.iter().map(|(_, claim)| claim));
        *claimed_gpus = names.into_iter().filter_map(|name| self.gpu_claims.get(name)).sum();
        gpus.retain(|(container, count)| *count > 0 || claims.iter().all(|it| it.0 != *container));
        for (container, claim) in claims.iter() {
            if self.gpu_claims.contains_key(claim) && gpus.iter().all(|it| it.0 != *container) {
                gpus.push((container.clone(), 0));
            }
        }
    }

    fn group_of(&self, pod: &Pod) -> impl Iterator<Item = &Arc<Pod>> {
        let members = pod.group_key().and_then(|key| self.members.get(&key));
        members.into_iter().flat_map(PodSet::iter).filter(|member| member.is_alive())
    }

    fn workers_of(&self, pod: &Pod) -> Box<[Arc<Pod>]> {
        let limit = if pod.is_leader() { WORKER_LIMIT } else { 0 };
        self.group_of(pod).filter(|member| !member.is_leader()).take(limit).cloned().collect()
    }

    pub(super) fn leader_of(&self, pod: &Pod) -> Option<Pod> {
        let leader = self.group_of(pod).find(|member| member.is_leader())?;
        (!pod.is_leader()).then(|| Pod::clone(leader))
    }

    /// The key of another autoscaler that writes the replicas of this GpuAutoscaler's target.
    pub fn rival(&self, name: &str, target: &Reference) -> Option<&String> {
        let mut writers = self.autoscalers_of(target).filter(|(_, autoscaler)| autoscaler.acts);
        writers.find(|(key, _)| Autoscaler::own_name(key) != Some(name)).map(|(key, _)| key)
    }

    /// Each with its key.
    fn autoscalers_of(&self, target: &Reference) -> impl Iterator<Item = (&String, &Autoscaler)> {
        let keys = self.by_target.get(&target.name).into_iter().flatten();
        let autoscalers = keys.filter_map(|key| self.autoscalers.get_key_value(key));
        autoscalers.filter(|(_, autoscaler)| autoscaler.target.is(target))
    }

    pub(super) fn set_autoscaler(&mut self, key: &str, autoscaler: Option<Autoscaler>) {
        if let Some(old) = self.autoscalers.remove(key)
            && let Entry::Occupied(mut keys) = self.by_target.entry(old.target.name)
        {
            keys.get_mut().remove(key);
            if keys.get().is_empty() {
                keys.remove();
            }
        }
        if let Some(new) = autoscaler {
            self.by_target.entry(new.target.name.clone()).or_default().insert(key.to_owned());
            self.autoscalers.insert(key.to_owned(), new);
        }
    }

    pub fn pod(&self, name: &str) -> Option<&Pod> {
        self.pods.named(name).map(Arc::as_ref)
    }

    pub fn all_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().map(Arc::as_ref)
    }

    /// For each GpuAutoscaler whose gateway has a pod that has not finished.
    pub fn gateways(&self) -> impl Iterator<Item = Gateway<'_>> {
        let keys = self.autoscalers.keys().take_while(|_| !self.gateways.is_empty());
        keys.filter_map(|key| self.gateway(Autoscaler::own_name(key)?))
    }

    /// By its GpuAutoscaler's name.
    pub fn gateway(&self, name: &str) -> Option<Gateway<'_>> {
        if self.gateways.is_empty() {
            return None;
        }
        let (key, autoscaler) = self.autoscalers.get_key_value(&Autoscaler::own_key(name))?;
        let shared = autoscaler.shared_gateway.clone().map(|name| (SHARED_LABEL, name));
        let labels = shared.into_iter().chain([(LABEL, name.to_owned())]);
        let pods = labels.filter_map(|label| self.gateways.get(&label)).flat_map(PodSet::iter);
        Gateway::new(Autoscaler::own_name(key)?, autoscaler, pods.map(Arc::as_ref), &self.groups)
    }

    pub fn gateway_before(&self, pod: &Pod) -> Option<Gateway<'_>> {
        if self.gateways.is_empty() {
            return None;
        }
        let mut keys = self.controllers(pod).flat_map(|owner| self.autoscalers_of(owner));
        keys.find_map(|(key, _)| self.gateway(Autoscaler::own_name(key)?))
    }

    pub fn group(&self, reference: &Reference) -> Option<&Group> {
        self.groups.get(&(GroupKind::of(reference)?, reference.name.clone()))
    }

    /// In order of name.
    pub fn matching(&self, selector: &Selector) -> Vec<&Pod> {
        self.by_labels.matching(selector).into_iter().map(Arc::as_ref).collect()
    }

    /// The pods that a workload selects, without another's that have the same labels, such as a
    /// canary's. An object that owns none of them, as a Service, stands for them all.
    pub fn selected_by(&self, object: &Reference, selector: &Selector) -> Selected<'_> {
        let mut pods = self.by_labels.matching(selector);
        let takes_requests = |pod: &Pod| pod.counts_as_ready() && pod.is_alive();
        let ready = |pods: &[&Arc<Pod>]| pods.iter().filter(|pod| takes_requests(pod)).count();
        let all_ready = ready(&pods);
        let is_own = |pod: &Pod| self.controllers(pod).any(|owner| owner.is(object));
        // Its ReplicaSet may be on its way, through another watch.
        let may_be_own = |pod: &Pod| {
            let controller = pod.controller.as_ref();
            controller.is_some_and(|it| it.kind == "ReplicaSet" && self.group(it).is_none())
        };
        let is_workload = GroupKind::of(object).is_some_and(|kind| kind != GroupKind::Service);
        if pods.iter().any(|pod| is_own(pod)) {
            pods.retain(|pod| is_own(pod) || may_be_own(pod));
        } else if is_workload {
            pods.retain(|pod| pod.controller.is_none() || may_be_own(pod));
        }
        Selected { sharing: (all_ready - ready(&pods)) as u32, own: pods }
    }

    /// The same for a watched object. Any other has none.
    pub fn pods_of(&self, object: &Reference) -> Vec<&Pod> {
        let selector = self.group(object).and_then(|group| group.selector.as_ref());
        let pods =
            selector.map(|selector| self.selected_by(object, selector).own).unwrap_or_default();
        pods.into_iter().map(Arc::as_ref).collect()
    }

    pub fn serving_pods_of(&self, workload: &Reference) -> usize {
        let is_own = |controller| self.chain(Some(controller)).any(|owner| owner.is(workload));
        let own = self.serving.iter().filter(|(controller, _)| is_own(*controller));
        own.map(|(_, count)| count).sum()
    }

    /// The pod's controller, that one's controller, and so on.
    pub fn controllers<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Reference> {
        self.chain(pod.controller.as_ref())
    }

    fn chain<'a>(&'a self, first: Option<&'a Reference>) -> impl Iterator<Item = &'a Reference> {
        let controller_of = |owned: &&Reference| self.group(owned)?.controller.as_ref();
        std::iter::successors(first, controller_of).take(OWNER_DEPTH_LIMIT)
    }

    /// The pod's top-level workload. A bare pod is its own.
    pub fn workload(&self, pod: &Pod) -> Reference {
        // A worker's owners end at its leader.
        if let Some(name) = pod.leader_worker_set() {
            return Reference::new("LeaderWorkerSet", name);
        }
        self.controllers(pod).last().cloned().unwrap_or_else(|| Reference::new("Pod", &pod.name))
    }
}

fn gateway_label(pod: &Pod) -> Option<(&'static str, String)> {
    [LABEL, SHARED_LABEL].into_iter().find_map(|key| Some((key, pod.labels.get(key)?.clone())))
}

/// A key goes with its last pod.
fn remove_from<K: Ord>(index: &mut BTreeMap<K, PodSet>, key: &K, pod: &Pod) {
    let Some(pods) = index.get_mut(key) else { return };
    pods.remove(pod);
    if pods.is_empty() {
        index.remove(key);
    }
}
