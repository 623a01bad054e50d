//! Real llama.cpp pods behind a real Service, taken through the steps of `docs/serve.md`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpuscale_lab::host::wait::until;
use gpuscale_lab::kubernetes::api::Api;
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::readers::client::client;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::cluster::Cluster;
use crate::completions::{Answered, Steady, complete};
use crate::install::install;
use crate::llama::write_model;

const NAMESPACE: &str = "llm";
pub const AUTOSCALER: &str = "/apis/gpuscale.dev/v1alpha1/namespaces/llm/gpuautoscalers/chat";

/// Without a `preStop`, so that only the gateway keeps its streams whole. The image has no more than
/// a shell, so the program and its libraries are the node's.
pub fn deployment(name: &str, model: &Path) -> Result<Value> {
    let programs = std::env::var("GPUSCALE_LLAMA_BIN")?;
    let prefix = Path::new(&programs).parent().context("it has no parent")?;
    let mounts = [prefix, model, Path::new("/lib"), Path::new("/lib64")];
    let named = |field: &str, of: fn(&Path) -> Value| {
        Value::from_iter(
            mounts
                .iter()
                .zip(["a", "b", "c", "d"])
                .map(|(path, name)| json!({"name": name, field: of(path)})),
        )
    };
    let mut deployment = manifests::model(name, "real", 1, 8080, 2);
    let pod = &mut deployment["spec"]["template"]["spec"];
    pod["volumes"] = named("hostPath", |path| json!({"path": path}));
    let container = &mut pod["containers"][0];
    container["volumeMounts"] = named("mountPath", |path| json!(path));
    container["image"] = "localhost/sleep:test".into();
    container["command"] = json!([format!("{programs}/llama-server"), "-m", model]);
    container["args"] =
        "--host 0.0.0.0 --port 8080 --metrics --parallel 2 --threads 1".split(' ').collect();
    Ok(deployment)
}

/// Sooner after the change than `until` would be.
async fn catch(api: &Api, path: &str, has_come: impl Fn(&Value) -> bool) -> Result<()> {
    let look = async {
        while !has_come(&api.get(path).await?) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    };
    match tokio::time::timeout(Duration::from_secs(300), look).await {
        Ok(outcome) => outcome,
        Err(_) => anyhow::bail!("{path} did not change: {}", api.get(AUTOSCALER).await?["status"]),
    }
}

pub async fn wait_until_asleep(api: &Api) -> Result<()> {
    catch(api, "/api/v1/namespaces/llm/pods?labelSelector=app%3Dchat", |pods| {
        pods["items"] == json!([])
    })
    .await
}

pub async fn llama_cpp_sleeps_wakes_grows_and_shrinks_and_no_request_fails(
    cluster: &Cluster,
) -> Result<()> {
    let api = &cluster.lab.api;
    let url = deploy(cluster).await?;

    let clients = [false, true].map(|keeps_connection| Steady::start(&url, keeps_connection));
    let Steps { wait, advises_pre_stop, way_back } = expose(cluster).await?;
    ensure!(advises_pre_stop);
    for client in clients {
        client.finish("the switch").await?;
    }

    ask_as_it_goes_to_sleep(api, &url).await?;
    wake_grow_and_shrink(api, &url).await?;

    let clients = [false, true].map(|keeps_connection| Steady::start(&url, keeps_connection));
    cluster.shell("kubectl rollout restart -n llm deployment/chat-gateway").await?;
    cluster.shell(&wait).await?;
    let gateways = "/api/v1/namespaces/llm/pods?labelSelector=gpuscale.dev/gateway";
    catch(api, gateways, |pods| pods["items"].as_array().is_some_and(|it| it.len() == 2)).await?;
    for client in clients {
        client.finish("the gateway's upgrade").await?;
    }
    wait_until_asleep(api).await?;

    api.patch(AUTOSCALER, json!({"spec": {"minReplicas": 1, "maxReplicas": 1}})).await?;
    api.wait_for_replicas(NAMESPACE, "chat", 1, 1).await?;
    let clients = [false, true].map(|keeps_connection| Steady::start(&url, keeps_connection));
    cluster.shell(&way_back).await?;
    cluster.shell("kubectl delete -n llm deployment/chat-gateway --cascade=foreground").await?;
    for client in clients {
        client.finish("the way back").await?;
    }
    remove(cluster).await
}

