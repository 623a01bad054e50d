//! A node, reduced to what the choice of a pod needs, and how a pod wants to be spread over nodes.

use std::hash::{DefaultHasher, Hash, Hasher};

use gpuscale_fleet::Fate;

/// Stands for a text that is only ever compared. A node has up to a few hundred labels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(u32);

impl Digest {
    pub fn of(value: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        Self(hasher.finish() as u32)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub fate: Fate,
    /// When it got that fate, or else when that was first seen. Times are milliseconds since the epoch.
    pub fate_since: i64,
    pub created: i64,
    /// Those that it offers to pods. One that is not Ready has none.
    pub gpus: u32,
    /// The same for nodes that are likely to take the same pods.
    pub pool: Digest,
    /// Keys and values.
    pub labels: Box<[(Digest, Digest)]>,
    /// Of a node with GPUs: those values that are numbers.
    pub numbers: Box<[(Digest, i64)]>,
    pub taints: Box<[Taint]>,
}

/// One that keeps pods off its node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Taint {
    pub key: Digest,
    pub value: Digest,
    pub effect: Digest,
}

/// A pod's topology spread constraint, or its anti-affinity to its like.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    /// Of the label whose values are the domains.
    pub key: Digest,
    pub max_skew: u32,
}

impl Node {
    pub fn domain(&self, spread: Spread) -> Option<Digest> {
        self.label(spread.key)
    }

    pub fn label(&self, wanted: Digest) -> Option<Digest> {
        self.labels.iter().find(|(key, _)| *key == wanted).map(|(_, value)| *value)
    }
}
