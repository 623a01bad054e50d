//! Which workload a model's name leads to. Of two that claim one, the older keeps it.

use std::collections::BTreeMap;

/// Ollama's clients may leave it out.
pub fn with_usual_tag(name: &str) -> String {
    format!("{name}:latest")
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    /// When its GpuAutoscaler was made, in seconds. The name decides between two of one second.
    pub created: i64,
    pub names: Vec<String>,
    /// Whether it also takes every request that names no other's model.
    pub takes_any: bool,
}

/// `W` stands for a workload.
pub struct Models<W> {
    owners: foldhash::HashMap<String, W>,
    any: Option<W>,
}

impl<W> Default for Models<W> {
    fn default() -> Self {
        Self { owners: Default::default(), any: None }
    }
}

impl<W: Clone> Models<W> {
    /// The claims are by the workloads' names.
    pub fn settle<N: Ord>(claims: &BTreeMap<N, (W, Claim)>) -> Self {
        let mut oldest_first = Vec::from_iter(claims.values());
        oldest_first.sort_by_key(|(_, claim)| claim.created);
        let mut models = Self::default();
        for (workload, claim) in oldest_first.into_iter().rev() {
            models.owners.extend(claim.names.iter().map(|name| (name.clone(), workload.clone())));
            models.any = claim.takes_any.then(|| workload.clone()).or(models.any);
        }
        models
    }

    pub fn find(&self, name: Option<&str>) -> Option<&W> {
        let owner = |name| self.owner(name).or_else(|| self.owner(&with_usual_tag(name)));
        name.and_then(owner).or(self.any.as_ref())
    }

    pub fn owner(&self, name: &str) -> Option<&W> {
        self.owners.get(name)
    }

    /// The one that gets all requests, whatever they name.
    pub fn only(&self) -> Option<&W> {
        self.any.as_ref().filter(|_| self.owners.is_empty())
    }
}
