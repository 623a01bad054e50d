//! GPU nodes of one size, with the scheduler. Several worlds may share them, each as one tenant.

mod autoscaler;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use gpuscale_core::cluster;
use gpuscale_fleet::Fate;

pub use self::autoscaler::Removal;
use super::pod::{Life, Pod};
use super::workload::Workload;
use crate::outage::{Outage, Outages};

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
    /// Whether no node comes or goes.
    pub is_fixed: bool,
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
            is_fixed: false,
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
        if workload.pods.iter().any(|pod| pod.has_node != Some(true)) {
            nodes.schedule(now, workload, outages);
            nodes.count(self.tenant, workload);
        }
        if !nodes.is_fixed {
            nodes.scale(now, workload.template.wall(now), outages);
        }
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
        let mut by_name = HashMap::new();
        for pod in self.tenants.iter().flatten() {
            let (held, in_use) = by_name.entry(&pod.node).or_insert((0, 0));
            *held += pod.gpus_held();
            *in_use += if pod.is_alive() { pod.gpus_held() } else { 0 };
        }
        for node in &mut self.all {
            (node.held, node.in_use) = by_name.get(&node.name).copied().unwrap_or_default();
        }
    }

    /// Pods that ran before they were seen here are packed.
    fn schedule(&mut self, now: u64, workload: &mut Workload, outages: &Outages) {
        let by_node = workload.pods_by_node();
        let own = self.all.iter().map(|node| by_node.get(&*node.name).copied().unwrap_or(0));
        let mut own = Vec::from_iter(own);
        let mut is_full = outages.has(Outage::Gpus);
        for pod in workload.pods.iter_mut().filter(|pod| pod.has_node != Some(true)) {
            let runs_already = pod.life != Life::Unscheduled;
            let position = match runs_already {
                true => Some(self.pack(&pod.object)),
                false if is_full => None,
                false => self.spread(&pod.object, &own),
            };
            is_full |= position.is_none();
            own.resize(self.all.len(), 0);
            if let Some(position) = position {
                own[position] += 1;
                self.all[position].held += pod.object.gpus_held();
            }
            if pod.has_node.replace(position.is_some()) != pod.has_node {
                let node = position.map(|position| self.all[position].name.clone());
                let placed = if runs_already { pod.object.created } else { pod.template.wall(now) };
                pod.edit(|it| (it.node, it.placed) = (node.unwrap_or_default(), placed));
            }
        }
    }

    /// Their positions.
    fn with_room_for(&self, pod: &cluster::Pod) -> impl Iterator<Item = usize> {
        let fits = |node: &Node| node.is_open() && node.held + pod.gpus_held() <= self.group.gpus;
        self.all
            .iter()
            .enumerate()
            .filter(move |(_, node)| fits(node))
            .map(|(position, _)| position)
    }

    /// As the default scheduler does, which does not score GPUs. `own` has the workload's pods on each.
    fn spread(&self, pod: &cluster::Pod, own: &[usize]) -> Option<usize> {
        self.with_room_for(pod).min_by_key(|position| {
            let node = &self.all[*position];
            (node.fate == Fate::Unneeded, own[*position], node.held)
        })
    }

    fn pack(&mut self, pod: &cluster::Pod) -> usize {
        let first = self.with_room_for(pod).next();
        first.unwrap_or_else(|| {
            self.order(0).created = Some(pod.created);
            self.all.len() - 1
        })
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
