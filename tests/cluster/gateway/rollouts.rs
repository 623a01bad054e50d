//! While the workload's pods are replaced.

use super::*;

#[apply(cluster_test!)]
async fn with_no_pod_a_health_check_fails_only_in_a_pause(scene: Scene) -> Result<()> {
    let gateways = scene.deploy_all(1, fixed(1, 2), &[]).await?;
    let health_is = async |wanted: u16| {
        until(&format!("/health to give {wanted}"), async || {
            ensure!(scene.pods(APP).await?.is_empty());
            ensure!(fetch(gateways[0], "/health").await?.0 == wanted);
            Ok(())
        })
        .await
    };
    scene.scale(0).await?;
    health_is(503).await?;
    // It has replicas and no pod, as between the two halves of a rollout by Recreate.
    let path = format!("/apis/apps/v1/namespaces/{}/deployments/{APP}", scene.name);
    let pod = json!({"serviceAccountName": "none"});
    scene.api.patch(&path, json!({"spec": {"template": {"spec": pod}}})).await?;
    scene.scale(1).await?;
    health_is(200).await?;
    let _held = send(&gateways, 2, 1, QUICK);
    wait_for_sum(&gateways, "requests_held", 2).await
}

#[apply(cluster_test!)]
async fn after_a_blue_green_promotion_requests_go_to_the_new_pods(scene: Scene) -> Result<()> {
    scene.nodes(1, 4, Exporter::None).await?;
    let port = scene.port()?;
    for colour in ["blue", "green"] {
        scene.apply(manifests::model(colour, &scene.name, 1, port, 8)).await?;
        scene.wait_for_replicas(colour, 1).await?;
    }
    scene.api.define("colours.test", "v1", "Rollout").await?;
    let promote = async |colour: &str| {
        let status = json!({"replicas": 1, "selector": format!("app={colour}")});
        let target = json!({"apiVersion": "colours.test/v1", "kind": "Rollout", "metadata": {"name": APP}, "spec": {"replicas": 1}, "status": status});
        scene.apply(target).await
    };
    promote("blue").await?;
    let mut autoscaler = gpu_autoscaler(APP, fixed(1, 2));
    autoscaler["spec"]["scaleTargetRef"] =
        json!({"apiVersion": "colours.test/v1", "kind": "Rollout", "name": APP});
    autoscaler["spec"]["mode"] = "Recommend".into();
    scene.apply(autoscaler).await?;
    scene.apply(manifests::service(APP, port)).await?;
    scene.deploy_gateway().await?;
    scene.api.point_service(&scene.name, APP, json!({LABEL: APP})).await?;
    assert!(scene.api.complete(&scene.name, APP, 1, QUICK).await?.starts_with("blue"));
    promote("green").await?;
    for gateway in scene.api.endpoints(&scene.name, APP).await? {
        until("the new pod to answer", async || {
            ensure!(complete(gateway, 1, QUICK).await?.starts_with("green"));
            Ok(())
        })
        .await?;
    }
    Ok(())
}
