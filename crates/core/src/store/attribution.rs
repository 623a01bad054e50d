//! Which of the devices on a source's page are a pod's (value rules 3 and 4).

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::devices::{Holding, Host};
use super::scope::Scope;
use super::source::Source;
use super::sources::Store;
use crate::catalog::{Absence, SourceId};
use crate::cluster::{Cluster, Pod};
use crate::parse::Device;

/// What one source has of one pod. It has no holdings if the source is about other nodes.
pub(super) struct Attribution<'a> {
    pub holdings: SmallVec<[&'a Holding; 8]>,
    /// The pod's part of a sum over them.
    pub share: f64,
}

impl<'a> Attribution<'a> {
    fn whole(holdings: impl IntoIterator<Item = &'a Holding>) -> Self {
        Self { holdings: holdings.into_iter().collect(), share: 1.0 }
    }
}

impl Store {
    pub(crate) fn check_holds_gpu(&self, pod: &Pod, scope: &Scope) -> Result<(), Absence> {
        let holds = |worker: &Pod| self.check_holds_own_gpu(worker, scope).is_ok();
        match self.check_holds_own_gpu(pod, scope) {
            Err(_) if scope.workers(pod).any(holds) => Ok(()),
            own => own,
        }
    }

    /// A pod holds a GPU if it asks for one, or if a source says that it has one.
    pub(super) fn check_holds_own_gpu(&self, pod: &Pod, scope: &Scope) -> Result<(), Absence> {
        let named = || self.gpu_sources(&pod.node).flat_map(|source| source.devices.held_by(pod));
        let asks = pod.gpus.iter().any(|(container, _)| scope.admits(container));
        if asks || named().any(|holding| scope.admits_holding(holding)) {
            Ok(())
        } else if pod.gpus.is_empty() && named().next().is_none() {
            Err(Absence::NoGpu)
        } else {
            Err(Absence::NoContainer)
        }
    }

    /// With a slice or a share as its part of a GPU. `None` if no source names the pod.
    pub(crate) fn gpus_held(&self, pod: &Pod) -> Option<f64> {
        let named = self.gpu_sources(&pod.node).flat_map(|source| source.devices.held_by(pod));
        let parts = BTreeMap::from_iter(named.map(|holding| (holding.device(), holding.part)));
        parts.into_values().map(f64::from).reduce(|a, b| a + b)
    }

    pub(super) fn attribute<'a>(
        &'a self,
        source: &'a Source,
        cluster: &Cluster,
        pod: &Pod,
        scope: &Scope,
    ) -> Result<Attribution<'a>, Absence> {
        let id = || source.id.clone();
        let devices = &source.devices;
        let named = devices.held_by(pod);
        if !named.is_empty() {
            self.check_fresh(source, scope.now)?;
            let own = Attribution::whole(named.iter().filter(|it| scope.admits_holding(it)));
            return if own.holdings.is_empty() { Err(Absence::NotNamed(id())) } else { Ok(own) };
        }
        let host = devices.host(&pod.node);
        if host.is_none() && devices.names_pods() {
            return Ok(Attribution::whole([]));
        }
        self.check_fresh(source, scope.now)?;
        match host {
            None if devices.hosts().is_empty() => Err(source.lacks(Absence::NoGpuMetrics(id()))),
            // The page does not say which machine it is about, so it may be this one.
            None if devices.host("").is_some() => Err(Absence::NamesNoPods(id())),
            None => Ok(Attribution::whole([])),
            // The agent leaves out a GPU that is lost or changing hands, so its page may not have
            // all of the node's.
            Some(_) if matches!(source.id, SourceId::Agent { .. }) => {
                Err(Absence::NotAttributed(id()))
            }
            Some(host) if host.names_pods => Err(Absence::NotNamed(id())),
            Some(host) => self.attribute_unowned(source, host, cluster, pod, scope),
        }
    }

    /// For a source that names no pods. Another source may know which devices are the pod's.
    fn attribute_unowned<'a>(
        &'a self,
        source: &'a Source,
        host: &Host,
        cluster: &Cluster,
        pod: &Pod,
        scope: &Scope,
    ) -> Result<Attribution<'a>, Absence> {
        let unowned = source.devices.unowned(host);
        let known = self.named_devices(pod, scope);
        if known.is_empty() {
            let share = share_of_node(cluster, pod, scope, unowned.len(), &source.id)?;
            Ok(Attribution { share, ..Attribution::whole(unowned) })
        } else {
            Ok(Attribution::whole(unowned.iter().filter(|it| known.contains(it.device()))))
        }
    }

    /// The devices that any fresh source names the pod for.
    fn named_devices(&self, pod: &Pod, scope: &Scope) -> BTreeSet<&Device> {
        self.gpu_sources(&pod.node)
            .filter(|source| self.check_fresh(source, scope.now).is_ok())
            .flat_map(|source| source.devices.held_by(pod))
            .filter(|holding| scope.admits_holding(holding))
            .map(Holding::device)
            .collect()
    }
}

/// Value rule 4: the pod's share of its node's `devices`, if one workload holds them all.
fn share_of_node(
    cluster: &Cluster,
    pod: &Pod,
    scope: &Scope,
    devices: usize,
    source: &SourceId,
) -> Result<f64, Absence> {
    let neighbours = || cluster.gpu_pods(&pod.node);
    let workload = cluster.workload(pod);
    let is_sibling =
        |other: &Pod| other.namespace == pod.namespace && cluster.workload(other) == workload;
    let held: f64 = neighbours().map(|other| f64::from(other.gpu_count())).sum();
    // Two shares may be of one device, while another stands idle.
    let may_leave_one_idle = devices > 1 && pod.sharing.is_some();
    if pod.gpu_count() == 0
        || may_leave_one_idle
        || held < devices as f64
        || !neighbours().all(is_sibling)
    {
        return Err(Absence::NamesNoPods(source.clone()));
    }
    // The node's mean would hold the idle GPUs of a pod that is still loading, and shrink a growing
    // workload.
    if devices > 1 && !neighbours().all(Pod::is_serving) {
        return Err(Absence::MixedNode(source.clone()));
    }
    let admitted = pod.gpus.iter().filter(|(container, _)| scope.admits(container));
    Ok(admitted.map(|(_, count)| f64::from(*count)).sum::<f64>() / held)
}
