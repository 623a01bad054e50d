//! The kinds of source, and how reading one can fail.

use std::fmt;

use gpuscale_api::reason::{FailureKind, SourceKind};

/// A pod's namespace and name.
pub type PodKey = (String, String);

/// The order is the order of preference, where two sources have the same field of the same device.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SourceId {
    /// Found in the cluster, and believed only about pods on its node.
    Agent { node: String, uid: String },
    /// The same.
    Exporter { node: String, uid: String },
    /// Named by the administrator, and believed about any pod.
    Named { position: usize, address: String },
    /// The same.
    Prometheus { address: String },
    /// A pod's own page, believed only about that pod. A new reader of it has a new serial number.
    Engine { pod: PodKey, serial: u64 },
}

impl SourceId {
    pub fn node(&self) -> Option<&str> {
        match self {
            Self::Agent { node, .. } | Self::Exporter { node, .. } => Some(node),
            _ => None,
        }
    }

    /// The node or the address. An engine has neither.
    pub fn location(&self) -> &str {
        match self {
            Self::Named { address, .. } | Self::Prometheus { address } => address,
            _ => self.node().unwrap_or_default(),
        }
    }

    pub fn kind(&self) -> SourceKind {
        match self {
            Self::Agent { .. } => SourceKind::Agent,
            Self::Exporter { .. } | Self::Named { .. } => SourceKind::Exporter,
            Self::Prometheus { .. } => SourceKind::Prometheus,
            Self::Engine { .. } => SourceKind::Engine,
        }
    }
}

impl fmt::Display for SourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agent { node, .. } => write!(f, "the agent on node {node}"),
            Self::Exporter { node, .. } => write!(f, "the exporter on node {node}"),
            Self::Named { address, .. } => write!(f, "the exporter at {address}"),
            Self::Prometheus { address } => write!(f, "Prometheus at {address}"),
            Self::Engine { .. } => f.write_str("its metrics page"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ReadFailure {
    pub kind: FailureKind,
    pub message: String,
}

impl ReadFailure {
    pub fn new(kind: FailureKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }
}
