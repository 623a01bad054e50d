//! GpuAutoscalers on the real control plane.

use anyhow::{Context, Result, ensure};
use gpuscale_lab::host::wait::until;
use gpuscale_lab::kubernetes::api::Api;
use gpuscale_lab::nodes::manifests::{self, START_DELAY, gpu_autoscaler};
use gpuscale_lab::sources::simulation::Exporter;
use gpuscale_sim::engine::Size;
use serde_json::{Value, json};

use crate::doctor::{names, pinned};
use crate::scaling::of_object;
use crate::scene::{Scene, per_pod};

pub const COST: &str = "controller.kubernetes.io/pod-deletion-cost";

pub fn target(metric: &str, value: f64) -> Value {
    json!({"target": {"metric": metric, "averageValue": value}})
}

pub fn path(namespace: &str, name: &str) -> String {
    format!("/apis/gpuscale.dev/v1alpha1/namespaces/{namespace}/gpuautoscalers/{name}")
}

/// Waits until the status has this text, and gives it.
pub async fn status_with(api: &Api, namespace: &str, name: &str, text: &str) -> Result<Value> {
    until(text, async || {
        let status = api.get(&path(namespace, name)).await?["status"].take();
        ensure!(status.to_string().contains(text), "{status}");
        Ok(status)
    })
    .await
}

/// The replica counts that the controller has written.
pub async fn scalings(api: &Api, namespace: &str) -> Result<Vec<String>> {
    let events = api
        .items(&format!("/api/v1/namespaces/{namespace}/events?fieldSelector=reason%3DScaled"))
        .await?;
    Ok(events
        .iter()
        .map(|it| it["message"].as_str().unwrap().split(':').next().unwrap().to_owned())
        .collect())
}

#[apply(cluster_test!)]
async fn a_doubled_load_on_2_slow_pods_gives_4_and_no_more(scene: Scene) -> Result<()> {
    scene.nodes(2, 4, Exporter::Usual).await?;
    let mut deployment = manifests::deployment("web", &scene.name, 2, 1);
    deployment["spec"]["template"]["metadata"]["annotations"][START_DELAY] = "12".into();
    scene.load("web", 90.0);
    scene.apply(deployment).await?;
    scene.wait_for_replicas("web", 2).await?;
    scene.apply(gpu_autoscaler("web", target("gpu_utilization", 45.0))).await?;
    status_with(&scene.api, &scene.name, "web", "2 is enough").await?;
    scene.load("web", 180.0);
    scene.wait_for_replicas("web", 4).await?;
    let status =
        status_with(&scene.api, &scene.name, "web", "4 is enough: the total is 180.00").await?;
    assert!(status["learned"]["coldStartSeconds"].as_f64().unwrap() >= 11.0, "{status}");
    scene.wait_for_values("pods/*/gpu_utilization", &[45.0; 4]).await?;
    let scalings = scalings(&scene.api, &scene.name).await?;
    assert!(
        scalings.iter().all(|it| it.ends_with("up to 3") || it.ends_with("up to 4"))
            && !scalings.is_empty(),
        "{scalings:?}"
    );
    Ok(())
}

#[apply(cluster_test!)]
async fn of_pods_with_8_0_and_5_requests_the_idle_one_goes(scene: Scene) -> Result<()> {
    scene.nodes(1, 4, Exporter::None).await?;
    // Left alone, the ReplicaSet would remove the newest pod.
    scene.deploy_engines("chat", 1, 0.0).await?;
    let idle = scene.pod_names("chat").await?.remove(0);
    let deployment = format!("/apis/apps/v1/namespaces/{}/deployments/chat", scene.name);
    scene.api.patch(&deployment, json!({"spec": {"replicas": 4}})).await?;
    scene.wait_for_replicas("chat", 4).await?;
    let mut others = scene.pod_names("chat").await?;
    others.retain(|pod| *pod != idle);
    others.iter().zip([8.0, 5.0]).for_each(|(pod, requests)| scene.load(pod, requests));
    // The fourth is idle too, but its owner wants it kept.
    let kept = format!("/api/v1/namespaces/{}/pods/{}", scene.name, others[2]);
    scene.api.patch(&kept, json!({"metadata": {"annotations": {COST: "100"}}})).await?;
    scene.apply(gpu_autoscaler("chat", target("requests_in_flight", 5.0))).await?;
    scene.wait_for_replicas("chat", 3).await?;
    scene.api.wait_until_gone(&format!("/api/v1/namespaces/{}/pods/{idle}", scene.name)).await?;
    let costs: Vec<Value> = scene
        .pods("chat")
        .await?
        .iter()
        .map(|pod| pod["metadata"]["annotations"][COST].clone())
        .collect();
    assert_eq!(
        (scene.pod_names("chat").await?, costs),
        (others, vec![Value::Null, Value::Null, json!("100")])
    );
    Ok(())
}

