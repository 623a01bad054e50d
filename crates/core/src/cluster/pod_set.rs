//! A set of pods in order of namespace and name. Each index of the cluster shares the same objects.

use std::sync::Arc;

use super::pod::Pod;

#[derive(Debug, Default)]
pub(super) struct PodSet(Vec<Arc<Pod>>);

impl PodSet {
    pub const EMPTY: Self = Self(Vec::new());

    fn position(&self, pod: &Pod) -> Result<usize, usize> {
        self.0.binary_search_by_key(&(&pod.namespace, &pod.name), |it| (&it.namespace, &it.name))
    }

    pub fn insert(&mut self, pod: Arc<Pod>) {
        match self.position(&pod) {
            Ok(at) => self.0[at] = pod,
            Err(at) => self.0.insert(at, pod),
        }
    }

    pub fn remove(&mut self, pod: &Pod) {
        if let Ok(at) = self.position(pod) {
            self.0.remove(at);
        }
    }

    /// For the pods of one namespace.
    pub fn named(&self, name: &str) -> Option<&Arc<Pod>> {
        let position = self.0.binary_search_by(|pod| pod.name.as_str().cmp(name)).ok()?;
        self.0.get(position)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
