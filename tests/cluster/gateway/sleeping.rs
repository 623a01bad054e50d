//! Sleeping, waking and draining.

use gpuscale_lab::nodes::manifests::{NO_PAGE, PROBE_LAG};

use super::*;
use crate::doctor::names;
use crate::scene::gpuscale;

async fn writers_of_replicas(scene: &Scene) -> Result<Vec<Value>> {
    let path = format!("/apis/apps/v1/namespaces/{}/deployments/{APP}", scene.name);
    let deployment = scene.api.get(&path).await?;
    let entries = deployment["metadata"]["managedFields"].as_array().unwrap().iter();
    let writers = entries.filter(|it| it["fieldsV1"]["f:spec"].get("f:replicas").is_some());
    Ok(writers.map(|it| it["manager"].clone()).collect())
}

#[apply(cluster_test!)]
async fn checks_and_scrapes_let_it_sleep_and_a_request_wakes_it_before_the_kubelet_knows(
    scene: Scene,
) -> Result<()> {
    let gateways = scene.deploy_all(1, sleepy(2), &[(NO_PAGE, "yes")]).await?;
    let check = async || {
        for path in ["/health", "/v1/models"] {
            ensure!(fetch(gateways[0], path).await?.0 == 200);
        }
        Ok(())
    };
    until("it to sleep", async || {
        check().await?;
        ensure!(scene.api.replicas(&scene.name, APP).await?.0 == 0);
        Ok(())
    })
    .await?;
    scene.wait_until_asleep().await?;
    check().await?;
    assert!(fetch(gateways[1], "/v1/models").await?.1.contains("public"));
    let pods = format!("/api/v1/namespaces/{}/pods?labelSelector={LABEL}", scene.name);
    scene.api.delete(&pods).await?;
    let gateways = until("two new gateway pods", async || {
        let new = scene.api.endpoints(&scene.name, APP).await?;
        ensure!(new.len() == 2 && !new.iter().any(|address| gateways.contains(address)));
        Ok(new)
    })
    .await?;
    for gateway in &gateways {
        assert!(fetch(*gateway, "/v1/models").await?.1.contains(r#""id":"public""#));
    }
    let kubeconfig = scene.lab().plane.admin_kubeconfig();
    names(&kubeconfig, &format!("-n {} {APP}", scene.name), &[]).await?;
    let (_, table, _) = gpuscale(&kubeconfig, &format!("top workloads -n {}", scene.name)).await?;
    assert!(table.contains("deployment/chat") && table.contains("asleep"), "{table}");
    assert_eq!(scene.api.replicas(&scene.name, APP).await?.0, 0);

    // From now on no pod is ever called Ready.
    let template =
        json!({"spec": {"template": {"metadata": {"annotations": {PROBE_LAG: "3600"}}}}});
    scene
        .api
        .patch(&format!("/apis/apps/v1/namespaces/{}/deployments/{APP}", scene.name), template)
        .await?;
    all_answered(send(&gateways, 20, 3, QUICK)).await?;
    assert_eq!(scene.api.replicas(&scene.name, APP).await?, (1, 0));
    let pods = scene.lab().simulation.model_servers(&scene.name);
    assert!(pods.iter().all(|pod| pod.most_in_flight() <= 2));
    let status = scene.status("woken to 1").await?;
    assert!(status["asleepSince"].is_null(), "{status}");

    // One crash is not yet a failure to the controller, but is no waking that goes well.
    let pod = scene.pods(APP).await?.swap_remove(0);
    let mut container = pod["status"]["containerStatuses"][0].clone();
    container["state"] = json!({"running": null, "terminated": {"exitCode": 1}});
    container["restartCount"] = 1.into();
    let name = pod["metadata"]["name"].as_str().unwrap();
    let path = format!("/api/v1/namespaces/{}/pods/{name}/status", scene.name);
    scene.api.patch(&path, json!({"status": {"containerStatuses": [container]}})).await?;
    names(&kubeconfig, &format!("-n {} {APP}", scene.name), &["ContainerDown!"]).await
}

#[apply(cluster_test!)]
async fn it_stays_awake_while_its_gpu_works_on_after_the_last_request(scene: Scene) -> Result<()> {
    scene.load(APP, 90.0);
    let mut spec = sleepy(2);
    spec["minReplicas"] = 1.into();
    scene.deploy_all(1, spec, &[(NO_PAGE, "yes")]).await?;
    scene.apply(manifests::agent(GPUSCALE, &scene.name, scene.port()?)).await?;
    scene.wait_for_values("pods/*/gpu_utilization?labelSelector=app%3Dchat", &[90.0]).await?;
    scene.edit_spec(json!({"minReplicas": 0})).await?;
    tokio::time::sleep(Duration::from_secs(45)).await;
    assert_eq!(scene.api.replicas(&scene.name, APP).await?.0, 1);
    scene.status("awake at 1: a GPU of it is busy").await?;
    scene.load(APP, 0.0);
    scene.wait_until_asleep().await
}

#[apply(cluster_test!)]
async fn a_users_0_is_a_pause_and_its_requests_are_told_so(scene: Scene) -> Result<()> {
    let gateways = scene.deploy_all(1, sleepy(2), &[]).await?;
    // It keeps the workload awake.
    let busy = send(&gateways, 1, 1, FOR_EVER);
    scene.wait_for_requests_at_pods(1).await?;
    scene.scale(0).await?;
    scene.status("ScaledToZero").await?;
    drop(busy);
    for gateway in &gateways {
        // Until its pod has gone, that answers a request or cuts it.
        until("a refusal that names the pause", async || {
            let refusal = format!("{:?}", complete(*gateway, 1, QUICK).await);
            ensure!(refusal.contains("503") && refusal.contains("paused"), "{refusal}");
            Ok(())
        })
        .await?;
    }
    assert_eq!(scene.api.replicas(&scene.name, APP).await?.0, 0);
    scene.scale(1).await?;
    complete(gateways[0], 1, QUICK).await.map(drop)
}

#[apply(cluster_test!)]
async fn reverting_the_selector_wakes_it(scene: Scene) -> Result<()> {
    scene.deploy_all(1, sleepy(2), &[]).await?;
    scene.wait_until_asleep().await?;
    scene.api.point_service(&scene.name, APP, json!({"app": APP})).await?;
    scene.status("no Service selects its gateway").await?;
    scene.wait_for_replicas(APP, 1).await?;
    scene.api.complete(&scene.name, APP, 1, QUICK).await.map(drop)
}

/// Three pods have a request each, and one must go.
async fn shrink_with_requests_on_every_pod(scene: &Scene) -> Result<()> {
    let gateways = scene.deploy_all(1, fixed(1, 4), &[]).await?;
    // One at a time, so that the ReplicaSet can tell them apart.
    for replicas in [2, 3] {
        scene.edit_spec(fixed(replicas, 4)).await?;
        scene.wait_for_replicas(APP, replicas).await?;
    }
    let mut streams = Vec::new();
    until("a request on each pod", async || {
        streams = Vec::from_iter((0..3).map(|_| send(&gateways[..1], 1, 1, FOR_EVER)));
        scene.wait_for_requests_at_pods(3).await?;
        let pods = scene.lab().simulation.model_servers(&scene.name);
        ensure!(pods.iter().all(|pod| pod.in_flight() == 1));
        Ok(())
    })
    .await?;
    let mut long = send(&gateways, 3, 150, Duration::from_millis(100));
    scene.wait_for_requests_at_pods(6).await?;
    scene.edit_spec(fixed(2, 4)).await?;
    scene.status(r#""draining":["#).await?;
    while let Some(answer) = long.join_next().await {
        answer??;
    }
    assert_eq!(scene.api.replicas(&scene.name, APP).await?.0, 3);
    assert!(streams.iter_mut().all(|stream| stream.try_join_next().is_none()));

    // Those that stay are busy to the end.
    let busy = send(&gateways, 4, 150, Duration::from_millis(100));
    drop(streams);
    scene.wait_for_replicas(APP, 2).await?;
    assert_eq!(writers_of_replicas(scene).await?, ["gpuscale"]);
    all_answered(busy).await.map(drop)
}

#[apply(cluster_test!)]
async fn a_pod_goes_only_once_it_is_empty(scene: Scene) -> Result<()> {
    shrink_with_requests_on_every_pod(&scene).await
}

#[apply(cluster_test!)]
async fn with_no_right_to_set_costs_it_drains_the_pod_that_the_replica_set_will_choose(
    scene: Scene,
) -> Result<()> {
    let cluster = crate::scene::Cluster::start_with(&["--controller"]).await?;
    shrink_with_requests_on_every_pod(&Scene::new(cluster.into(), &scene.name).await?).await
}

#[apply(cluster_test!)]
async fn a_request_that_never_ends_is_cut_at_the_drain_timeout(scene: Scene) -> Result<()> {
    let gateways = scene.deploy_all(2, fixed(2, 1), &[]).await?;
    let mut endless = send(&gateways, 2, 1, FOR_EVER);
    scene.wait_for_requests_at_pods(2).await?;
    scene.edit_spec(json!({"minReplicas": 1, "maxReplicas": 1, "drainTimeout": "3s"})).await?;
    scene.wait_for_replicas(APP, 1).await?;
    assert!(endless.join_next().await.unwrap()?.is_err());
    scene.wait_for_requests_at_pods(1).await
}
