//! What goes on while a part is down.

use std::process::Command;
use std::sync::Arc;

use gpuscale_lab::host::process::Process;

use super::*;
use crate::scene::Cluster;
use crate::scene::relay::Relay;

impl Scene {
    async fn gateway_pod_at(&self, address: SocketAddr) -> Result<String> {
        let pods = format!("/api/v1/namespaces/{}/pods", self.name);
        let found = self
            .api
            .items(&format!("{pods}?fieldSelector=status.podIP%3D{}", address.ip()))
            .await?;
        Ok(format!("{pods}/{}", found[0]["metadata"]["name"].as_str().unwrap()))
    }
}

#[apply(cluster_test!)]
async fn with_the_server_down_it_wakes_and_routes_and_a_later_0_is_a_pause(
    scene: Scene,
) -> Result<()> {
    let scene = Scene::new(Arc::new(Cluster::start().await?), &scene.name).await?;
    let gateways = scene.deploy_all(1, sleepy(2), &[]).await?;
    scene.wait_until_asleep().await?;
    scene.cluster.server.process.signal("STOP")?;
    all_answered(send(&gateways, 10, 3, QUICK)).await?;

    scene.scale(0).await?;
    until("its pod to go", async || {
        ensure!(scene.pods(APP).await?.is_empty());
        Ok(())
    })
    .await?;
    let refusal = complete(gateways[0], 1, QUICK).await.unwrap_err().to_string();
    assert!(refusal.contains("paused"), "{refusal}");
    Ok(())
}

#[apply(cluster_test!)]
async fn with_the_api_server_silent_it_serves_the_pods_that_it_knows(scene: Scene) -> Result<()> {
    scene.deploy_model(2, fixed(2, 1), &[]).await?;
    let plane = &scene.lab().plane;
    let relay = Relay::start(plane).await?;
    let pod_port = scene.api.endpoints(&scene.name, APP).await?[0].port();
    let address = SocketAddr::from((plane.network.host(), scene.port()?));
    let mut command = Command::new(GPUSCALE);
    command.args(["gateway", APP, "-n", &scene.name, "--kubeconfig"]).arg(&relay.kubeconfig);
    command.args([
        format!("--listen={address}"),
        format!("--target-port={pod_port}"),
        format!("--admin-listen={}:0", address.ip()),
    ]);
    let gateway = Process::spawn(
        command.env_clear(),
        &plane.folder().join(format!("{}-gateway.log", scene.name)),
    )?;
    // Answers must overlap, or one pod may take them all in turn.
    let pods_that_answer = async || {
        let mut pods = all_answered(send(&[address], 6, 3, Duration::from_millis(500))).await?;
        pods.sort();
        pods.dedup();
        anyhow::Ok(pods)
    };
    let both = scene.pod_names(APP).await?;
    until("the gateway to know both pods", async || {
        ensure!(pods_that_answer().await? == both);
        Ok(())
    })
    .await?;

    relay.hold(|_| true);
    until("its watches to fail", async || {
        ensure!(gateway.log().contains("gone silent"));
        Ok(())
    })
    .await?;
    assert_eq!(pods_that_answer().await?, both);
    Ok(())
}

#[apply(cluster_test!)]
async fn killing_either_gateway_pod_loses_only_its_own_requests(scene: Scene) -> Result<()> {
    scene.deploy_all(1, fixed(1, 2), &[]).await?;
    // First the granter, and then a follower.
    for victim in [0, 1] {
        scene.wait_for_replicas(&format!("{APP}-gateway"), 2).await?;
        let gateways = until("two pods", async || {
            let gateways = scene.api.endpoints(&scene.name, APP).await?;
            ensure!(gateways.len() == 2);
            Ok(gateways)
        })
        .await?;
        wait_for_sum(&gateways, "links", 2).await?;
        let (dying, other) = ([gateways[victim]], [gateways[1 - victim]]);
        let lost = send(&dying, 1, 1, FOR_EVER);
        scene.wait_for_requests_at_pods(1).await?;
        let kept = send(&other, 6, 30, Duration::from_millis(100));
        wait_for_sum(&other, "requests_total", 6 * (victim + 1)).await?;
        scene
            .api
            .delete(&format!("{}?gracePeriodSeconds=0", scene.gateway_pod_at(dying[0]).await?))
            .await?;
        assert!(all_answered(lost).await.is_err());
        all_answered(kept).await?;
    }
    Ok(())
}

#[apply(cluster_test!)]
async fn two_pods_are_one_queue_also_through_an_upgrade(scene: Scene) -> Result<()> {
    let old = scene.deploy_all(1, fixed(1, 1), &[]).await?;
    let restart = json!({"spec": {"template": {"metadata": {"annotations": {"again": "1"}}}}});
    scene
        .api
        .patch(
            &format!("/apis/apps/v1/namespaces/{}/deployments/{APP}-gateway", scene.name),
            restart,
        )
        .await?;
    let ask_until_replaced = async || {
        loop {
            scene.api.complete(&scene.name, APP, 2, Duration::from_millis(30)).await?;
            let pods = scene.api.items(&format!("/api/v1/namespaces/{}/pods", scene.name)).await?;
            if !pods
                .iter()
                .any(|pod| old.iter().any(|it| pod["status"]["podIP"] == it.ip().to_string()))
            {
                return anyhow::Ok(());
            }
        }
    };
    futures::future::try_join_all((0..4).map(|_| ask_until_replaced())).await?;
    assert_eq!(scene.lab().simulation.model_servers(&scene.name)[0].most_in_flight(), 1);

    let admin = (scene.api.endpoints(&scene.name, APP).await?[0].ip(), USUAL_PORT).into();
    assert_eq!(fetch(admin, "/queue").await?.0, 403);
    Ok(())
}
