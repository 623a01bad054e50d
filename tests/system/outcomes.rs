//! What the gateway makes of real pods that are overloaded, and of those that cannot start.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use gpuscale_lab::host::wait::until;
use gpuscale_lab::readers::client::client;
use serde_json::{Value, json};

use crate::cluster::{Cluster, output};
use crate::gateway::{AUTOSCALER, deploy, expose, remove};

const WORKLOAD: &str = "/apis/apps/v1/namespaces/llm/deployments/chat";

pub async fn attainment_is_what_openais_client_has_seen_and_a_start_that_fails_is_told(
    cluster: &Cluster,
) -> Result<()> {
    let url = deploy(cluster).await?;
    let base = url.trim_end_matches("/completion");
    cluster.lab.api.patch(AUTOSCALER, json!({"spec": {"minReplicas": 1}})).await?;
    expose(cluster).await?;
    overload(cluster, base).await?;
    break_the_template(cluster, base).await?;
    remove(cluster).await
}

async fn overload(cluster: &Cluster, base: &str) -> Result<()> {
    let api = &cluster.lab.api;
    let objective = json!({"queueWait": null, "firstToken": "2s", "timePerToken": "12ms"});
    let edited = api.patch(AUTOSCALER, json!({"spec": {"objective": objective}})).await?;
    until("the objective to be taken up", async || {
        let status = &api.get(AUTOSCALER).await?["status"];
        ensure!(status["observedGeneration"] == edited["metadata"]["generation"], "{status}");
        ensure!(status["models"] == json!(["tiny.gguf"]), "{status}");
        Ok(())
    })
    .await?;

    let mut load = Command::new(format!("{}/python", std::env::var("GPUSCALE_LLAMA_BIN")?));
    load.args(["tests/system/openai_load.py", &format!("{base}/v1"), "2", "0.012"]).env_clear();
    let seen: Value = serde_json::from_str(&output(&mut load)?)?;
    let attainment = until("all requests to be counted", async || {
        let attainment = api.get(AUTOSCALER).await?["status"]["attainment"].take();
        let counted = attainment["requestsLastHour"].as_f64();
        ensure!(counted == seen["requests"].as_f64(), "{attainment} against {seen}");
        Ok(attainment)
    })
    .await?;
    println!("The clients have seen {seen}, and the status has {attainment}.");
    let [ours, theirs] =
        [&attainment["lastHour"], &seen["percentInTime"]].map(|it| it.as_f64().unwrap());
    ensure!(theirs < 99.0, "it was no overload");
    ensure!((ours - theirs).abs() <= 1.0, "{ours} against {theirs}");
    Ok(())
}

async fn break_the_template(cluster: &Cluster, base: &str) -> Result<()> {
    let api = &cluster.lab.api;
    let sound = api.get(WORKLOAD).await?["spec"]["template"]["spec"].take();
    let roll_out = async |change: fn(&mut Value)| {
        let mut pod = sound.clone();
        change(&mut pod);
        let strategy = json!({"type": "Recreate", "rollingUpdate": null});
        api.patch(WORKLOAD, json!({"spec": {"strategy": strategy, "template": {"spec": pod}}}))
            .await
    };
    let get = async |path: &str| {
        let answer =
            client()?.get(format!("{base}{path}")).timeout(Duration::from_secs(60)).send().await?;
        anyhow::Ok((answer.status().as_u16(), answer.text().await?))
    };
    type Change = fn(&mut Value);
    let faults: [(Change, &str); 4] = [
        (|pod| pod["containers"][0]["image"] = "localhost:1/none:test".into(), "ImagePull"),
        (
            |pod| pod["containers"][0]["envFrom"] = json!([{"secretRef": {"name": "none"}}]),
            "CreateContainerConfigError",
        ),
        (
            |pod| pod["volumes"][1] = json!({"name": "b", "secret": {"secretName": "none"}}),
            "FailedMount",
        ),
        (|pod| pod["containers"][0]["args"] = json!(["--no-such-flag"]), "keeps crashing"),
    ];
    for (change, cause) in faults {
        roll_out(change).await?;
        until(cause, async || {
            for path in ["/slots", "/health"] {
                let (status, body) = get(path).await?;
                ensure!(status == 503 && body.contains(cause), "{path}: {status} {body}");
            }
            Ok(())
        })
        .await?;
    }
    ensure!(get("/v1/models").await?.1.contains("tiny.gguf"));

    roll_out(|pod| pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] = 99.into())
        .await?;
    until("a pod that waits for a node to be no failure", async || {
        let pods = api.items("/api/v1/namespaces/llm/pods?labelSelector=app%3Dchat").await?;
        ensure!(
            json!(pods).to_string().contains("Unschedulable") && get("/health").await?.0 == 200
        );
        Ok(())
    })
    .await?;
    let (held, mended) = tokio::join!(get("/slots"), roll_out(|_| ()));
    mended?;
    ensure!(held?.0 == 200);
    Ok(())
}
