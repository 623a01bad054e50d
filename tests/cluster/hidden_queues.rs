//! An engine whose page shows only a part of its queue.

use anyhow::Result;
use gpuscale_lab::nodes::manifests::gpu_autoscaler;
use gpuscale_lab::sources::pages::Response;
use gpuscale_lab::sources::simulation::Exporter;

use crate::controller::target;
use crate::scene::Scene;

#[apply(cluster_test!)]
async fn a_capped_queue_is_no_metric_and_still_grows_its_workload(scene: Scene) -> Result<()> {
    scene.nodes(1, 2, Exporter::Usual).await?;
    scene.deploy_engines("capped", 1, 0.0).await?;
    let series = [("scheduled", 8), ("waiting", 0), ("active", 8), ("max", 8)];
    let line = |(kind, it)| format!("nv_trt_llm_request_metrics{{request_type=\"{kind}\"}} {it}\n");
    let page = series.map(line).concat();
    let pod = scene.pod_names("capped").await?.remove(0);
    scene.lab().simulation.set_fault(&pod, move |_| Response::Page(page.clone()));
    scene.wait_for_reason("pods/*/requests_in_flight", "gpuscale expose").await?;
    scene.apply(gpu_autoscaler("capped", target("requests_in_flight", 5.0))).await?;
    scene.wait_for_replicas("capped", 2).await
}
