//! From the stand-in NVML through the real agent and the server to the real HPA controller.

use anyhow::Result;
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::sources::simulation::Exporter;

use crate::scaling::follows_the_load;
use crate::scene::{GPUSCALE, Scene};

async fn node_with_agent(scene: &Scene, exporter: Exporter) -> Result<()> {
    scene.nodes(1, 4, exporter).await?;
    scene
        .apply(manifests::agent(GPUSCALE, &scene.name, scene.lab().plane.network.free_port()?))
        .await
        .map(drop)
}

#[apply(cluster_test!)]
async fn gpu_util_scales_with_no_exporter(scene: Scene) -> Result<()> {
    node_with_agent(&scene, Exporter::None).await?;
    follows_the_load(&scene, include_str!("manifests/pods-gpu-util.yaml")).await
}

#[apply(cluster_test!)]
async fn engine_active_scales_with_no_exporter(scene: Scene) -> Result<()> {
    node_with_agent(&scene, Exporter::None).await?;
    follows_the_load(&scene, include_str!("manifests/pods-engine-active.yaml")).await
}

/// For each GPU the agent says 6000 MiB and the exporter 8000. Only the exporter has the profiling
/// fields.
#[apply(cluster_test!)]
async fn the_exporter_fills_in_what_the_agent_lacks(scene: Scene) -> Result<()> {
    node_with_agent(&scene, Exporter::Usual).await?;
    scene.deploy("web", 1, 2, 40.0).await?;
    scene.wait_for_values("pods/*/DCGM_FI_DEV_FB_USED", &[12_000.0]).await?;
    scene.wait_for_values("pods/*/DCGM_FI_PROF_GR_ENGINE_ACTIVE", &[0.4]).await
}