#[apply(cluster_test!)]
async fn an_objective_learns_from_engines_that_queue(scene: Scene) -> Result<()> {
    scene.nodes(1, 8, Exporter::None).await?;
    scene.deploy_engines("inference", 1, 0.0).await?;
    let waiting = async |holds: fn(f64) -> bool| {
        until("the queues to change", async || {
            let values = scene
                .api
                .metric(&scene.name, "deployments.apps/inference/requests_waiting_sum")
                .await?;
            ensure!(holds(values[0]), "{values:?}");
            Ok(())
        })
        .await
    };
    let learn = async {
        waiting(|count| count > 30.0).await?;
        scene.apply_example(include_str!("../../examples/gpuautoscaler-objective.yaml")).await?;
        let status = status_with(&scene.api, &scene.name, "inference", "requestSeconds").await?;
        waiting(|count| count == 0.0).await.map(|()| status["learned"].clone())
    };
    // 20 at once, on pods that run 8.
    let requests = (0..).map(|index| (f64::from(index) / 10.0, Size::lasting(2.0)));
    let learned = tokio::select! {
        learned = learn => learned?,
        _ = scene.lab().simulation.send_requests(&scene.name, "inference", requests, |_| ()) => unreachable!(),
    };
    assert!(scene.api.replicas(&scene.name, "inference").await?.0 >= 3);
    assert_eq!(learned["podCapacity"].as_f64(), Some(8.0), "{learned}");
    Ok(())
}

#[apply(cluster_test!)]
async fn it_stands_back_and_says_why(scene: Scene) -> Result<()> {
    scene.nodes(1, 4, Exporter::Usual).await?;
    for (app, replicas) in [("with-hpa", 1), ("twice", 1), ("zero", 0)] {
        scene.deploy(app, replicas, 1, 100.0).await?;
    }
    scene.autoscale("with-hpa", per_pod("gpu_utilization", "100")).await?;
    let mut second = gpu_autoscaler("twice", target("gpu_utilization", 100.0));
    second["metadata"]["name"] = "second".into();
    scene.apply(second).await?;
    scene.apply(gpu_autoscaler("typo", target("gpu_utilisation", 10.0))).await?;
    for (app, text) in [
        ("with-hpa", "HorizontalPodAutoscaler/with-hpa has the same target"),
        ("twice", "GpuAutoscaler/second has the same target"),
        ("zero", "ScaledToZero"),
        ("missing", "NoTarget"),
    ] {
        scene.apply(gpu_autoscaler(app, target("gpu_utilization", 10.0))).await?;
        status_with(&scene.api, &scene.name, app, text).await?;
    }
    scene.deploy("typo", 1, 1, 0.0).await?;
    status_with(&scene.api, &scene.name, "typo", "did you mean gpu_utilization?").await?;
    for app in ["with-hpa", "twice"] {
        status_with(&scene.api, &scene.name, app, "up to ").await?;
        scene.assert_never_scaled(app).await?;
    }
    scene.assert_never_scaled("zero").await?;

    scene.api.delete(&path(&scene.name, "second")).await?;
    status_with(&scene.api, &scene.name, "twice", "PendingForGpus").await.map(drop)
}

