//! The nodes, with the pods that hold their GPUs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use gpuscale_fleet::Fate;

use super::node::{Digest, Node};
use super::pod::Pod;
use super::pod_set::PodSet;

#[derive(Debug, Default)]
pub struct Nodes {
    by_name: HashMap<String, Entry>,
    /// By pool and number of free GPUs: how many nodes that take pods have so many.
    vacancies: BTreeMap<(Digest, u32), u32>,
}

#[derive(Debug, Default)]
struct Entry {
    site: Site,
    gpu_pods: PodSet,
}

/// Where a pod runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Site {
    /// `None` where nodes are not watched.
    pub node: Option<Arc<Node>>,
    /// By the pods of any workload that are not terminating.
    pub gpus_in_use: u32,
    /// By those that are.
    pub gpus_leaving: u32,
}

impl Site {
    pub fn fate(&self) -> Fate {
        self.node.as_ref().map_or(Fate::Staying, |node| node.fate)
    }
}

impl Entry {
    fn gpus_held(&self, is_meant: impl Fn(&Pod) -> bool) -> u32 {
        let pods = self.gpu_pods.iter().filter(|pod| is_meant(pod));
        pods.map(|pod| pod.gpus_held()).fold(0, u32::saturating_add)
    }

    fn vacancy(&self) -> Option<(Digest, u32)> {
        let node = self.site.node.as_ref().filter(|node| node.fate != Fate::Going)?;
        Some((node.pool, node.gpus.saturating_sub(self.gpus_held(|_| true))))
    }
}

impl Nodes {
    /// Adds or replaces a node, or with `None` removes it.
    pub fn set(&mut self, name: &str, node: Option<Node>) {
        self.edit(name, |entry| {
            let old = entry.site.node.take();
            entry.site.node = node
                .map(|node| match old {
                    Some(old) if old.fate == node.fate => {
                        Node { fate_since: old.fate_since, ..node }
                    }
                    _ => node,
                })
                .map(Arc::new);
        });
    }

    pub(super) fn add_pod(&mut self, pod: &Arc<Pod>) {
        if pod.occupies_gpus() {
            self.edit(&pod.node, |entry| entry.gpu_pods.insert(pod.clone()));
        }
    }

    pub(super) fn remove_pod(&mut self, pod: &Pod) {
        if pod.occupies_gpus() {
            self.edit(&pod.node, |entry| entry.gpu_pods.remove(pod));
        }
    }

    fn edit(&mut self, name: &str, change: impl FnOnce(&mut Entry)) {
        let entry = self.by_name.entry(name.to_owned()).or_default();
        if let Some(old) = entry.vacancy() {
            self.vacancies.entry(old).and_modify(|nodes| *nodes -= 1);
            if self.vacancies.get(&old) == Some(&0) {
                self.vacancies.remove(&old);
            }
        }
        change(entry);
        entry.site.gpus_in_use = entry.gpus_held(Pod::is_alive);
        entry.site.gpus_leaving = entry.gpus_held(|pod| !pod.is_alive());
        if let Some(new) = entry.vacancy() {
            *self.vacancies.entry(new).or_default() += 1;
        }
        if entry.site.node.is_none() && entry.gpu_pods.is_empty() {
            self.by_name.remove(name);
        }
    }

    pub fn site(&self, node: &str) -> Site {
        self.by_name.get(node).map(|entry| entry.site.clone()).unwrap_or_default()
    }

    /// The pods of so many GPUs that the nodes of this pool could still take.
    pub fn room(&self, pool: Digest, gpus: u32) -> u32 {
        let vacancies = self.vacancies.range((pool, gpus)..=(pool, u32::MAX));
        let pods = vacancies.map(|((_, free), nodes)| (free / gpus.max(1)).saturating_mul(*nodes));
        pods.fold(0, u32::saturating_add)
    }

    pub(super) fn with_gpu_pods(&self) -> impl Iterator<Item = &str> {
        let in_use = self.by_name.iter().filter(|(_, entry)| !entry.gpu_pods.is_empty());
        in_use.map(|(name, _)| name.as_str())
    }

    pub(super) fn gpu_pods(&self, node: &str) -> impl Iterator<Item = &Pod> {
        self.by_name.get(node).into_iter().flat_map(|entry| entry.gpu_pods.iter()).map(Arc::as_ref)
    }
}
