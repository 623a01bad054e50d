//! A namespace's pods by their labels. A selector is tried once for all replicas, and only on those
//! that have its rarest label. With 500 workloads in a namespace, that is a third of the controller's CPU.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;

use super::pod::Pod;
use super::pod_set::PodSet;
use crate::selector::{Labels, Requirement, Selector, Test};

#[derive(Debug, Default)]
pub(super) struct LabelIndex {
    pods: BTreeMap<Arc<Labels>, PodSet>,
    /// The keys of those, by a hash of each of their labels.
    having: BTreeMap<u64, Vec<Arc<Labels>>>,
}

fn hash(key: &str, value: &str) -> u64 {
    FixedState::default().hash_one((key, value))
}

impl LabelIndex {
    pub const EMPTY: Self = Self { pods: BTreeMap::new(), having: BTreeMap::new() };

    /// Pods with equal labels share one copy of them.
    pub fn insert(&mut self, pod: Pod) -> Arc<Pod> {
        let alike = self.pods.entry(pod.labels);
        let pod = Arc::new(Pod { labels: alike.key().clone(), ..pod });
        let alike = alike.or_default();
        for (key, value) in pod.labels.iter().filter(|_| alike.is_empty()) {
            self.having.entry(hash(key, value)).or_default().push(pod.labels.clone());
        }
        alike.insert(pod.clone());
        pod
    }

    pub fn remove(&mut self, pod: &Pod) {
        let Some(alike) = self.pods.get_mut(&pod.labels) else { return };
        alike.remove(pod);
        if !alike.is_empty() {
            return;
        }
        self.pods.remove(&pod.labels);
        for hash in pod.labels.iter().map(|(key, value)| hash(key, value)) {
            let sets = self.having.entry(hash).or_default();
            sets.retain(|labels| !Arc::ptr_eq(labels, &pod.labels));
            if sets.is_empty() {
                self.having.remove(&hash);
            }
        }
    }

    /// In order of name.
    pub fn matching(&self, selector: &Selector) -> Vec<&Arc<Pod>> {
        let having = |Requirement { key, test }: &Requirement| match test {
            Test::In(values) if values.len() == 1 => {
                Some(self.having.get(&hash(key, &values[0])).map_or([].as_slice(), Vec::as_slice))
            }
            _ => None,
        };
        let mut pods: Vec<&Arc<Pod>> =
            match selector.0.iter().filter_map(having).min_by_key(|it| it.len()) {
                Some(few) if few.len() * 4 <= self.pods.len() => {
                    let matching = few.iter().filter(|labels| selector.matches(labels));
                    matching
                        .filter_map(|labels| self.pods.get(labels))
                        .flat_map(PodSet::iter)
                        .collect()
                }
                _ => {
                    let matching = self.pods.iter().filter(|(labels, _)| selector.matches(labels));
                    matching.flat_map(|(_, pods)| pods.iter()).collect()
                }
            };
        pods.sort_by_key(|pod| &pod.name);
        // Two labels of one pod may have the same hash.
        pods.dedup_by_key(|pod| Arc::as_ptr(pod));
        pods
    }
}