#[apply(cluster_test!)]
async fn an_hpa_can_follow_a_recommendation(scene: Scene) -> Result<()> {
    scene.nodes(1, 4, Exporter::Usual).await?;
    scene.deploy("web", 1, 1, 90.0).await?;
    scene.wait_for_reason("deployments.apps/web/desired_replicas", "no GpuAutoscaler").await?;
    let mut spec = target("gpu_utilization", 30.0);
    spec["mode"] = "Recommend".into();
    scene.apply(gpu_autoscaler("web", spec)).await?;
    scene.wait_for_values("deployments.apps/web/desired_replicas", &[3.0]).await?;
    scene.assert_never_scaled("web").await?;
    let one = json!({"type": "AverageValue", "averageValue": "1"});
    scene
        .autoscale("web", of_object("apps/v1", "Deployment", "web", "desired_replicas", one))
        .await?;
    scene.wait_for_replicas("web", 3).await?;
    assert!(scalings(&scene.api, &scene.name).await?.is_empty());
    names(&scene.lab().plane.admin_kubeconfig(), &format!("-n {}", scene.name), &[]).await
}

#[apply(cluster_test!)]
async fn any_resource_with_scale_can_be_a_target(scene: Scene) -> Result<()> {
    scene.nodes(1, 1, Exporter::Usual).await?;
    scene.deploy("web", 1, 1, 90.0).await?;
    scene.api.define("example.test", "v1", "Fleet").await?;
    let status = json!({"replicas": 1, "selector": "app=web"});
    scene.apply(json!({"apiVersion": "example.test/v1", "kind": "Fleet", "metadata": {"name": "f"}, "spec": {"replicas": 1}, "status": status})).await?;
    let mut autoscaler = gpu_autoscaler("f", target("gpu_utilization", 30.0));
    autoscaler["spec"]["scaleTargetRef"] =
        json!({"apiVersion": "example.test/v1", "kind": "Fleet", "name": "f"});
    scene.apply(autoscaler).await?;
    status_with(&scene.api, &scene.name, "f", "\"currentReplicas\":3").await?;
    let fleet =
        scene.api.get(&format!("/apis/example.test/v1/namespaces/{}/fleets/f", scene.name)).await?;
    assert_eq!(fleet["spec"]["replicas"], 3);
    scene.wait_for_values("fleets.example.test/f/desired_replicas", &[3.0]).await
}

#[apply(cluster_test!)]
async fn the_api_server_refuses_a_bad_spec(scene: Scene) -> Result<()> {
    let (wait, goal) =
        (json!({"queueWait": "2s"}), target("gpu_utilization", 1.0)["target"].clone());
    for (spec, complaint) in [
        (json!({}), "either objective or target"),
        (json!({"objective": wait, "target": goal}), "either objective or target"),
        (json!({"objective": wait, "minReplicas": 30}), "minReplicas is over"),
        (json!({"objective": wait, "minReplicas": -1}), "minReplicas"),
        (json!({"objective": wait, "idleTimeout": "29s"}), "idleTimeout"),
        (json!({"objective": wait, "drainTimeout": "25h"}), "drainTimeout"),
        (json!({"objective": wait, "concurrency": 0}), "concurrency"),
        (json!({"objective": {"queueWait": "0s"}}), "from 10ms"),
        (json!({"objective": {"percentile": 99}}), "give queueWait, firstToken or timePerToken"),
        (json!({"objective": {"firstToken": "2"}}), "firstToken"),
        (json!({"objective": {"timePerToken": "0.5ms"}}), "from 1ms"),
        (json!({"objective": {"queueWait": "2s", "percentile": 100}}), "percentile"),
        (target("gpu_utilization", 0.0), "over 0"),
    ] {
        let error = format!("{:#}", scene.apply(gpu_autoscaler("a", spec)).await.unwrap_err());
        assert!(error.contains(complaint), "{error}");
    }
    let mut elsewhere = gpu_autoscaler("a", json!({"objective": wait}));
    let stored = scene.apply(elsewhere.clone()).await?["spec"].take();
    assert!(
        stored["mode"] == "Auto"
            && stored["minReplicas"] == 1
            && stored["objective"]["percentile"].as_f64() == Some(99.0)
    );
    elsewhere["spec"]["scaleTargetRef"]["name"] = "../../other/deployments/web".into();
    assert!(scene.apply(elsewhere).await.is_err());
    Ok(())
}

