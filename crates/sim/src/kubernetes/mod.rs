//! The objects of one namespace, and how they were, since every watch is a little behind.

pub mod nodes;
mod pod;
mod workload;

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use gpuscale_api::autoscaler::{GpuAutoscaler, Mode, Spec, Status, TargetRef};
use gpuscale_core::cluster;

use self::nodes::Tenancy;
pub use self::pod::{Lie, Life, Pod, Template};
pub use self::workload::{Kind, Stop, Stopped, Workload};
use crate::outage::Outages;
use crate::time::SECOND;

pub const NAMESPACE: &str = "n";
/// Of the GpuAutoscaler.
pub const NAME: &str = "llm";
pub const SELECTOR: &str = "app=llm";
const LONGEST_LAG: u64 = 10 * SECOND;

pub struct Kubernetes {
    pub workload: Workload,
    /// With none, each pod has a node of its own, at once.
    pub tenancy: Option<Tenancy>,
    /// Another, whose pods have the same labels.
    pub neighbour: Option<Workload>,
    /// Under another scaler it gives only the bounds, and a gateway's limit.
    pub autoscaler: Rc<GpuAutoscaler>,
    /// Each with the time from which it held, newest first.
    past: VecDeque<(u64, Rc<Objects>)>,
}

/// What a gateway pod watches.
pub(crate) struct Objects {
    pub pods: Vec<Arc<cluster::Pod>>,
    pub autoscaler: Rc<GpuAutoscaler>,
}

impl Kubernetes {
    /// `fill_in` gives the GpuAutoscaler its goal and its bounds.
    pub fn new(workload: Workload, fill_in: impl FnOnce(&mut Spec)) -> Self {
        let target = workload.reference();
        let mut spec = Spec {
            scale_target_ref: TargetRef {
                api_version: "apps/v1".into(),
                kind: target.kind,
                name: target.name,
            },
            min_replicas: 1,
            max_replicas: 1,
            max_surge: None,
            schedules: Vec::new(),
            objective: None,
            target: None,
            mode: Mode::Auto,
            idle_timeout: None,
            drain_timeout: None,
            concurrency: None,
            gateway: None,
        };
        fill_in(&mut spec);
        let mut autoscaler = GpuAutoscaler::new(NAME, spec);
        autoscaler.metadata.namespace = Some(NAMESPACE.into());
        autoscaler.metadata.uid = Some("1".into());
        autoscaler.metadata.generation = Some(1);
        Self {
            workload,
            tenancy: None,
            neighbour: None,
            autoscaler: autoscaler.into(),
            past: VecDeque::new(),
        }
    }

    pub fn on_nodes(mut self, tenancy: Option<Tenancy>) -> Self {
        tenancy.as_ref().inspect(|it| it.serve(0, &mut self.workload, &Outages::default()));
        Self { tenancy, ..self }
    }

    /// The workload's controller, the scheduler and the kubelets.
    pub(crate) fn reconcile(&mut self, now: u64, outages: &Outages) {
        self.workload.reconcile(now, outages);
        self.tenancy.as_ref().inspect(|it| it.serve(now, &mut self.workload, outages));
        self.workload.run_pods(now, outages);
    }

    /// Each write makes a new version.
    pub fn edit_autoscaler(&mut self) -> &mut GpuAutoscaler {
        let autoscaler = Rc::make_mut(&mut self.autoscaler);
        let version = &mut autoscaler.metadata.resource_version;
        let last: u64 = version.as_ref().and_then(|it| it.parse().ok()).unwrap_or(0);
        *version = Some((last + 1).to_string());
        autoscaler
    }

    /// Unlike an edit, it makes no copy of the old status, which saves a tenth of a replay's time.
    pub fn set_status(&mut self, status: Status) {
        let GpuAutoscaler { metadata, spec, .. } = &*self.autoscaler;
        let new =
            GpuAutoscaler { metadata: metadata.clone(), spec: spec.clone(), status: Some(status) };
        self.autoscaler = Rc::new(new);
        self.edit_autoscaler();
    }

    pub fn edit_spec(&mut self, change: impl FnOnce(&mut Spec)) {
        let autoscaler = self.edit_autoscaler();
        change(&mut autoscaler.spec);
        autoscaler.metadata.generation = autoscaler.metadata.generation.map(|it| it + 1);
    }

    /// As from a backup, which has no status.
    pub fn make_autoscaler_anew(&mut self) {
        let autoscaler = self.edit_autoscaler();
        autoscaler.status = None;
        autoscaler.metadata.generation = Some(1);
        autoscaler.metadata.uid.get_or_insert_default().push('1');
    }

    /// A count of replicas, for a scaler that cannot go to 0.
    pub fn within_bounds(&self, replicas: u32) -> u32 {
        let Spec { min_replicas, max_replicas, .. } = self.autoscaler.spec;
        replicas.max(min_replicas.max(1).unsigned_abs()).min(max_replicas.unsigned_abs())
    }

    /// With the terminating ones, and the neighbour's.
    pub fn pods(&self) -> impl Iterator<Item = &Pod> + Clone {
        let neighbours = self.neighbour.iter().flat_map(|it| &it.pods);
        self.workload.pods.iter().chain(&self.workload.terminating).chain(neighbours)
    }

    pub fn pods_mut(&mut self) -> impl Iterator<Item = &mut Pod> {
        let neighbours = self.neighbour.iter_mut().flat_map(|it| &mut it.pods);
        self.workload.pods.iter_mut().chain(&mut self.workload.terminating).chain(neighbours)
    }

    pub(crate) fn publish(&mut self, now: u64) {
        let pods = || self.pods().map(|pod| &pod.object).filter(|pod| !pod.terminating);
        let is_unchanged = self.past.front().is_some_and(|(_, last)| {
            Rc::ptr_eq(&last.autoscaler, &self.autoscaler)
                && pods().map(Arc::as_ptr).eq(last.pods.iter().map(Arc::as_ptr))
        });
        if is_unchanged {
            return;
        }
        let objects =
            Objects { pods: pods().cloned().collect(), autoscaler: self.autoscaler.clone() };
        self.past.push_front((now, objects.into()));
        let current = self.past.iter().take_while(|(time, _)| time + LONGEST_LAG > now).count();
        self.past.truncate(current + 1);
    }

    pub(crate) fn as_it_was(&self, time: u64) -> Option<&Rc<Objects>> {
        self.past.iter().find(|(since, _)| *since <= time).map(|(_, objects)| objects)
    }
}
