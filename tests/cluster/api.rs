//! The API as its clients see it.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use gpuscale_lab::host::wait::until;
use gpuscale_lab::kubernetes::api::Api;
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::sources::pages::{self, Response};
use gpuscale_lab::sources::simulation::Exporter;
use http::Method;
use serde_json::{Value, json};

use crate::scene::{GPUSCALE, Scene, UTIL};

#[apply(cluster_test!)]
async fn every_kind_of_object_can_be_asked(scene: Scene) -> Result<()> {
    scene.nodes(1, 8, Exporter::Usual).await?;
    scene.deploy("web", 2, 1, 120.0).await?;
    let mut stateful = manifests::deployment("db", &scene.name, 1, 2);
    stateful["kind"] = "StatefulSet".into();
    let mut template = manifests::deployment("batch", &scene.name, 1, 1)["spec"]["template"].take();
    template["spec"]["restartPolicy"] = "Never".into();
    scene.apply(stateful).await?;
    scene.apply(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "batch"}, "spec": {"template": template}})).await?;
    let spec = json!({"selector": {"app": "web"}, "ports": [{"port": 80}]});
    scene.apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "front"}, "spec": spec})).await?;
    scene.load("db", 30.0);
    scene.load("batch", 10.0);

    for (path, values) in [
        ("pods/*/gpu_utilization", &[10.0, 30.0, 60.0, 60.0][..]),
        ("pods/%2A/dcgm_gpu_utilization?labelSelector=app+notin+(web,x)", &[10.0, 30.0]),
        ("pods/db-0/gpu_memory_used_mib", &[16000.0]),
        (
            "pods/db-0/DCGM_FI_PROF_GR_ENGINE_ACTIVE?metricLabelSelector=gpuscale.dev/container%3Dserver",
            &[0.3],
        ),
        ("deployments.apps/web/gpu_utilization", &[60.0]),
        ("deployments.apps/web/cuda_test_gpu_avg_sum", &[120.0]),
        ("replicasets.apps/*/gpu_utilization_sum?labelSelector=app%3Dweb", &[120.0]),
        ("statefulsets.apps/db/gpu_utilization", &[30.0]),
        ("jobs.batch/batch/gpu_utilization", &[10.0]),
        ("services/front/gpu_utilization_sum", &[120.0]),
        ("metrics/gpu_utilization", &[40.0]),
        ("metrics/gpu_utilization_sum", &[160.0]),
    ] {
        scene.wait_for_values(path, values).await?;
    }
    scene.wait_for_reason("services/dcgm-exporter/gpu_utilization", "3 workloads").await?;
    scene.api.delete(&format!("/apis/apps/v1/namespaces/{}/deployments/web", scene.name)).await?;
    scene
        .wait_for_reason("deployments.apps/web/gpu_utilization", "no Deployment named \"web\"")
        .await?;
    scene.wait_for_values("pods/*/gpu_utilization", &[10.0, 30.0]).await
}

#[apply(cluster_test!)]
async fn both_versions_have_their_own_shape(scene: Scene) -> Result<()> {
    scene.nodes(1, 1, Exporter::Usual).await?;
    scene.deploy("web", 1, 1, 50.0).await?;
    let path = format!("deployments.apps/web/{UTIL}?metricLabelSelector=gpuscale.dev/window%3D1s");
    scene.wait_for_values(&path, &[50.0]).await?;
    let long =
        scene.api.get(&scene.metric_path(&(path.clone() + &",!a".repeat(100)))).await?["items"][0]
            .take();
    assert_eq!(
        (&long["metric"], &long["windowSeconds"]),
        (&json!({"name": UTIL, "selector": null}), &json!(1))
    );
    let object = json!({"kind": "Deployment", "apiVersion": "apps/v1", "namespace": scene.name, "name": "web"});
    let selector = json!({"matchLabels": {"gpuscale.dev/window": "1s"}, "matchExpressions": []});
    for (version, expected) in [
        (
            "v1beta1",
            json!({"describedObject": object, "metricName": UTIL, "selector": selector, "window": 1, "value": "50"}),
        ),
        (
            "v1beta2",
            json!({"describedObject": object, "metric": {"name": UTIL, "selector": selector}, "windowSeconds": 1, "value": "50"}),
        ),
    ] {
        let mut list = scene.api.get(&scene.metric_path(&path).replace("v1beta2", version)).await?;
        let time = list["items"][0].as_object_mut().unwrap().remove("timestamp").unwrap();
        let age = jiff::Timestamp::now().duration_since(time.as_str().unwrap().parse()?);
        assert!((0..60).contains(&age.as_secs()), "{age}");
        let group_version = format!("custom.metrics.k8s.io/{version}");
        assert_eq!(
            list,
            json!({"kind": "MetricValueList", "apiVersion": group_version, "metadata": {}, "items": [expected]})
        );

        let resources = scene.api.get(&format!("/apis/{group_version}")).await?["resources"].take();
        for name in [
            "pods/gpu_utilization",
            "deployments.apps/cuda_test_gpu_avg",
            "namespaces/DCGM_FI_DEV_FB_USED_sum",
        ] {
            assert!(
                resources.as_array().unwrap().iter().any(|resource| resource["name"] == name),
                "{name}"
            );
        }
    }
    Ok(())
}

