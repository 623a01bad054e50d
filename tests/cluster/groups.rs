//! A LeaderWorkerSet. The test plays its controller, with the same labels and selector.

use anyhow::{Result, ensure};
use gpuscale_lab::host::wait::until;
use gpuscale_lab::nodes::manifests::{self, START_DELAY};
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::{Value, json};

use crate::controller::{status_with, target};
use crate::scene::{Scene, per_pod};

const GROUP: &str = "leaderworkerset.x-k8s.io";
const KEY: &str = "leaderworkerset.sigs.k8s.io";

/// A leader has no GPU, and is Ready 5 s before its two workers.
fn member(scene: &Scene, group: u64, index: u64) -> Value {
    let is_leader = index == 0;
    let mut pod = manifests::deployment("big", &scene.name, 1, (!is_leader).into());
    let mut pod = pod["spec"]["template"].take();
    (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
    let metadata = &mut pod["metadata"];
    let suffix = if is_leader { String::new() } else { format!("-{index}") };
    metadata["name"] = format!("big-{group}{suffix}").into();
    metadata["labels"][format!("{KEY}/name")] = "big".into();
    metadata["labels"][format!("{KEY}/group-index")] = group.to_string().into();
    metadata["labels"][format!("{KEY}/worker-index")] = index.to_string().into();
    metadata["annotations"][format!("{KEY}/size")] = "3".into();
    metadata["annotations"][START_DELAY] = if is_leader { "0" } else { "5" }.into();
    pod
}

/// Makes and removes groups as the set says, until it has this many.
async fn follow_until(scene: &Scene, count: u64) -> Result<()> {
    let set = format!("/apis/{GROUP}/v1/namespaces/{}/leaderworkersets/big", scene.name);
    until(&format!("{count} groups"), async || {
        let wanted = scene.api.get(&set).await?["spec"]["replicas"].as_u64().unwrap();
        let existing = scene.pod_names("big").await?;
        for (group, index) in (0..6).flat_map(|group| (0..3).map(move |index| (group, index))) {
            let pod = member(scene, group, index);
            let name = pod["metadata"]["name"].as_str().unwrap();
            let path = format!("/api/v1/namespaces/{}/pods/{name}", scene.name);
            match (group < wanted, existing.iter().any(|it| it == name)) {
                (true, false) => drop(scene.apply(pod).await?),
                (false, true) => drop(scene.api.delete(&path).await?),
                _ => {}
            }
        }
        scene.api.patch(&set, json!({"status": {"replicas": wanted}})).await?;
        ensure!(wanted == count && existing.len() as u64 == 3 * count, "{wanted} are wanted");
        Ok(())
    })
    .await
}

#[apply(cluster_test!)]
async fn groups_of_a_leader_and_two_workers_scale_on_the_workers_gpus(scene: Scene) -> Result<()> {
    scene.nodes(3, 4, Exporter::Usual).await?;
    scene.api.define(GROUP, "v1", "LeaderWorkerSet").await?;
    let reference =
        json!({"apiVersion": format!("{GROUP}/v1"), "kind": "LeaderWorkerSet", "name": "big"});
    let selector = format!("{KEY}/name=big,{KEY}/worker-index=0");
    let set = json!({
        "apiVersion": reference["apiVersion"],
        "kind": reference["kind"],
        "metadata": {"name": "big"},
        "spec": {"replicas": 1},
        "status": {"replicas": 1, "selector": selector},
    });
    scene.apply(set).await?;
    scene.load("big", 160.0);
    follow_until(&scene, 1).await?;
    scene.wait_for_values("pods/big-0/gpu_utilization", &[80.0]).await?;
    scene.wait_for_values("pods/big-0/gpu_memory_used_mib", &[16000.0]).await?;

    let mut autoscaler = manifests::gpu_autoscaler("big", target("gpu_utilization", 40.0));
    autoscaler["spec"]["scaleTargetRef"] = reference.clone();
    scene.apply(autoscaler).await?;
    follow_until(&scene, 2).await?;
    let status = status_with(&scene.api, &scene.name, "big", "2 is enough").await?;
    assert!(status["learned"]["coldStartSeconds"].as_f64().unwrap() >= 4.0, "{status}");
    scene.api.delete(&crate::controller::path(&scene.name, "big")).await?;

    let mut hpa = manifests::hpa("big", per_pod("gpu_utilization", "30"));
    hpa["spec"]["scaleTargetRef"] = reference;
    scene.apply(hpa).await?;
    follow_until(&scene, 3).await?;
    scene.load("big", 40.0);
    follow_until(&scene, 1).await
}
