//! Inference servers' signals, the external metrics API, and KEDA's request.

use anyhow::{Result, ensure};
use gpuscale_lab::host::wait::until;
use gpuscale_lab::kubernetes::api::Api;
use gpuscale_lab::nodes::manifests::{self, ENGINE_PATH};
use gpuscale_lab::sources::pages::Response;
use gpuscale_lab::sources::simulation::Exporter;
use http::Method;
use serde_json::json;

use crate::scene::{Cluster, Scene};

async fn follows_the_requests(scene: &Scene, example: &str) -> Result<()> {
    scene.nodes(1, 4, Exporter::None).await?;
    scene.deploy_engines("inference", 1, 2.0).await?;
    scene.apply_example(example).await?;
    scene.load("inference", 17.0);
    scene.wait_for_replicas("inference", 3).await?;
    scene.load("inference", 2.0);
    scene.wait_for_replicas("inference", 1).await
}

#[apply(cluster_test!)]
async fn requests_in_flight_scales(scene: Scene) -> Result<()> {
    follows_the_requests(&scene, include_str!("../../examples/hpa-requests.yaml")).await
}

#[apply(cluster_test!)]
async fn an_external_metric_scales(scene: Scene) -> Result<()> {
    follows_the_requests(&scene, include_str!("../../examples/hpa-external.yaml")).await
}

