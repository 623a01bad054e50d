//! The gateway's page as a source.

use gpuscale_core::parse::{Backend, GatewayPage, GatewaySheet};
use gpuscale_lab::nodes::manifests::{NO_PAGE, PAGE, per_pod};

use super::*;
use crate::scene::gpuscale;

fn recommending(concurrency: u32) -> Value {
    json!({"mode": "Recommend", "concurrency": concurrency, "objective": {"queueWait": "2s"}})
}

async fn counts_7_requests_once(
    scene: &Scene,
    annotations: &[(&str, &str)],
) -> Result<JoinSet<Result<String>>> {
    let gateways = scene.deploy_all(2, recommending(2), annotations).await?;
    let requests = send(&gateways, 7, 1, FOR_EVER);
    for (metric, total) in [("running", 4.0), ("waiting", 3.0), ("in_flight", 7.0)] {
        scene
            .wait_for_values(&format!("deployments.apps/{APP}/requests_{metric}_sum"), &[total])
            .await?;
    }
    scene
        .wait_for_values("pods/*/requests_in_flight?labelSelector=app%3Dchat", &[3.5, 3.5])
        .await?;
    Ok(requests)
}

#[apply(cluster_test!)]
async fn held_requests_are_added_to_an_engines_own(scene: Scene) -> Result<()> {
    let _requests = counts_7_requests_once(&scene, &[]).await?;
    let line = format!("top workloads -n {} -o json", scene.name);
    let (_, out, _) = gpuscale(&scene.lab().plane.admin_kubeconfig(), &line).await?;
    assert_eq!(serde_json::from_str::<Value>(&out)?["items"][0]["held"], 3.0, "{out}");
    Ok(())
}

#[apply(cluster_test!)]
async fn an_hpa_scales_a_server_that_publishes_nothing_and_a_new_pod_takes_the_backlog(
    scene: Scene,
) -> Result<()> {
    let _requests = counts_7_requests_once(&scene, &[(NO_PAGE, "yes")]).await?;
    let mut hpa = manifests::hpa(APP, per_pod("requests_in_flight", "2"));
    hpa["spec"]["maxReplicas"] = 4.into();
    scene.apply(hpa).await?;
    scene.wait_for_replicas(APP, 4).await?;
    scene.wait_for_requests_at_pods(7).await
}

#[apply(cluster_test!)]
async fn a_forged_page_moves_no_workload_in_another_namespace(scene: Scene) -> Result<()> {
    let target =
        json!({"target": {"metric": "requests_in_flight", "averageValue": 2}, "maxReplicas": 3});
    let thief = Scene::new(scene.cluster.clone(), &format!("{}-thief", scene.name)).await?;
    scene.deploy_model(1, target.clone(), &[]).await?;
    thief.deploy_model(1, target, &[]).await?;
    thief.api.point_service(&thief.name, APP, json!({LABEL: APP})).await?;

    let victim = scene.pod_names(APP).await?.remove(0);
    let backends = [(victim, Backend { in_flight: 500.0, ..Backend::default() })].into();
    let mut sheet = GatewaySheet::default();
    sheet.add_page(&GatewayPage { held: 500.0, backends, ..GatewayPage::default() });
    let page =
        sheet.to_string().replace("{backend", &format!("{{namespace=\"{}\",backend", scene.name));
    // The lab serves a fixed page from any pod with an exporter's image.
    let ports = json!([{"name": "gpuscale", "containerPort": scene.port()?}]);
    let spec = json!({"nodeName": format!("{}-0", thief.name), "containers": [{"name": "a", "image": "dcgm-exporter", "ports": ports}]});
    let metadata = json!({"name": "forger", "labels": {LABEL: APP}, "annotations": {PAGE: page}});
    thief
        .apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
        .await?;

    thief.wait_for_replicas(APP, 3).await?;
    scene.wait_for_values("pods/*/requests_in_flight", &[0.0]).await?;
    scene.assert_never_scaled(APP).await
}

#[apply(cluster_test!)]
async fn a_gateway_that_may_not_read_a_new_target_does_not_speak_for_it(
    scene: Scene,
) -> Result<()> {
    let gateways = scene.deploy_all(1, fixed(1, 2), &[]).await?;
    scene.apply(manifests::model("other", &scene.name, 1, scene.port()?, 8)).await?;
    scene.edit_spec(json!({"scaleTargetRef": {"name": "other"}})).await?;
    scene.status("GatewayUnheard").await?;
    complete(gateways[0], 1, QUICK).await?;
    scene.edit_spec(json!({"scaleTargetRef": {"name": APP}})).await?;
    scene.status(r#""reason":"Heard""#).await.map(drop)
}
