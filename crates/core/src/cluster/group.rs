//! The objects that stand for a set of pods.

use super::reference::Reference;
use crate::selector::{Labels, Selector};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub labels: Labels,
    /// `None` selects nothing, as for a Service with no selector.
    pub selector: Option<Selector>,
    pub controller: Option<Reference>,
    /// Of a kind that has `/scale`.
    pub scale: Option<Box<GroupScale>>,
    /// Of a Service that has one port: its `targetPort`, a name or a number.
    pub only_port: Option<Box<str>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupScale {
    /// `spec.replicas` and `status.replicas`.
    pub wanted: u32,
    pub existing: u32,
    /// What its controller says of the pods that it fails to create.
    pub failure: Option<String>,
    /// Whether it makes no pod while an earlier one is not Ready, as a StatefulSet does by default.
    pub is_ordered: bool,
    /// A StatefulSet's `spec.ordinals.start`.
    pub first_ordinal: u32,
    pub resource_version: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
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

    pub fn of(reference: &Reference) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.kind().eq_ignore_ascii_case(&reference.kind))
    }

    pub fn kind(self) -> &'static str {
        self.into()
    }

    pub fn api_version(self) -> &'static str {
        match self {
            Self::Deployment | Self::StatefulSet | Self::ReplicaSet => "apps/v1",
            Self::Job => "batch/v1",
            Self::Service => "v1",
        }
    }

    /// As the metrics API spells it.
    pub fn resource(self) -> &'static str {
        match self {
            Self::Deployment => "deployments.apps",
            Self::StatefulSet => "statefulsets.apps",
            Self::ReplicaSet => "replicasets.apps",
            Self::Job => "jobs.batch",
            Self::Service => "services",
        }
    }
}
