//! GPU nodes of one size, with the scheduler. Several worlds may share them, each as one tenant.

mod autoscaler;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use gpuscale_core::cluster;
use gpuscale_fleet::Fate;

pub use self::autoscaler::Removal;
use super::pod::{Life, Pod};
use super::workload::Workload;
use crate::outage::{Outage, Outages};
use crate::time::wall;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NodeGroup {
    pub gpus: u32,
    /// From a node's order until it takes pods. It is paid for from its order.
    pub start: u64,
    pub removal: Removal,
}

pub struct Nodes {
    group: NodeGroup,
    /// Oldest first.
    pub all: Vec<Node>,
    /// By tenant: its pods, as they last were.
    tenants: Vec<Vec<Arc<cluster::Pod>>>,
    /// It rises with each change of a node or of a pod.
    pub(crate) version: u64,
    pub evictions: u32,
    ordered: u32,
    last_order: Option<u64>,
    last_review: u64,
}

pub struct Node {
    pub name: String,
    pub fate: Fate,
    /// What has become of its pods. Such a node goes with the last of them.
    end: Option<End>,
    ready_at: u64,
    /// The time on its object, once it has one.
    pub(crate) created: Option<i64>,
    unneeded_since: Option<u64>,
    /// The GPUs of its pods, with the terminating ones and without.
    held: u32,
    in_use: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Drained,
    Lost,
}

/// One world's use of the nodes.
#[derive(Clone)]
pub struct Tenancy {
    pub nodes: Rc<RefCell<Nodes>>,
    tenant: usize,
}

impl Tenancy {
    pub fn new(group: NodeGroup) -> Self {
        let nodes = Nodes {
            group,
            all: Vec::new(),
            tenants: vec![Vec::new()],
            version: 0,
            evictions: 0,
            ordered: 0,
            last_order: None,
            last_review: 0,
        };
        Self { nodes: Rc::new(nodes.into()), tenant: 0 }
    }

    /// For another world, which must be ticked in step with this one.
    pub fn for_another(&self) -> Self {
        let tenants = &mut self.nodes.borrow_mut().tenants;
        tenants.push(Vec::new());
        Self { nodes: self.nodes.clone(), tenant: tenants.len() - 1 }
    }

    /// The other tenants' pods, each with its tenant.
    pub(crate) fn others_pods(&self) -> Vec<(usize, Arc<cluster::Pod>)> {
        let nodes = self.nodes.borrow();
        let others = nodes.tenants.iter().enumerate().filter(|(it, _)| *it != self.tenant);
        others.flat_map(|(it, pods)| pods.iter().map(move |pod| (it, pod.clone()))).collect()
    }

    /// Ends the pods of nodes that have ended, and places those that have no node.
    pub(crate) fn serve(&self, now: u64, workload: &mut Workload, outages: &Outages) {
        let nodes = &mut *self.nodes.borrow_mut();
        for node in &nodes.all {
            let is_on_it = |pod: &Pod| pod.object.node == node.name;
            match node.end {
                Some(End::Drained) => nodes.evictions += workload.evict(is_on_it),
                Some(End::Lost) => workload.lose(is_on_it),
                None => {}
            }
        }
        nodes.count(self.tenant, workload);
        for position in 0..workload.pods.len() {
            if workload.pods[position].has_node != Some(true) {
                nodes.place(now, workload, position, outages);
                nodes.count(self.tenant, workload);
            }
        }
        nodes.scale(now, outages);
    }
}

impl Nodes {
    pub fn group(&self) -> NodeGroup {
        self.group
    }

    pub fn billed_gpus(&self) -> u32 {
        self.all.len() as u32 * self.group.gpus
    }

    /// As a cordon or a taint does, or its withdrawal.
    pub fn set_fate(&mut self, name: &str, fate: Fate) {
        let nodes = self.all.iter_mut().filter(|node| node.name == name && node.end.is_none());
        nodes.for_each(|node| node.fate = fate);
        self.version += 1;
    }

    pub fn end(&mut self, name: &str, end: End) {
        self.set_fate(name, Fate::Going);
        self.all.iter_mut().filter(|node| node.name == name).for_each(|node| node.end = Some(end));
    }

    fn pods(&self) -> impl Iterator<Item = &cluster::Pod> {
        self.tenants.iter().flatten().map(Arc::as_ref)
    }

    fn count(&mut self, tenant: usize, workload: &Workload) {
        let pods = workload.pods.iter().chain(&workload.terminating).map(|pod| &pod.object);
        if pods.clone().map(Arc::as_ptr).eq(self.tenants[tenant].iter().map(Arc::as_ptr)) {
            return;
        }
        self.tenants[tenant] = pods.cloned().collect();
        self.version += 1;
        for node in &mut self.all {
            let own = self.tenants.iter().flatten().filter(|pod| pod.node == node.name);
            node.held = own.clone().map(|pod| pod.gpus_held()).sum();
            node.in_use = own.filter(|pod| pod.is_alive()).map(|pod| pod.gpus_held()).sum();
        }
    }

    /// As the default scheduler does, which spreads a workload's pods and does not score GPUs. Pods
    /// that ran before they were seen here are packed.
    fn place(&mut self, now: u64, workload: &mut Workload, position: usize, outages: &Outages) {
        let pod = &workload.pods[position];
        let runs_already = pod.life != Life::Unscheduled;
        let size = self.group.gpus;
        let fits = |node: &&Node| node.is_open() && node.held + pod.object.gpus_held() <= size;
        let own_on =
            |node: &Node| workload.pods.iter().filter(|it| it.object.node == node.name).count();
        let mut fitting = self.all.iter().filter(fits);
        let node = match runs_already {
            true => fitting.next(),
            false if outages.has(Outage::Gpus) => None,
            false => fitting.min_by_key(|it| (it.fate == Fate::Unneeded, own_on(it), it.held)),
        };
        let mut name = node.map(|node| node.name.clone());
        if runs_already && name.is_none() {
            let node = self.order(now);
            node.created = Some(pod.object.created);
            name = Some(node.name.clone());
        }
        let pod = &mut workload.pods[position];
        if pod.has_node.replace(name.is_some()) != pod.has_node {
            let placed = if runs_already { pod.object.created } else { wall(now) };
            pod.edit(|it| (it.node, it.placed) = (name.unwrap_or_default(), placed));
        }
    }

    fn order(&mut self, ready_at: u64) -> &mut Node {
        self.ordered += 1;
        self.all.push_mut(Node {
            name: format!("node-{}", self.ordered),
            fate: Fate::Staying,
            end: None,
            ready_at,
            created: None,
            unneeded_since: None,
            held: 0,
            in_use: 0,
        })
    }
}

impl Node {
    fn is_open(&self) -> bool {
        self.created.is_some() && self.fate != Fate::Going
    }
}
