//! How full the nodes are, and which pods may not be evicted from them.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::cluster::Cluster;
use crate::top::rows;

/// Of the whole cluster. It is empty for a caller who may not see that.
#[derive(Default)]
pub struct Occupancy {
    /// By node.
    pub gpus_in_use: BTreeMap<String, u32>,
    /// Those that allow no eviction now.
    pub exhausted_budgets: Vec<Value>,
}

impl Occupancy {
    pub async fn look(cluster: &Cluster) -> Self {
        let (nodes, budgets) = futures::join!(
            rows(cluster, None, "gpunodes", ""),
            cluster.list("/apis/policy/v1", None, "poddisruptionbudgets", ""),
        );
        let is_exhausted = |budget: &Value| budget["status"]["disruptionsAllowed"] == 0;
        Self {
            gpus_in_use: nodes.into_iter().flatten().map(|row| (row.name, row.gpus)).collect(),
            exhausted_budgets: budgets.into_iter().flatten().filter(is_exhausted).collect(),
        }
    }
}