#[apply(cluster_test!)]
async fn doctor_names_a_quota_and_an_hpa_that_refuses_to_scale(scene: Scene) -> Result<()> {
    scene.nodes(1, 4, Exporter::Usual).await?;
    scene.deploy("web", 1, 1, 50.0).await?;
    let (kubeconfig, only) = (scene.lab().plane.admin_kubeconfig(), format!("-n {}", scene.name));
    let quota = json!({
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "few"},
        "spec": {"hard": {"pods": "1"}},
    });
    scene.apply(quota).await?;
    let quota = format!("/api/v1/namespaces/{}/resourcequotas/few", scene.name);
    until("the quota to apply", async || {
        scene.api.get(&quota).await?["status"].get("used").map(drop).context("it has no status")
    })
    .await?;
    let mut spec = target("gpu_utilization", 60.0);
    spec["minReplicas"] = 2.into();
    scene.apply(gpu_autoscaler("web", spec)).await?;
    status_with(&scene.api, &scene.name, "web", "only 1 of 2 pods exist").await?;
    names(&kubeconfig, &only, &["PodsNotCreated"]).await?;

    scene.api.delete(&path(&scene.name, "web")).await?;
    let mut hpa = pinned("web", per_pod("gpu_utilization", "60"), 2);
    scene.apply(hpa.clone()).await?;
    names(&kubeconfig, &only, &["PodsNotCreated"]).await?;
    hpa["metadata"]["name"] = "second".into();
    scene.apply(hpa).await?;
    names(&kubeconfig, &only, &["AmbiguousSelector!", "PodsNotCreated", "TwoAutoscalers"]).await
}

/// The simulator's HPA against the real one. Three pods have a value, and any further ones have
/// none.
#[apply(cluster_test!)]
async fn the_simulated_hpa_matches_the_real_one(scene: Scene) -> Result<()> {
    scene.nodes(1, 3, Exporter::Usual).await?;
    scene.deploy("web", 3, 1, 0.0).await?;
    let pods = scene.pod_names("web").await?;
    for pod in &pods {
        scene
            .api
            .patch(
                &format!("/api/v1/namespaces/{}/pods/{pod}", scene.name),
                json!({"metadata": {"annotations": {COST: "9"}}}),
            )
            .await?;
        scene.load(pod, 20.0);
    }
    scene.lab().add_nodes(&format!("{}-bare", scene.name), 1, 20, Exporter::None).await?;
    scene
        .api
        .patch(
            &format!("/api/v1/nodes/{}-bare-0", scene.name),
            json!({"metadata": {"labels": {"pool": scene.name}}}),
        )
        .await?;
    scene.wait_for_values("pods/*/gpu_utilization", &[20.0; 3]).await?;
    let mut metric = per_pod("gpu_utilization", "20");
    metric["pods"]["metric"]["selector"] = json!({"matchLabels": {"gpuscale.dev/window": "1s"}});
    let mut hpa = manifests::hpa("web", metric);
    (hpa["spec"]["minReplicas"], hpa["spec"]["behavior"]) =
        (3.into(), json!({"scaleDown": {"stabilizationWindowSeconds": 0}}));
    scene.apply(hpa).await?;
    let (mut replicas, mut script) = (3, Vec::new());
    for load in [21, 39, 41, 72, 30, 5] {
        pods.iter().for_each(|pod| scene.load(pod, load.into()));
        for _ in 0..20 {
            replicas = gpuscale_sim::scaler::hpa::propose(replicas, &[load.into(); 3], 20.0).max(3);
        }
        until(&format!("{replicas} replicas at a load of {load}"), async || {
            let path = format!(
                "/apis/autoscaling/v2/namespaces/{}/horizontalpodautoscalers/web",
                scene.name
            );
            let status = scene.api.get(&path).await?["status"].take();
            ensure!(
                status["currentMetrics"][0]["pods"]["current"]["averageValue"]
                    == json!(load.to_string()),
                "{status}"
            );
            ensure!(
                status["desiredReplicas"] == replicas && status["currentReplicas"] == replicas,
                "{status}"
            );
            Ok(())
        })
        .await?;
        script.push(replicas);
    }
    assert_eq!(script, [3, 6, 6, 11, 11, 3]);
    Ok(())
}
