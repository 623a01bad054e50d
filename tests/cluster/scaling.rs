//! What the real HPA controller does with gpuscale's values.

use anyhow::Result;
use gpuscale_lab::nodes::kubelet::ready_condition;
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::{Value, json};

use crate::scene::{Scene, UTIL, per_pod};

/// The manifest's own bounds are 1 and 3.
pub async fn follows_the_load(scene: &Scene, manifest: &str) -> Result<()> {
    let hpa: Value = serde_saphyr::from_str(manifest)?;
    let app = hpa["spec"]["scaleTargetRef"]["name"].as_str().unwrap();
    scene.deploy(app, 1, 1, 2.0).await?;
    scene.apply(hpa.clone()).await?;
    scene.load(app, 240.0);
    scene.wait_for_replicas(app, 3).await?;
    scene.load(app, 2.0);
    scene.wait_for_replicas(app, 1).await
}

#[apply(cluster_test!)]
async fn pods_gpu_util_scales(scene: Scene) -> Result<()> {
    scene.nodes(1, 4, Exporter::Usual).await?;
    follows_the_load(&scene, include_str!("manifests/pods-gpu-util.yaml")).await
}

#[apply(cluster_test!)]
async fn pods_engine_active_scales(scene: Scene) -> Result<()> {
    scene.nodes(1, 4, Exporter::Usual).await?;
    follows_the_load(&scene, include_str!("manifests/pods-engine-active.yaml")).await
}

#[apply(cluster_test!)]
async fn service_exporter_scales(scene: Scene) -> Result<()> {
    scene.nodes(1, 4, Exporter::Usual).await?;
    scene.deploy("neighbour", 1, 1, 100.0).await?;
    follows_the_load(&scene, include_str!("manifests/service-exporter.yaml")).await
}

#[apply(cluster_test!)]
async fn deployment_average_scales(scene: Scene) -> Result<()> {
    scene.nodes(1, 4, Exporter::Usual).await?;
    follows_the_load(&scene, include_str!("manifests/deployment-average.yaml")).await
}

#[apply(cluster_test!)]
async fn an_exporter_that_names_no_pods_scales(scene: Scene) -> Result<()> {
    scene.nodes(3, 1, Exporter::NamesNoPods).await?;
    follows_the_load(&scene, include_str!("manifests/pods-gpu-util.yaml")).await
}

pub fn of_object(api_version: &str, kind: &str, name: &str, metric: &str, target: Value) -> Value {
    let object = json!({"apiVersion": api_version, "kind": kind, "name": name});
    json!({"type": "Object", "object": {"describedObject": object, "metric": {"name": metric}, "target": target}})
}

/// A Deployment's name, and a metric with a target of 80 for each pod, for every way to write one.
pub fn every_kind_of_metric() -> [(&'static str, Value); 4] {
    let (value, average) = (
        json!({"type": "Value", "value": "80"}),
        json!({"type": "AverageValue", "averageValue": "80"}),
    );
    [
        ("per-pod", per_pod(UTIL, "80")),
        ("total", of_object("apps/v1", "Deployment", "total", "DCGM_FI_DEV_GPU_UTIL_sum", average)),
        ("mean", of_object("apps/v1", "Deployment", "mean", UTIL, value.clone())),
        ("service", of_object("v1", "Service", "dcgm-exporter", UTIL, value)),
    ]
}

#[apply(cluster_test!)]
async fn two_gpus_at_45_read_45_and_do_not_scale(scene: Scene) -> Result<()> {
    scene.nodes(3, 8, Exporter::Usual).await?;
    scene.deploy("other", 1, 1, 20.0).await?;
    for (app, metric) in every_kind_of_metric() {
        scene.deploy(app, 2, 2, 90.0).await?;
        scene
            .wait_for_values(&format!("pods/*/{UTIL}?labelSelector=app%3D{app}"), &[45.0, 45.0])
            .await?;
        scene.autoscale(app, metric).await?;
    }
    for (app, _) in every_kind_of_metric() {
        scene.assert_holds_at(app, "45").await?;
    }
    Ok(())
}

/// Four Deployments, each with one pod at 80% on each node.
pub async fn pods_at_their_target(scene: &Scene, apps: &[&str; 4], nodes: usize) -> Result<()> {
    scene.nodes(nodes, 4, Exporter::Usual).await?;
    for app in apps {
        let mut deployment = manifests::deployment(app, &scene.name, nodes as u64, 1);
        let apart = json!([{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "kubernetes.io/hostname"}]);
        deployment["spec"]["template"]["spec"]["affinity"] =
            json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}});
        scene.load(app, 80.0 * nodes as f64);
        scene.apply(deployment).await?;
    }
    for app in apps {
        scene.wait_for_replicas(app, nodes as u64).await?;
        scene
            .wait_for_values(
                &format!("pods/*/{UTIL}?labelSelector=app%3D{app}"),
                &vec![80.0; nodes],
            )
            .await?;
    }
    Ok(())
}

async fn ten_pods_at_their_target(scene: &Scene) -> Result<()> {
    pods_at_their_target(scene, &every_kind_of_metric().map(|(app, _)| app), 10).await
}

#[apply(cluster_test!)]
async fn ten_pods_hold_when_three_exporters_die(scene: Scene) -> Result<()> {
    ten_pods_at_their_target(&scene).await?;
    for (app, metric) in every_kind_of_metric() {
        scene.autoscale(app, metric).await?;
    }
    for (app, _) in every_kind_of_metric() {
        scene.assert_holds_at(app, "80").await?;
    }
    (0..3).for_each(|node| scene.lab().simulation.kill_exporter(&format!("{}-{node}", scene.name)));
    scene.wait_for_values(&format!("pods/*/{UTIL}"), &[80.0; 28]).await?;
    // A value that only exists from now on shows that the HPA has looked since.
    every_kind_of_metric().iter().for_each(|(app, _)| scene.load(app, 790.0));
    for (app, _) in every_kind_of_metric() {
        scene.assert_holds_at(app, "79").await?;
    }
    Ok(())
}

#[apply(cluster_test!)]
async fn ten_pods_hold_when_overload_makes_three_unready(scene: Scene) -> Result<()> {
    ten_pods_at_their_target(&scene).await?;
    for (app, _) in every_kind_of_metric() {
        for pod in &scene.pods(app).await?[..3] {
            let path = format!(
                "/api/v1/namespaces/{}/pods/{}/status",
                scene.name,
                pod["metadata"]["name"].as_str().unwrap()
            );
            let condition = ready_condition(false, &gpuscale_lab::nodes::kubelet::now());
            scene.api.patch(&path, json!({"status": {"conditions": [condition]}})).await?;
        }
    }
    for ((app, metric), seen) in
        every_kind_of_metric().into_iter().zip(["80", "80", "114285m", "114285m"])
    {
        scene.wait_for_values(&format!("deployments.apps/{app}/{UTIL}"), &[114.285]).await?;
        scene.autoscale(app, metric).await?;
        scene.assert_holds_at(app, seen).await?;
    }
    Ok(())
}
