//! A throwaway Kubernetes control plane with simulated GPU nodes, as an ordinary user, on loopback.
//!
//! etcd, the API server, the controller manager with its HPA controller, and the scheduler are the
//! real programs. The kubelets, the GPUs and the exporters are simulated in this process.
//!
//! Each folder imports only those before it: `host`, `kubernetes`, `sources`, `nodes`, `readers`.
#![forbid(unsafe_code)]

pub mod host;
pub mod kubernetes;
pub mod nodes;
pub mod readers;
pub mod sources;

use std::sync::Arc;

use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use crate::host::wait::until;
use crate::kubernetes::api::Api;
use crate::kubernetes::control_plane::{ControlPlane, HpaTiming, Nodes};
use crate::nodes::kubelet;
use crate::nodes::manifests;
use crate::sources::simulation::{Exporter, Simulation};

/// Dropping it ends its processes and removes its files.
pub struct Lab {
    _kubelet: AbortOnDropHandle<()>,
    pub api: Api,
    pub simulation: Arc<Simulation>,
    pub plane: ControlPlane,
}

impl Lab {
    pub async fn start(timing: HpaTiming) -> anyhow::Result<Self> {
        Self::around(ControlPlane::start(timing, Nodes::Simulated).await?).await
    }

    pub async fn around(plane: ControlPlane) -> anyhow::Result<Self> {
        let api = plane.admin.clone();
        let simulation = Arc::new(Simulation::default());
        let kubelet = tokio::spawn(kubelet::run(
            api.clone(),
            simulation.clone(),
            plane.network.clone(),
            plane.folder().into(),
        ));
        api.namespace(manifests::EXPORTER_NAMESPACE).await?;
        api.apply(manifests::EXPORTER_NAMESPACE, manifests::exporter(plane.network.free_port()?))
            .await?;
        Ok(Self { _kubelet: AbortOnDropHandle::new(kubelet), api, simulation, plane })
    }

    /// Adds the nodes `POOL-0`, `POOL-1` and so on, and waits for their exporters.
    pub async fn add_nodes(
        &self,
        pool: &str,
        count: usize,
        gpus: usize,
        exporter: Exporter,
    ) -> anyhow::Result<()> {
        let names: Vec<String> = (0..count).map(|index| format!("{pool}-{index}")).collect();
        for name in &names {
            self.simulation.add_node(name, gpus, exporter);
            self.api.apply("", manifests::node(name, pool, exporter)).await?;
            let resources = json!({"cpu": "64", "memory": "256Gi", "pods": "110", "nvidia.com/gpu": gpus.to_string()});
            let ready = json!([{"type": "Ready", "status": "True"}]);
            let status = json!({"status": {"capacity": resources, "allocatable": resources, "conditions": ready}});
            self.api.patch(&format!("/api/v1/nodes/{name}/status"), status).await?;
        }
        until("the exporters to start", async || {
            let waiting = names
                .iter()
                .find(|name| exporter != Exporter::None && !self.simulation.has_exporter(name));
            waiting.map_or(Ok(()), |name| Err(anyhow::anyhow!("{name} has none")))
        })
        .await
    }
}
