//! What a server's watches show of the nodes, and of the other tenants' pods on them.

use std::sync::Arc;

use gpuscale_core::cluster::{Cluster, Node, Pod};

use crate::kubernetes::nodes::Tenancy;

#[derive(Default)]
pub(super) struct NodeWatch {
    version: u64,
    nodes: Vec<String>,
    pods: Vec<(usize, Arc<Pod>)>,
}

impl NodeWatch {
    /// `now` is by the server's clock.
    pub fn follow(&mut self, tenancy: &Tenancy, cluster: &mut Cluster, now: i64) {
        let nodes = tenancy.nodes.borrow();
        if std::mem::replace(&mut self.version, nodes.version) == nodes.version {
            return;
        }
        let old = std::mem::take(&mut self.nodes);
        for node in &nodes.all {
            let Some(created) = node.created else { continue };
            let gpus = nodes.group().gpus;
            let object =
                Node { fate: node.fate, fate_since: now, created, gpus, ..Node::default() };
            cluster.nodes.set(&node.name, Some(object));
            self.nodes.push(node.name.clone());
        }
        for gone in old.iter().filter(|name| !self.nodes.contains(name)) {
            cluster.nodes.set(gone, None);
        }
        self.follow_pods(tenancy.others_pods(), cluster);
    }

    fn follow_pods(&mut self, new: Vec<(usize, Arc<Pod>)>, cluster: &mut Cluster) {
        let lacks = |pods: &[(usize, Arc<Pod>)], pod: &Arc<Pod>| {
            !pods.iter().any(|(_, other)| Arc::ptr_eq(other, pod))
        };
        for (tenant, pod) in self.pods.iter().filter(|(_, pod)| lacks(&new, pod)) {
            cluster.set_pod(&tenant.to_string(), &pod.name, None);
        }
        for (tenant, pod) in new.iter().filter(|(_, pod)| lacks(&self.pods, pod)) {
            let namespace = tenant.to_string();
            cluster.set_pod(
                &namespace.clone(),
                &pod.name,
                Some(Pod { namespace, ..Pod::clone(pod) }),
            );
        }
        self.pods = new;
    }
}