#[apply(cluster_test!)]
async fn an_external_metric_is_one_total_under_any_letter_case(scene: Scene) -> Result<()> {
    scene.nodes(1, 4, Exporter::Usual).await?;
    scene.deploy("web", 2, 1, 90.0).await?;
    scene.deploy("other", 1, 1, 10.0).await?;
    for (path, value) in
        [("dcgm_fi_dev_gpu_util?labelSelector=app%3Dweb", "90"), ("gpu_utilization_sum", "100")]
    {
        until(path, async || {
            let path =
                format!("/apis/external.metrics.k8s.io/v1beta1/namespaces/{}/{path}", scene.name);
            let items = scene.api.items(&path).await?;
            ensure!(items.len() == 1 && items[0]["value"] == value, "{items:?}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[apply(cluster_test!)]
async fn a_pod_is_contacted_only_once_it_is_asked_about(scene: Scene) -> Result<()> {
    // On the shared cluster, another test's `doctor` may list every namespace, which asks too.
    let scene = Scene::new(Cluster::start().await?.into(), &scene.name).await?;
    scene.nodes(1, 2, Exporter::Usual).await?;
    scene.deploy_engines("chat", 1, 11.0).await?;
    scene.wait_for_values("pods/*/gpu_utilization", &[11.0]).await?;
    scene
        .wait_for_reason(
            "pods/*/requests_waiting?labelSelector=app%3Dother",
            "matches the selector",
        )
        .await?;
    assert_eq!(scene.lab().simulation.reads(&scene.name), 0);
    for (metric, value) in
        [("requests_running", 8.0), ("requests_waiting", 3.0), ("kv_cache_utilization", 50.0)]
    {
        scene.wait_for_values(&format!("pods/*/{metric}"), &[value]).await?;
    }
    // A pod of another application, with no server, neither counts nor spoils the namespace's
    // total.
    scene.deploy("cache", 1, 0, 0.0).await?;
    scene
        .wait_for_reason("pods/*/requests_waiting?labelSelector=app%3Dcache", "declares no port")
        .await?;
    scene.wait_for_values("metrics/requests_in_flight_sum", &[11.0]).await
}

#[apply(cluster_test!)]
async fn the_page_is_found_by_annotation_or_declared_port(scene: Scene) -> Result<()> {
    scene.nodes(1, 8, Exporter::None).await?;
    let (port, closed) = (scene.port()?, scene.port()?);
    let istio =
        "istio_requests_total{destination_workload=\"x\",pod=\"y\"} 7\nenvoy_server_live{} 1\n";
    for (app, path, declared, annotations) in [
        ("nim", "/v1/metrics", vec![closed, port], json!({})),
        (
            "meshed",
            "/stats/prometheus",
            vec![closed],
            json!({"prometheus.io/port": port.to_string(), "prometheus.io/path": "/stats/prometheus"}),
        ),
        (
            "own",
            "/m?model=a",
            vec![],
            json!({"prometheus.io/port": closed.to_string(), "gpuscale.dev/port": port.to_string(), "gpuscale.dev/path": "/m?model=a"}),
        ),
        (
            "unknown",
            "/metrics",
            vec![port],
            json!({"gpuscale.dev/requests-in-flight": "jobs{state=\"open\"}"}),
        ),
    ] {
        let mut deployment = manifests::inference(app, &scene.name, 1, port);
        let template = &mut deployment["spec"]["template"];
        template["metadata"]["annotations"] = annotations;
        template["metadata"]["annotations"][ENGINE_PATH] = format!("{port}{path}").into();
        template["spec"]["containers"][0]["ports"] =
            declared.iter().map(|port| json!({"containerPort": port})).collect();
        scene.load(app, 5.0);
        scene.apply(deployment).await?;
        scene.wait_for_replicas(app, 1).await?;
        let own = "jobs{state=\"open\",queue=\"a\"} 2\njobs{state=\"open\",queue=\"b\"} 3\njobs{state=\"done\"} 9\n";
        scene.lab().simulation.set_fault(&scene.pod_names(app).await?[0], move |page| match app {
            "meshed" => Response::Page(format!("{istio}{page}")),
            "unknown" => Response::Page(own.into()),
            _ => Response::Page(page),
        });
    }
    scene.wait_for_values("pods/*/requests_in_flight", &[5.0; 4]).await
}

#[apply(cluster_test!)]
async fn a_bad_page_affects_only_its_own_pod(scene: Scene) -> Result<()> {
    scene.nodes(1, 8, Exporter::Usual).await?;
    scene.deploy_engines("chat", 6, 18.0).await?;
    let (pods, simulation) = (scene.pod_names("chat").await?, &scene.lab().simulation);
    let faults = [
        (Response::Hang, "no complete answer within 5 s"),
        (Response::Other("302 Found\r\nLocation: /other", Vec::new()), "redirect"),
        (Response::Other("200 OK", vec![0, 1, 0xfe, 0xff]), "binary data"),
    ];
    for (pod, (response, _)) in pods.iter().zip(faults.clone()) {
        simulation.set_fault(pod, move |_| response.clone());
    }
    let labels = format!("UUID=\"x\",namespace=\"{}\",pod=\"{}\"", scene.name, pods[5]);
    let lie = ["vllm:num_requests_running", "DCGM_FI_DEV_GPU_UTIL"]
        .map(|name| format!("{name}{{{labels}}} 99\n"));
    simulation.set_fault(&pods[3], move |_| Response::Page(lie.concat()));

    for (pod, (_, reason)) in pods.iter().zip(faults) {
        scene.wait_for_reason(&format!("pods/{pod}/requests_running"), reason).await?;
    }
    scene.wait_for_values("pods/*/requests_running", &[3.0, 3.0, 99.0]).await?;
    assert_eq!(
        scene.api.metric(&scene.name, &format!("pods/{}/requests_running", pods[5])).await?,
        [3.0]
    );
    scene.wait_for_values("pods/*/gpu_utilization", &[3.0; 6]).await
}

#[apply(cluster_test!)]
async fn kedas_request_gets_the_total_with_its_own_token_only(scene: Scene) -> Result<()> {
    scene.nodes(3, 1, Exporter::Usual).await?;
    scene.deploy("inference", 3, 1, 30.0).await?;
    scene.load(&scene.pod_names("inference").await?[0], 90.0);
    let objects =
        scene.apply_example(include_str!("../../examples/keda/scaled-object.yaml")).await?;
    let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();
    let trigger = &of_kind("ScaledObject")["spec"]["triggers"][0]["metadata"];
    let account =
        of_kind("TriggerAuthentication")["spec"]["secretTargetRef"][0]["name"].as_str().unwrap();
    let path =
        trigger["url"].as_str().unwrap().strip_prefix("https://gpuscale.gpuscale.svc").unwrap();
    let ask = async |token: &str| {
        Api::send(scene.cluster.server.direct.request(Method::GET, path).bearer_auth(token)).await
    };

    let token = scene.token(account).await?;
    let pointer = format!("/{}", trigger["valueLocation"].as_str().unwrap().replace('.', "/"));
    until("the total", async || {
        let (_, body) = ask(&token).await?;
        ensure!(body.pointer(&pointer) == Some(&json!("110")), "{body}");
        Ok(())
    })
    .await?;
    let elsewhere = Scene::new(scene.cluster.clone(), &format!("{}-other", scene.name)).await?;
    elsewhere.apply_example(include_str!("../../examples/keda/scaled-object.yaml")).await?;
    assert_eq!(ask(&elsewhere.token(account).await?).await?.0, 403);
    Ok(())
}
