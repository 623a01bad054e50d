//! Which nodes a scale-down empties, with the real scheduler and ReplicaSet controller.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use gpuscale_lab::host::wait::until;
use gpuscale_lab::nodes::kubelet::now;
use gpuscale_lab::nodes::manifests::{self, START_DELAY, gpu_autoscaler};
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::{Value, json};

use crate::controller::{COST, path, status_with, target};
use crate::doctor::{names, pinned};
use crate::scene::{Scene, gpuscale, per_pod};

/// How many of the namespace's pods each node has.
async fn pods_by_node(scene: &Scene) -> Result<BTreeMap<String, usize>> {
    let mut nodes = BTreeMap::new();
    for pod in scene.api.items(&format!("/api/v1/namespaces/{}/pods", scene.name)).await? {
        *nodes.entry(pod["spec"]["nodeName"].as_str().unwrap_or_default().into()).or_default() += 1;
    }
    Ok(nodes)
}

/// 24 replicas on four nodes of 8 GPUs. Gives the node that has another tenant's pod.
async fn crowd(scene: &Scene, edit: impl FnOnce(&mut Value)) -> Result<String> {
    scene.nodes(4, 8, Exporter::Usual).await?;
    let tenant = format!("{}-tenant", scene.name);
    scene.api.namespace(&tenant).await?;
    scene.api.apply(&tenant, manifests::deployment("other", &scene.name, 1, 1)).await?;
    scene.api.wait_for_replicas(&tenant, "other", 1, 1).await?;
    let mut deployment = manifests::deployment("chat", &scene.name, 24, 1);
    edit(&mut deployment["spec"]["template"]["spec"]);
    scene.load("chat", 0.5);
    scene.apply(deployment).await?;
    scene.wait_for_replicas("chat", 24).await?;
    assert_eq!(pods_by_node(scene).await?.len(), 4);
    let pods = scene.api.items(&format!("/api/v1/namespaces/{tenant}/pods")).await?;
    Ok(pods[0]["spec"]["nodeName"].as_str().unwrap().to_owned())
}

async fn fallen_to_6(scene: &Scene) -> Result<BTreeMap<String, usize>> {
    until("6 pods to be left", async || {
        let nodes = pods_by_node(scene).await?;
        ensure!(nodes.values().sum::<usize>() == 6, "{nodes:?}");
        Ok(nodes)
    })
    .await
}

async fn ranked_under_an_hpa(scene: &Scene) -> Result<()> {
    scene.apply(pinned("chat", per_pod("gpu_utilization", "60"), 24)).await?;
    until("every pod to have its own cost", async || {
        let pods = scene.pods("chat").await?;
        let costs = pods.iter().filter_map(|pod| pod["metadata"]["annotations"][COST].as_str());
        ensure!(BTreeSet::from_iter(costs).len() == 24);
        Ok(())
    })
    .await
}

async fn let_the_hpa_fall_to_6(scene: &Scene) -> Result<()> {
    let mut hpa = pinned("chat", per_pod("gpu_utilization", "60"), 24);
    hpa["spec"]["minReplicas"] = 6.into();
    scene.apply(hpa).await.map(drop)
}

#[apply(cluster_test!)]
async fn under_a_gpu_autoscaler_24_replicas_fall_to_6_on_two_nodes(scene: Scene) -> Result<()> {
    let tenants = crowd(&scene, |_| ()).await?;
    let mut spec = target("gpu_utilization", 60.0);
    (spec["minReplicas"], spec["maxReplicas"]) = (6.into(), 24.into());
    scene.apply(gpu_autoscaler("chat", spec)).await?;
    let nodes = fallen_to_6(&scene).await?;
    assert!(nodes.len() == 2 && nodes.contains_key(&tenants), "{nodes:?}");
    Ok(())
}

#[apply(cluster_test!)]
async fn under_a_stock_hpa_24_replicas_fall_to_6_on_two_nodes(scene: Scene) -> Result<()> {
    let tenants = crowd(&scene, |_| ()).await?;
    ranked_under_an_hpa(&scene).await?;
    let_the_hpa_fall_to_6(&scene).await?;
    let nodes = fallen_to_6(&scene).await?;
    assert!(nodes.len() == 2 && nodes.contains_key(&tenants), "{nodes:?}");

    let hpa =
        format!("/apis/autoscaling/v2/namespaces/{}/horizontalpodautoscalers/chat", scene.name);
    scene.api.delete(&hpa).await?;
    until("the costs to go with the HPA", async || {
        let pods = scene.pods("chat").await?;
        ensure!(pods.iter().all(|pod| pod["metadata"]["annotations"][COST].is_null()));
        Ok(())
    })
    .await
}

#[apply(cluster_test!)]
async fn a_workload_that_spreads_itself_over_zones_stays_spread(scene: Scene) -> Result<()> {
    let spread = json!([{
        "topologyKey": "example.test/zone", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {"app": "chat"}},
    }]);
    crowd(&scene, |pod| pod["topologySpreadConstraints"] = spread).await?;
    let node = |number: usize| format!("{}-{number}", scene.name);
    for (number, zone) in ["a", "a", "b", "b"].into_iter().enumerate() {
        let labels = json!({"metadata": {"labels": {"example.test/zone": zone}}});
        scene.api.patch(&format!("/api/v1/nodes/{}", node(number)), labels).await?;
    }
    ranked_under_an_hpa(&scene).await?;
    let_the_hpa_fall_to_6(&scene).await?;
    let nodes = fallen_to_6(&scene).await?;
    let in_first_zone: usize = [0, 1].iter().filter_map(|it| nodes.get(&node(*it))).sum();
    assert_eq!((in_first_zone, nodes.len()), (3, 2), "{nodes:?}");
    Ok(())
}

