//! Real llama.cpp pods of several models, taken through the steps of `docs/models.md`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use gpuscale_lab::host::wait::until;
use gpuscale_lab::nodes::manifests;
use serde_json::{Value, json};

use crate::cluster::{Cluster, output};
use crate::gateway::{deployment, remove};
use crate::install::install;
use crate::llama::write_model;

const MODELS: [&str; 5] = ["a", "b", "c", "d", "e"];
const PRE_STOP_SECONDS: f64 = 120.0;
const EXAMPLE: &str = include_str!("../../examples/gpuautoscaler-shared.yaml");

pub async fn five_models_share_two_gpus_behind_one_address_and_a_sixth_joins(
    cluster: &Cluster,
) -> Result<()> {
    let api = &cluster.lab.api;
    install(cluster, "--set controller.enabled=true")?;
    api.namespace("llm").await?;
    cluster
        .shell("gpuscale expose --shared models -n llm | kubectl apply --warnings-as-errors -f -")
        .await?;
    cluster.shell("kubectl rollout status -n llm deployment/models-gateway").await?;
    let service = api.get("/api/v1/namespaces/llm/services/models-gateway").await?;
    let url = format!("http://{}/v1", service["spec"]["clusterIP"].as_str().context("no address")?);
    let weights = write_model(cluster)?;

    add(cluster, "a", &weights, json!(["a"])).await?;
    let on_free_gpu = until("the first to be listed", async || ask(&url, &["a"]).await).await?;
    for name in &MODELS[1..] {
        add(cluster, name, &weights, Value::Null).await?;
    }
    for name in MODELS {
        until_learned(cluster, name).await?;
    }
    // Whichever two are awake, the first of these wakes those that the others then need the GPUs of.
    ask(&url, &MODELS[3..]).await?;
    for name in MODELS {
        let took = ask(&url, &[name]).await?;
        println!("{name} has answered in {took:.1} s, and a in {on_free_gpu:.1} s on a free GPU");
        ensure!(took < PRE_STOP_SECONDS / 2.0, "it has waited for a preStop");
    }
    println!("asked at once, all have answered in {:.1} s", ask(&url, &MODELS).await?);

    add(cluster, "f", &weights, Value::Null).await?;
    until_learned(cluster, "f").await?;
    ask(&url, &["f"]).await?;
    cluster.shell("kubectl delete -n llm pods -l app --grace-period=1 --wait=false").await?;
    remove(cluster).await
}

/// With one `kubectl apply`. Its pods have the preStop that the manual advises.
async fn add(cluster: &Cluster, name: &str, weights: &Path, stated_names: Value) -> Result<()> {
    let mut workload = deployment(name, weights)?;
    workload["spec"]["replicas"] = 0.into();
    let pod = &mut workload["spec"]["template"]["spec"];
    pod["nodeSelector"] = json!({"kubernetes.io/hostname": "node1"});
    pod["terminationGracePeriodSeconds"] = 130.into();
    let container = &mut pod["containers"][0];
    container["lifecycle"] = json!({"preStop": {"sleep": {"seconds": PRE_STOP_SECONDS as u32}}});
    container["args"].as_array_mut().context("no args")?.extend(["--alias".into(), name.into()]);
    let mut spec = serde_saphyr::from_str::<Value>(EXAMPLE)?["spec"].take();
    spec["maxReplicas"] = 1.into();
    if stated_names.is_array() {
        spec["gateway"]["models"] = stated_names;
    }
    let items = [workload, manifests::gpu_autoscaler(name, spec)];
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    std::fs::write(cluster.folder().join("model.json"), list.to_string())?;
    cluster.shell("kubectl apply -n llm -f model.json").await.map(drop)
}

async fn until_learned(cluster: &Cluster, name: &str) -> Result<()> {
    let path = format!("/apis/gpuscale.dev/v1alpha1/namespaces/llm/gpuautoscalers/{name}");
    until("its name to be in the status", async || {
        let status = cluster.lab.api.get(&path).await?["status"].take();
        ensure!(status["models"] == json!([name]), "{status}");
        Ok(())
    })
    .await
}

/// At once. Gives the seconds of the slowest.
async fn ask(url: &str, models: &[&str]) -> Result<f64> {
    let mut client = Command::new(format!("{}/python", std::env::var("GPUSCALE_LLAMA_BIN")?));
    client.args(["tests/system/openai_models.py", url]).args(models).env_clear();
    let printed = tokio::task::spawn_blocking(move || output(&mut client)).await??;
    Ok(serde_json::from_str::<Vec<f64>>(&printed)?.into_iter().fold(0.0, f64::max))
}