/// The budget lets the drain evict the old pod as soon as the new one is Ready, so the pods have the
/// preStop that any eviction takes.
pub async fn a_lone_replicas_node_is_cordoned_and_drained_and_no_request_fails(
    cluster: &Cluster,
) -> Result<()> {
    let api = &cluster.lab.api;
    install(cluster, "--set controller.enabled=true")?;
    let url = deploy_with(cluster, json!({"preStop": {"sleep": {"seconds": 15}}})).await?;
    api.patch(AUTOSCALER, json!({"spec": {"minReplicas": 1}})).await?;
    expose(cluster).await?;
    cluster.shell("kubectl create pdb chat -n llm --selector=app=chat --min-available=1").await?;
    let path = "/api/v1/namespaces/llm/pods?labelSelector=app%3Dchat";
    let node_of = |pod: &Value| pod["spec"]["nodeName"].as_str().unwrap_or_default().to_owned();
    let node = node_of(&api.items(path).await?[0]);

    let clients = [false, true].map(|keeps_connection| Steady::start(&url, keeps_connection));
    let drain = async {
        cluster.shell(&format!("kubectl cordon {node}")).await?;
        let flags = "--ignore-daemonsets --delete-emptydir-data --timeout=4m";
        cluster.shell(&format!("kubectl drain {node} {flags}")).await?;
        catch(api, AUTOSCALER, |it| it["status"]["plan"].is_null()).await
    };
    let serves = |pod: &Value| {
        pod["metadata"]["deletionTimestamp"].is_null()
            && pod["status"]["containerStatuses"][0]["ready"] == true
    };
    let outage =
        catch(api, path, |pods| !pods["items"].as_array().into_iter().flatten().any(serves));
    let drained = tokio::select! {
        drained = drain => drained,
        outage = outage => outage.and(Err(anyhow::anyhow!("no pod was serving"))),
    };
    cluster.shell(&format!("kubectl uncordon {node}")).await?;
    drained?;
    for client in clients {
        client.finish("the drain").await?;
    }
    api.wait_for_replicas(NAMESPACE, "chat", 1, 1).await?;
    ensure!(api.items(path).await?.iter().all(|pod| node_of(pod) != node));
    cluster.shell("kubectl delete pdb chat -n llm").await?;
    remove(cluster).await
}

pub struct Steps {
    wait: String,
    advises_pre_stop: bool,
    way_back: String,
}

pub async fn expose(cluster: &Cluster) -> Result<Steps> {
    expose_by(cluster, "gpuscale").await
}

pub async fn expose_by(cluster: &Cluster, program: &str) -> Result<Steps> {
    let apply = "kubectl apply --warnings-as-errors -f -";
    cluster
        .shell(&format!("{program} expose chat --service chat -n llm 2>steps | {apply}"))
        .await?;
    let steps = std::fs::read_to_string(cluster.folder().join("steps"))?;
    let [wait, switch, way_back] =
        Vec::from_iter(steps.lines().filter(|line| line.starts_with("  kubectl")))[..]
    else {
        anyhow::bail!("{steps}");
    };
    cluster.shell(wait).await?;
    cluster.shell(switch).await?;
    let doctor = async || cluster.shell(&format!("{program} doctor -n llm chat")).await;
    until("doctor to find the path whole", async || {
        ensure!(doctor().await?.contains("2 pods are Ready behind"));
        Ok(())
    })
    .await?;
    Ok(Steps {
        wait: wait.into(),
        advises_pre_stop: steps.contains("preStop"),
        way_back: way_back.into(),
    })
}

