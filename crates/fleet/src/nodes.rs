//! Which nodes are alike, and the signs of a node's end.

/// Nodes that agree in these, and in their taints and their GPUs' resources, are one pool.
pub const POOL_LABELS: [&str; 6] = [
    "node.kubernetes.io/instance-type",
    "nvidia.com/gpu.product",
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
];

/// What is to become of a node. Pods go from the least first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    /// It is cordoned, or its end has been announced.
    Going,
    /// cluster-autoscaler will remove it after 10 minutes, unless it is needed again.
    Unneeded,
    #[default]
    Staying,
}

const TAINTS: [(&str, Fate); 11] = [
    ("DeletionCandidateOfClusterAutoscaler", Fate::Unneeded),
    ("ToBeDeletedByClusterAutoscaler", Fate::Going),
    ("aws-node-termination-handler/asg-lifecycle-termination", Fate::Going),
    ("aws-node-termination-handler/rebalance-recommendation", Fate::Going),
    ("aws-node-termination-handler/scheduled-maintenance", Fate::Going),
    ("aws-node-termination-handler/spot-itn", Fate::Going),
    ("cloud.google.com/impending-node-termination", Fate::Going),
    ("karpenter.sh/disrupted", Fate::Going),
    // Karpenter's before 1.0.
    ("karpenter.sh/disruption", Fate::Going),
    ("node.kubernetes.io/unschedulable", Fate::Going),
    ("remediator.kubernetes.azure.com/unschedulable", Fate::Going),
];

impl Fate {
    /// By a taint's key.
    pub fn of_taint(key: &str) -> Self {
        TAINTS.iter().find(|(known, _)| *known == key).map_or(Self::Staying, |(_, fate)| *fate)
    }
}
