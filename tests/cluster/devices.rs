//! Pods that come by their GPUs in other ways than the device plugin's.

use anyhow::Result;
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::json;

use crate::scene::{Scene, per_pod};

#[apply(cluster_test!)]
async fn pods_under_hami_scale_on_their_own_shares(scene: Scene) -> Result<()> {
    scene.nodes(1, 4, Exporter::NamesNoPods).await?;
    let mut deployment = manifests::deployment("ocr", &scene.name, 1, 1);
    let annotations = &mut deployment["spec"]["template"]["metadata"]["annotations"];
    annotations["hami.io/vgpu-devices-allocated"] = "GPU-a,NVIDIA,3000,0:;".into();
    scene.load("ocr", 60.0);
    scene.apply(deployment).await?;
    scene.wait_for_reason("pods/*/gpu_utilization", "no monitor of theirs").await?;

    let mounts = json!([{"name": "plugins", "mountPath": "/plugins"}]);
    let ports = json!([{"name": "metrics", "containerPort": scene.port()?}]);
    let plugin = json!({
        "nodeSelector": {"pool": scene.name},
        "containers": [
            {"name": "device-plugin", "image": "projecthami/hami", "volumeMounts": mounts},
            {"name": "vgpu-monitor", "image": "projecthami/hami", "ports": ports},
        ],
        "volumes": [{"name": "plugins", "hostPath": {"path": "/var/lib/kubelet/device-plugins"}}],
    });
    scene.apply(manifests::workload("DaemonSet", "hami-device-plugin", plugin)).await?;
    scene.wait_for_values("pods/*/gpu_utilization", &[60.0]).await?;
    scene.autoscale("ocr", per_pod("gpu_utilization", "25")).await?;
    scene.wait_for_replicas("ocr", 3).await?;
    scene.wait_for_values("pods/*/gpu_utilization", &[20.0; 3]).await?;
    scene.load("ocr", 15.0);
    scene.wait_for_replicas("ocr", 1).await
}

#[apply(cluster_test!)]
async fn a_claim_for_a_network_card_is_no_gpu(scene: Scene) -> Result<()> {
    scene.nodes(1, 1, Exporter::None).await?;
    for (name, class) in [("card", "dra.net"), ("model", "gpu.nvidia.com")] {
        let request = json!({"name": "one", "exactly": {"deviceClassName": class}});
        let spec = json!({"devices": {"requests": [request]}});
        let metadata = json!({"name": name});
        scene.apply(json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": metadata, "spec": spec})).await?;
        let spec = json!({
            "nodeName": format!("{}-0", scene.name),
            "resourceClaims": [{"name": "gpu", "resourceClaimName": name}],
            "containers": [{"name": "main", "image": "app", "resources": {"claims": [{"name": "gpu"}]}}],
        });
        scene
            .apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
            .await?;
    }
    scene.wait_for_reason("pods/model/gpu_utilization", "no GPU exporter covers").await?;
    scene.wait_for_reason("pods/card/gpu_utilization", "holds no GPU").await
}