#[apply(cluster_test!)]
async fn a_tainted_nodes_pod_is_replaced_on_a_new_node_and_doctor_shows_that_start(
    scene: Scene,
) -> Result<()> {
    scene.nodes(1, 1, Exporter::Usual).await?;
    let mut deployment = manifests::deployment("chat", &scene.name, 1, 1);
    deployment["spec"]["template"]["metadata"]["annotations"][START_DELAY] = "3".into();
    scene.apply(deployment).await?;
    scene.wait_for_replicas("chat", 1).await?;
    let mut spec = target("gpu_utilization", 60.0);
    (spec["maxReplicas"], spec["drainTimeout"]) = (1.into(), "5s".into());
    scene.apply(gpu_autoscaler("chat", spec)).await?;

    let old = format!("/api/v1/nodes/{}-0", scene.name);
    let taints = |taints: Value| scene.api.patch(&old, json!({"spec": {"taints": taints}}));
    let disrupted = json!([{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]);
    taints(disrupted.clone()).await?;
    status_with(&scene.api, &scene.name, "chat", "has found no node for a replacement").await?;
    scene.wait_for_replicas("chat", 1).await?;
    taints(json!([])).await?;
    status_with(&scene.api, &scene.name, "chat", "Present").await?;

    scene.api.patch(&path(&scene.name, "chat"), json!({"spec": {"drainTimeout": "10m"}})).await?;
    taints(disrupted).await?;
    // Kubernetes' times are whole seconds, and the new node must be younger than the pod.
    until("the replacement to be a second old", async || {
        let pods = scene.pods("chat").await?;
        let is_old = |pod: &Value| pod["metadata"]["creationTimestamp"].as_str() < Some(&now());
        ensure!(pods.len() == 2 && pods.iter().all(is_old));
        Ok(())
    })
    .await?;
    scene.lab().add_nodes(&format!("{}-new", scene.name), 1, 1, Exporter::Usual).await?;
    let new = format!("{}-new-0", scene.name);
    let pool = json!({"metadata": {"labels": {"pool": scene.name}}});
    scene.api.patch(&format!("/api/v1/nodes/{new}"), pool).await?;
    until("the pod to have moved", async || {
        let nodes = pods_by_node(&scene).await?;
        ensure!(nodes == [(new.clone(), 1)].into(), "{nodes:?}");
        Ok(())
    })
    .await?;
    status_with(&scene.api, &scene.name, "chat", "\"onNewNode\":{").await?;
    let kubeconfig = scene.lab().plane.admin_kubeconfig();
    let (_, out, _) = gpuscale(&kubeconfig, &format!("doctor -n {} chat", scene.name)).await?;
    assert!(out.contains("on a new node it took") && out.contains("for the machine"), "{out}");
    Ok(())
}

#[apply(cluster_test!)]
async fn doctor_names_the_cache_that_keeps_a_node_alive_and_its_affinity_packs(
    scene: Scene,
) -> Result<()> {
    scene.nodes(3, 8, Exporter::Usual).await?;
    let mut deployment = manifests::deployment("chat", &scene.name, 3, 1);
    deployment["spec"]["template"]["spec"]["volumes"] = json!([{"name": "models", "emptyDir": {}}]);
    scene.apply(deployment).await?;
    scene.apply(pinned("chat", per_pod("gpu_utilization", "60"), 3)).await?;
    let kubeconfig = scene.lab().plane.admin_kubeconfig();
    let arguments = format!("-n {} chat", scene.name);
    names(&kubeconfig, &arguments, &["NodeKeptAlive", "PodsSpreadOut"]).await?;
    let (_, out, _) = gpuscale(&kubeconfig, &format!("doctor -o json {arguments}")).await?;
    assert!(out.contains("has local storage (models)"), "{out}");

    let report: Value = serde_json::from_str(&out)?;
    let checks = report["sections"][1]["checks"].as_array().unwrap();
    let fix = checks.iter().find(|it| it["code"] == "PodsSpreadOut").unwrap()["fix"].as_str();
    let advised: Value = serde_saphyr::from_str(fix.unwrap().split_once('\n').unwrap().1)?;
    let mut packed = manifests::deployment("packed", &scene.name, 0, 1);
    packed["spec"]["template"]["spec"]["affinity"] = advised["spec"]["affinity"].clone();
    scene.apply(packed).await?;
    let packed = format!("/apis/apps/v1/namespaces/{}/deployments/packed", scene.name);
    scene.api.patch(&packed, json!({"spec": {"replicas": 6, "template": advised}})).await?;
    scene.wait_for_replicas("packed", 6).await?;
    let mut counts = Vec::from_iter(pods_by_node(&scene).await?.into_values());
    counts.sort_unstable();
    assert_eq!(counts, [1, 1, 7]);
    Ok(())
}

#[apply(cluster_test!)]
async fn doctor_finds_no_spare_node_where_the_free_gpus_are_too_scattered(
    scene: Scene,
) -> Result<()> {
    scene.nodes(3, 8, Exporter::Usual).await?;
    let mut deployment = manifests::deployment("chat", &scene.name, 3, 4);
    deployment["spec"]["template"]["spec"]["volumes"] = json!([{"name": "models", "emptyDir": {}}]);
    scene.apply(deployment).await?;
    scene.wait_for_replicas("chat", 3).await?;
    scene.apply(pinned("chat", per_pod("gpu_utilization", "60"), 3)).await?;
    let kubeconfig = scene.lab().plane.admin_kubeconfig();
    let arguments = format!("-n {} chat", scene.name);
    names(&kubeconfig, &arguments, &["NodeKeptAlive", "PodsSpreadOut"]).await?;
    scene.deploy("small", 2, 2, 0.0).await?;
    names(&kubeconfig, &arguments, &[]).await
}
