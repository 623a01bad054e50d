//! A real llama.cpp server on the CPU, with a tiny model of random weights.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use gpuscale_lab::host::pki::http_client;
use gpuscale_lab::host::process::{Process, until_unless_ended};
use gpuscale_lab::host::wait::until;
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::readers::chat::LaterTurns;
use gpuscale_lab::readers::engines::{Engines, llama_server};
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::json;
use tokio::task::JoinSet;

use crate::cluster::{Cluster, output};

pub fn write_model(cluster: &Cluster) -> Result<PathBuf> {
    let model = cluster.folder().join("tiny.gguf");
    let python = format!("{}/python", std::env::var("GPUSCALE_LLAMA_BIN")?);
    output(Command::new(python).arg("tests/system/tiny_model.py").arg(&model))?;
    Ok(model)
}

pub async fn asleep_it_is_not_woken_and_five_requests_read_2_running_and_3_waiting(
    cluster: &Cluster,
) -> Result<()> {
    let (lab, programs) = (&cluster.lab, std::env::var("GPUSCALE_LLAMA_BIN")?);
    // The pod is simulated, and only its server is real.
    lab.add_nodes("llama", 1, 1, Exporter::None).await?;
    lab.api.namespace("llama").await?;
    let mut deployment = manifests::deployment("llama", "llama", 1, 1);
    let pod = &mut deployment["spec"]["template"]["spec"];
    (pod["containers"][0]["ports"], pod["tolerations"]) =
        (json!([{"containerPort": 8080}]), json!([{"operator": "Exists"}]));
    lab.api.apply("llama", deployment).await?;
    lab.api.wait_for_replicas("llama", "llama", 1, 1).await?;
    let ip = lab.api.items("/api/v1/namespaces/llama/pods").await?[0]["status"]["podIP"]
        .as_str()
        .unwrap()
        .to_owned();

    let model = write_model(cluster)?;
    let mut command = Command::new(format!("{programs}/llama-server"));
    command
        .args([
            "--host",
            &ip,
            "--port",
            "8080",
            "--metrics",
            "--sleep-idle-seconds",
            "3",
            "--parallel",
            "2",
            "--threads",
            "1",
            "-m",
        ])
        .arg(model);
    let mut llama = [Process::spawn(&mut command, &cluster.folder().join("llama.log"))?];
    let (client, base) = (http_client().no_proxy().build()?, format!("http://{ip}:8080"));
    let healthy =
        async || Ok(client.get(format!("{base}/health")).send().await?.error_for_status()?);
    until_unless_ended("llama.cpp", &mut llama, healthy).await?;

    let is_asleep = async || {
        let properties = client.get(format!("{base}/props")).send().await?.text().await?;
        ensure!(properties.contains("\"is_sleeping\":true"), "it is awake");
        Ok(())
    };
    until("llama.cpp to sleep", is_asleep).await?;
    let server =
        lab.start_server(env!("CARGO_BIN_EXE_gpuscale").as_ref(), &["--window=1s"]).await?;
    lab.register(&server).await?;
    lab.api.wait_for_values("llama", "pods/*/requests_in_flight", &[0.0]).await?;
    is_asleep().await?;

    // Each client sends its next request as soon as its last has ended.
    let mut clients = JoinSet::new();
    for _ in 0..5 {
        let body =
            json!({"prompt": "a", "n_predict": 1500, "ignore_eos": true, "grammar": "root ::= [a-z]+"}).to_string();
        let request = client.post(format!("{base}/completion")).body(body);
        clients.spawn(async move { while request.try_clone().unwrap().send().await.is_ok() {} });
    }
    for (metric, value) in
        [("requests_running", 2.0), ("requests_waiting", 3.0), ("requests_in_flight", 5.0)]
    {
        lab.api.wait_for_values("llama", &format!("pods/*/{metric}"), &[value]).await?;
    }
    cluster.run(
        "kubectl delete apiservices v1beta1.custom.metrics.k8s.io v1beta2.custom.metrics.k8s.io",
    )?;
    cluster
        .run("kubectl delete service/gpuscale deployment/llama node/llama-0 --ignore-not-found")
        .map(drop)
}

pub async fn through_two_gateway_pods_nine_of_ten_later_turns_hit_its_cache(
    cluster: &Cluster,
) -> Result<()> {
    let program = PathBuf::from(std::env::var("GPUSCALE_LLAMA_BIN")?).join("llama-server");
    let model = write_model(cluster)?;
    let engines = Engines::start(3, |address| Ok(llama_server(&program, &model, address))).await?;
    engines.set_objective(json!({"firstToken": "10s"})).await?;
    let gateways = engines.put_behind_gateway(env!("CARGO_BIN_EXE_gpuscale").as_ref()).await?;
    let hit_share = LaterTurns::through(&gateways).await?.hit_share();
    ensure!(gateways.len() == 2 && hit_share >= 0.9, "{hit_share} through {gateways:?}");
    engines.stop().await
}
