//! What the controller stands on, which no simulation can show: its Lease, its watches and objects
//! that do not decode. Each test has a lab of its own, since it harms the server.

use anyhow::{Context, Result, ensure};
use gpuscale_lab::Lab;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::nodes::manifests::{self, gpu_autoscaler};
use gpuscale_lab::readers::server::Server;
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::{Value, json};

use crate::controller::{scalings, status_with, target};
use crate::scene::relay::Relay;
use crate::scene::{GPUSCALE, Scene, TIMING};

async fn own_lab() -> Result<Lab> {
    let lab = Lab::start(TIMING).await?;
    lab.define_gpu_autoscalers().await?;
    lab.add_nodes("gpu", 1, 8, Exporter::Usual).await?;
    Ok(lab)
}

async fn logs(server: &Server, text: &str) -> Result<()> {
    until(text, async || {
        ensure!(server.process.log().contains(text), "{}", server.process.log());
        Ok(())
    })
    .await
}

#[apply(cluster_test!)]
async fn a_new_leader_takes_over_with_no_dip(_: Scene) -> Result<()> {
    let lab = own_lab().await?;
    let (api, start) =
        (&lab.api, async || lab.start_server(GPUSCALE.as_ref(), &["--controller"]).await);
    let leader = start().await?;
    lab.simulation.set_load("default", "web", 150.0);
    api.apply("default", manifests::deployment("web", "gpu", 3, 1)).await?;
    api.apply("default", gpu_autoscaler("web", target("gpu_utilization", 50.0))).await?;
    status_with(api, "default", "web", "3 is enough").await?;
    let follower = start().await?;
    drop(leader);
    lab.simulation.set_load("default", "web", 250.0);
    api.wait_for_replicas("default", "web", 5, 5).await?;
    let scalings = scalings(api, "default").await?;
    assert!(
        scalings.iter().all(|it| it.contains("up to"))
            && follower.process.log().contains("\"scaled\""),
        "{scalings:?}"
    );
    Ok(())
}

#[apply(cluster_test!)]
async fn a_new_leader_whose_watch_lags_loses_nothing_of_the_status(_: Scene) -> Result<()> {
    let lab = own_lab().await?;
    let api = &lab.api;
    let leader = lab.start_server(GPUSCALE.as_ref(), &["--controller"]).await?;
    lab.simulation.set_load("default", "web", 100.0);
    api.apply("default", manifests::deployment("web", "gpu", 2, 1)).await?;
    api.apply("default", gpu_autoscaler("web", target("gpu_utilization", 50.0))).await?;
    status_with(api, "default", "web", "2 is enough").await?;
    let relay = Relay::start(&lab.plane).await?;
    let _follower =
        lab.start_server_with(GPUSCALE.as_ref(), &relay.kubeconfig, &["--controller"]).await?;
    lab.simulation.set_load("default", "web", 150.0);
    status_with(api, "default", "web", "3 is enough").await?;

    relay.hold(|line| line.contains("v1alpha1/gpuautoscalers?"));
    lab.simulation.set_load("default", "web", 200.0);
    let history = status_with(api, "default", "web", "4 is enough").await?["history"].take();
    drop(leader);
    lab.simulation.set_load("default", "web", 250.0);
    let status = status_with(api, "default", "web", "5 is enough").await?;
    assert!(status["history"].as_array().unwrap().starts_with(history.as_array().unwrap()));
    Ok(())
}

#[apply(cluster_test!)]
async fn it_starts_beside_a_time_in_9999_and_makes_its_lease_again(_: Scene) -> Result<()> {
    let lab = own_lab().await?;
    let api = &lab.api;
    let mut odd = manifests::deployment("odd", "gpu", 0, 1);
    odd["spec"]["template"]["metadata"]["creationTimestamp"] = "9999-12-31T23:59:59Z".into();
    let stored = api.apply("default", odd).await?;
    assert!(stored.to_string().contains("9999-12-31"), "{stored}");
    lab.simulation.set_load("default", "web", 100.0);
    api.apply("default", manifests::deployment("web", "gpu", 2, 1)).await?;
    api.apply("default", gpu_autoscaler("web", target("gpu_utilization", 50.0))).await?;
    let _server = lab.start_server(GPUSCALE.as_ref(), &["--controller"]).await?;
    status_with(api, "default", "web", "2 is enough").await?;

    let own_lease = async || {
        let leases = api.items("/apis/coordination.k8s.io/v1/leases").await?;
        let is_own = |lease: &Value| lease["metadata"]["name"] == "gpuscale";
        leases.into_iter().find(is_own).context("there is no Lease")
    };
    let lease = own_lease().await?;
    let namespace = lease["metadata"]["namespace"].as_str().unwrap();
    api.delete(&format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/gpuscale"))
        .await?;
    let again = until("another Lease", own_lease).await?;
    assert_ne!(again["metadata"]["uid"], lease["metadata"]["uid"]);
    lab.simulation.set_load("default", "web", 200.0);
    api.wait_for_replicas("default", "web", 4, 4).await
}

#[apply(cluster_test!)]
async fn a_silent_pod_watch_shrinks_nothing_and_a_silent_lease_ends_the_term(
    _: Scene,
) -> Result<()> {
    let lab = own_lab().await?;
    let api = &lab.api;
    let relay = Relay::start(&lab.plane).await?;
    let old =
        lab.start_server_with(GPUSCALE.as_ref(), &relay.kubeconfig, &["--controller"]).await?;
    lab.simulation.set_load("default", "web", 100.0);
    api.apply("default", manifests::deployment("web", "gpu", 2, 1)).await?;
    api.apply("default", gpu_autoscaler("web", target("gpu_utilization", 50.0))).await?;
    status_with(api, "default", "web", "2 is enough").await?;

    // The two pods that it knows of then show half of the load.
    relay.hold(|line| line.contains("/api/v1/pods?"));
    lab.simulation.set_load("default", "web", 200.0);
    api.wait_for_replicas("default", "web", 4, 4).await?;
    status_with(api, "default", "web", "keeping 4, since it may not see every pod").await?;
    status_with(api, "default", "web", "PodsUnseen").await?;
    logs(&old, "the watch has gone silent").await?;
    relay.hold(|_| false);
    status_with(api, "default", "web", "4 is enough").await?;

    // Its other requests still work, so only its own clock can stop it.
    let new = lab.start_server(GPUSCALE.as_ref(), &["--controller"]).await?;
    relay.hold(|line| line.contains("/leases/") || line.contains("watch=true"));
    logs(&new, "\"leader\":true").await?;
    assert!(old.process.log().contains("\"leader\":false"), "{}", old.process.log());
    let path = "/apis/gpuscale.dev/v1alpha1/namespaces/default/gpuautoscalers/web";
    api.patch(path, json!({"spec": {"minReplicas": 6}})).await?;
    api.wait_for_replicas("default", "web", 6, 6).await?;
    let scalings = scalings(api, "default").await?;
    assert!(!scalings.iter().any(|it| it.contains("down to")), "{scalings:?}");
    assert_eq!(new.process.log().matches("\"scaled\"").count(), 1);
    Ok(())
}