#[apply(cluster_test!)]
async fn bad_requests_get_a_status(scene: Scene) -> Result<()> {
    for (method, path, code, text) in [
        (
            Method::GET,
            "pods/*/gpu_utilization?labelSelector=a+in+b".to_owned(),
            400,
            "opening parenthesis",
        ),
        (
            Method::GET,
            "pods/*/gpu_utilization?metricLabelSelector=gpuscale.dev/window%3D2m".into(),
            400,
            "1s to 60s",
        ),
        (
            Method::GET,
            "pods/*/gpu_utilization?labelSelector=app%3Dx".into(),
            404,
            "matches the selector app=x",
        ),
        (Method::GET, "ingresses.networking.k8s.io/x/gpu_utilization".into(), 404, "only for pods"),
        (Method::GET, "pods".into(), 404, "the paths are"),
        (Method::DELETE, "pods/x/gpu_utilization".into(), 405, "only be read"),
        (
            Method::GET,
            format!("pods/*/gpu_utilization?labelSelector={}", "a".repeat(17_000)),
            414,
            "16 KiB",
        ),
    ] {
        let (status, body) =
            Api::send(scene.api.request(method, &scene.metric_path(&path))).await?;
        assert_eq!(
            (status.as_u16(), &body["kind"], &body["code"]),
            (code, &json!("Status"), &json!(code)),
            "{body}"
        );
        assert!(body["message"].as_str().unwrap().contains(text), "{body}");
    }
    Ok(())
}

#[apply(cluster_test!)]
async fn serving_calls_the_api_server_only_for_reviews(scene: Scene) -> Result<()> {
    scene.nodes(1, 1, Exporter::Usual).await?;
    scene.deploy("web", 1, 1, 50.0).await?;
    scene.wait_for_values("deployments.apps/web/gpu_utilization", &[50.0]).await?;
    let token = scene.token("reader").await?;
    let rules =
        json!([{"apiGroups": ["custom.metrics.k8s.io"], "resources": ["*"], "verbs": ["get"]}]);
    scene.apply(manifests::role("Role", "reader", rules)).await?;
    scene
        .apply(manifests::binding(
            "Role",
            "reader",
            &format!("system:serviceaccount:{}:reader", scene.name),
        ))
        .await?;
    let ask = async || {
        let request = scene
            .cluster
            .server
            .direct
            .request(Method::GET, &scene.metric_path("pods/*/gpu_utilization"));
        let (status, body) = Api::send(request.bearer_auth(&token)).await?;
        ensure!(status == 200, "{body}");
        Ok(())
    };
    until("the role to apply", &ask).await?;

    let audit = || std::fs::read_to_string(scene.lab().plane.folder().join("audit.log")).unwrap();
    let before = audit().lines().count();
    for _ in 0..300 {
        ask().await?;
    }
    // Other tests share the log. Their HPAs cause reviews, and some start a server, which lists
    // once.
    let calls: Vec<Value> =
        audit().lines().skip(before).filter_map(|line| serde_json::from_str(line).ok()).collect();
    let count = |verb: &str, resource: &str| {
        calls
            .iter()
            .filter(|it| it["verb"] == verb && it["objectRef"]["resource"] == resource)
            .count()
    };
    assert!(
        count("create", "tokenreviews") + count("create", "subjectaccessreviews") < 300,
        "reviews are not cached"
    );
    assert!(count("list", "pods") < 30);
    // The controller's calls are about these.
    let of_controller = |call: &&Value| {
        ["scale", "leases", "gpuautoscalers"]
            .iter()
            .any(|it| call["objectRef"].is_null() || call["objectRef"].to_string().contains(it))
    };
    let reads = calls.iter().filter(|call| !of_controller(call) && call["verb"] != "patch");
    let verbs: BTreeSet<&str> = reads.map(|call| call["verb"].as_str().unwrap()).collect();
    assert!(verbs.is_subset(&["create", "list", "watch"].into()), "{verbs:?}");
    assert!(before > 0, "the audit log does not see the server");
    Ok(())
}

#[apply(cluster_test!)]
async fn a_named_exporter_is_read_and_the_server_stops_cleanly(scene: Scene) -> Result<()> {
    scene.nodes(1, 1, Exporter::None).await?;
    scene.deploy("web", 1, 1, 0.0).await?;
    let pod = scene.pods("web").await?[0]["metadata"]["name"].take();
    let page = format!(
        "{UTIL}{{UUID=\"a\",pod=\"e\",exported_namespace=\"{}\",exported_pod={pod}}} 33\n",
        scene.name
    );
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("--exporter=http://{}/federate", listener.local_addr()?);
    pages::serve(listener, Default::default(), move |_| Response::Page(page.clone()));

    let mut server =
        scene.lab().start_server(GPUSCALE.as_ref(), &[&url, "--shutdown-delay=1s"]).await?;
    // Once the server is ready, the very first answer is right.
    assert_eq!(server.admin.metric(&scene.name, "pods/*/gpu_utilization").await?, [33.0]);

    assert!(server.process.terminate().await?.success());
    let log: Vec<Value> =
        server.process.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(log.iter().any(|entry| entry["message"] == "stopping" && entry["level"] == "INFO"));
    Ok(())
}