pub async fn remove(cluster: &Cluster) -> Result<()> {
    cluster
        .shell("kubectl delete -n llm gpa,deployments,services --all --cascade=foreground")
        .await?;
    for label in ["gateway", "shared-gateway"] {
        let kinds = "pdb,roles,rolebindings,serviceaccounts";
        cluster.shell(&format!("kubectl delete -n llm {kinds} -l gpuscale.dev/{label}")).await?;
    }
    Ok(())
}

/// Gives the URL for completions.
pub async fn deploy(cluster: &Cluster) -> Result<String> {
    install(cluster, "--set controller.enabled=true")?;
    deploy_with(cluster, json!({})).await
}

/// The chart must be installed, with the controller.
pub async fn deploy_with(cluster: &Cluster, lifecycle: Value) -> Result<String> {
    let api = &cluster.lab.api;
    api.namespace(NAMESPACE).await?;
    let mut deployment = deployment("chat", &write_model(cluster)?)?;
    deployment["spec"]["template"]["spec"]["containers"][0]["lifecycle"] = lifecycle;
    api.apply(NAMESPACE, deployment).await?;
    let service = api.apply(NAMESPACE, manifests::service("chat", 8080)).await?;
    api.wait_for_replicas(NAMESPACE, "chat", 1, 1).await?;
    // It grows only once the gateway is there, so that no pod goes undrained.
    api.apply_yaml(NAMESPACE, include_str!("../../examples/gpuautoscaler-sleep.yaml")).await?;
    api.patch(
        AUTOSCALER,
        json!({"spec": {"idleTimeout": "30s", "concurrency": 2, "maxReplicas": 1}}),
    )
    .await?;
    cluster
        .shell("kubectl label --overwrite namespace llm pod-security.kubernetes.io/warn=restricted")
        .await?;
    let url = format!(
        "http://{}/completion",
        service["spec"]["clusterIP"].as_str().context("it has no address")?
    );
    let answered = until("the Service", async || complete(client()?, url.clone()).await).await?;
    ensure!(answered == Answered::ByPod);
    Ok(url)
}

/// Once the sleep is announced, and once the 0 is written and the pod is being stopped.
async fn ask_as_it_goes_to_sleep(api: &Api, url: &str) -> Result<()> {
    catch(api, AUTOSCALER, |it| it["status"]["asleepSince"].is_string()).await?;
    complete(client()?, url.into()).await.context("a request as the sleep was announced")?;
    catch(api, "/apis/apps/v1/namespaces/llm/deployments/chat", |it| it["spec"]["replicas"] == 0)
        .await?;
    complete(client()?, url.into()).await.context("a request as the pod was stopped")?;
    wait_until_asleep(api).await
}

async fn wake_grow_and_shrink(api: &Api, url: &str) -> Result<()> {
    let workload = "/apis/apps/v1/namespaces/llm/deployments/chat";
    api.patch(AUTOSCALER, json!({"spec": {"maxReplicas": 3}})).await?;
    let mut burst = JoinSet::new();
    for _ in 0..50 {
        burst.spawn(complete(client()?, url.into()));
    }
    // However fast this machine is, there is load until it has grown.
    let crowd = Vec::from_iter((0..6).map(|_| Steady::start(url, false)));
    catch(api, workload, |it| it["status"]["readyReplicas"] == 3).await?;
    for outcome in burst.join_all().await {
        ensure!(outcome.context("one of 50 requests at 0 replicas")? == Answered::ThroughGateway);
    }
    for client in crowd {
        client.finish("its growth").await?;
    }
    // An objective's margin would remember the burst for many minutes.
    let target = json!({"metric": "requests_in_flight", "averageValue": 2});
    api.patch(AUTOSCALER, json!({"spec": {"objective": null, "target": target}})).await?;
    let client = Steady::start(url, false);
    catch(api, workload, |it| it["status"]["replicas"].as_u64() < Some(3)).await?;
    client.finish("its shrinking").await
}
