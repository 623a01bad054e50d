//! An objective on engines that batch, from their pages to what each tool shows of it.

use anyhow::{Result, ensure};
use gpuscale_lab::host::wait::until;
use gpuscale_lab::kubernetes::api::Api;
use gpuscale_lab::nodes::manifests::gpu_autoscaler;
use gpuscale_lab::sources::simulation::Exporter;
use gpuscale_sim::engine::{Batching, Model, Size};
use serde_json::{Value, json};

use crate::controller::{path, status_with};
use crate::doctor::names;
use crate::scene::{Scene, gpuscale};

/// The cells that `kubectl get gpa` prints, by column.
async fn table(scene: &Scene, name: &str) -> Result<serde_json::Map<String, Value>> {
    let request = scene.api.request(http::Method::GET, &path(&scene.name, name));
    let (_, table) =
        Api::send(request.header("accept", "application/json;as=Table;v=v1;g=meta.k8s.io")).await?;
    let columns = table["columnDefinitions"].as_array().unwrap().iter();
    let names = columns.map(|column| column["name"].as_str().unwrap().to_owned());
    Ok(names.zip(table["rows"][0]["cells"].as_array().unwrap().clone()).collect())
}

#[apply(cluster_test!)]
async fn a_miss_at_max_replicas_shows_everywhere_and_more_replicas_follow(
    scene: Scene,
) -> Result<()> {
    scene.nodes(1, 8, Exporter::Usual).await?;
    scene.lab().simulation.set_model(&scene.name, "chat", Model::Batching(Batching::LLAMA_8B));
    scene.deploy_engines("chat", 1, 0.0).await?;
    let objective = json!({"firstToken": "2s", "timePerToken": "30ms"});
    scene.apply(gpu_autoscaler("chat", json!({"objective": objective, "maxReplicas": 1}))).await?;
    status_with(&scene.api, &scene.name, "chat", "NoRequests").await?;

    let kubeconfig = scene.lab().plane.admin_kubeconfig();
    let only = format!("-n {}", scene.name);
    let prints = async |command: &str, text: &str| {
        until(text, async || {
            let (_, out, _) = gpuscale(&kubeconfig, &format!("{command} {only}")).await?;
            ensure!(out.contains(text), "{out}");
            Ok(())
        })
        .await
    };
    let look = async {
        status_with(&scene.api, &scene.name, "chat", "were late: it needs").await?;
        names(&kubeconfig, &only, &["ObjectiveMissed"]).await?;
        prints("top workloads", "% in time, missed: AtMaxReplicas").await?;

        scene.api.patch(&path(&scene.name, "chat"), json!({"spec": {"maxReplicas": 8}})).await?;
        let status = status_with(&scene.api, &scene.name, "chat", r#""from":1"#).await?;
        assert!(status["attainment"]["lastHour"].as_f64().unwrap() < 50.0, "{status}");
        prints("doctor", "Z from 1, up to").await?;
        let cells = table(&scene, "chat").await?;
        assert!(cells["Attainment"].is_number() && cells["Scaled"].is_string(), "{cells:?}");
        anyhow::Ok(())
    };
    // On one pod, a token then takes 45 ms.
    let requests = (0..).map(|index| (f64::from(index) / 10.0, Size::of_tokens(1250, 100)));
    tokio::select! {
        looked = look => looked,
        () = scene.lab().simulation.send_requests(&scene.name, "chat", requests, |_| ()) => unreachable!(),
    }
}
