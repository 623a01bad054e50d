//! What `doctor` says of names that are not gpuscale's, and of KEDA's HPAs.

use anyhow::{Result, ensure};
use gpuscale_lab::host::wait::until;
use gpuscale_lab::nodes::manifests::per_pod;
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::json;

use crate::doctor::pinned;
use crate::scene::{Scene, gpuscale};

impl Scene {
    async fn doctor_says(&self, text: &str) -> Result<String> {
        until(text, async || {
            let line = format!("doctor -n {}", self.name);
            let (_, report, _) = gpuscale(&self.lab().plane.admin_kubeconfig(), &line).await?;
            ensure!(report.contains(text), "{report}");
            Ok(report)
        })
        .await
    }
}

#[apply(cluster_test!)]
async fn it_suggests_an_alias_only_where_it_can_tell_which(scene: Scene) -> Result<()> {
    scene.nodes(1, 1, Exporter::Usual).await?;
    scene.deploy_engines("chat", 1, 4.0).await?;
    for (metric, advice) in [
        (
            "DCGM_FI_DEV_GPU_UTIL_MEAN",
            "--set 'server.aliases.DCGM_FI_DEV_GPU_UTIL_MEAN=DCGM_FI_DEV_GPU_UTIL'",
        ),
        (
            "gpu_utilization_percent",
            "--set 'server.aliases.gpu_utilization_percent=gpu_utilization'",
        ),
        ("sessions_open", "look up what that computes"),
        ("gpu_cache_usage_perc", "0.25 arrives"),
    ] {
        scene.apply(pinned("chat", per_pod(metric, "0.5"), 1)).await?;
        let report = scene.doctor_says(advice).await?;
        assert_eq!(report.contains("--set"), advice.contains("--set"), "{report}");
        assert!(!report.contains("warning  advice"), "{report}");
    }
    Ok(())
}

/// KEDA does not run here. Its HPA is as it would make it.
#[apply(cluster_test!)]
async fn it_follows_a_scaled_object_that_reads_from_gpuscale(scene: Scene) -> Result<()> {
    scene.nodes(1, 1, Exporter::Usual).await?;
    scene.deploy("inference", 1, 1, 30.0).await?;
    scene.api.define("keda.sh", "v1alpha1", "ScaledObject").await?;
    let example =
        scene.apply_example(include_str!("../../../examples/keda/scaled-object.yaml")).await?;
    let stored = until("its kind", async || scene.apply(example[1].clone()).await).await?;
    let metric = json!({"metric": {"name": "s0-metric-api-items-0-value"}, "target": {"type": "AverageValue", "averageValue": "60"}});
    let mut hpa = pinned("inference", json!({"type": "External", "external": metric}), 1);
    hpa["metadata"]["ownerReferences"] = json!([{"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "name": "inference", "uid": stored["metadata"]["uid"]}]);
    scene.apply(hpa).await?;
    scene.doctor_says("gpu_utilization_sum exists there").await?;
    scene.lab().simulation.kill_exporter(&format!("{}-0", scene.name));
    scene.doctor_says("cannot be read").await.map(drop)
}
