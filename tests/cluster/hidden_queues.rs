//! Pods whose first page shows only a part of their queue.

use anyhow::Result;
use gpuscale_lab::nodes::manifests::{self, gpu_autoscaler};
use gpuscale_lab::sources::pages::{self, Response};
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::json;
use tokio::net::TcpListener;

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

#[apply(cluster_test!)]
async fn two_engines_in_a_pod_both_count_and_a_proxys_copy_of_one_does_not(
    scene: Scene,
) -> Result<()> {
    scene.nodes(1, 1, Exporter::Usual).await?;
    let ports = [scene.port()?, scene.port()?, scene.port()?];
    let mut deployment = manifests::deployment("pair", &scene.name, 1, 1);
    let declared = ports.map(|port| json!({"containerPort": port}));
    deployment["spec"]["template"]["spec"]["containers"][0]["ports"] = json!(declared);
    scene.apply(deployment).await?;
    scene.wait_for_replicas("pair", 1).await?;
    let pod = scene.pods("pair").await?.remove(0);
    for (port, waiting) in ports.into_iter().zip([3, 4, 3]) {
        let listener = TcpListener::bind((pod["status"]["podIP"].as_str().unwrap(), port)).await?;
        let page =
            format!("vllm:num_requests_waiting {waiting}\nvllm:request_success_total {waiting}0\n");
        pages::serve(listener, Default::default(), move |_| Response::Page(page.clone()));
    }
    scene.wait_for_values("pods/*/requests_waiting", &[7.0]).await
}
