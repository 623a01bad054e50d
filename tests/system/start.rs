//! From a cluster with no gpuscale to a model that wakes, and back, by the manual's own commands.

use std::fs;

use anyhow::{Context, Result, ensure};
use gpuscale_lab::host::process::Process;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::readers::client::client;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::completions::complete;
use crate::gateway::{AUTOSCALER, deployment, wait_until_asleep};
use crate::install::{assert_nothing_is_left, uninstall};
use crate::llama::write_model;
use crate::manual::commands_under;
use crate::registry::{ADDRESS, Registry, for_this_cluster};

pub async fn the_readmes_three_commands_give_a_model_that_wakes_and_the_uninstall_leaves_it_serving(
    cluster: &Cluster,
) -> Result<()> {
    let api = &cluster.lab.api;
    uninstall(cluster).await?;
    let registry = Registry::start(cluster).await?;
    let own_url = add_model(cluster, "chat").await?;
    let [commands, request] = &commands_under("README.md", "## In a cluster")?[..] else {
        anyhow::bail!("the README should have a block of commands, and one with a request");
    };
    let [install, autoscale, forward] = Vec::from_iter(commands.lines())[..] else {
        anyhow::bail!("these are not three commands: {commands}");
    };

    let notes = cluster.shell(&(registry.settings.clone() + &for_this_cluster(install))).await?;
    ensure!(notes.contains(&autoscale.replace("chat", "NAME")), "{notes}");
    cluster.shell(autoscale).await?;
    let mut forward = cluster.bash(&format!("exec {}", forward.trim_end_matches('&')));
    let forward = Process::spawn(&mut forward, &cluster.folder().join("forward.log"))?;
    api.patch(AUTOSCALER, json!({"spec": {"idleTimeout": "30s"}})).await?;
    wait_until_asleep(api).await?;
    ask(cluster, request, "chat").await?;

    add_model(cluster, "code").await?;
    cluster.shell(&autoscale.replace("chat", "code")).await?;
    until("the further model", async || ask(cluster, request, "code").await).await?;
    drop(forward);

    // As doctor advises for a Service that is only scraped.
    cluster.run("kubectl label -n llm service/chat gpuscale.dev/pods-of=chat")?;
    for step in commands_under("docs/uninstall.md", "# Uninstall")? {
        cluster.shell(&step).await?;
    }
    assert_nothing_is_left(cluster).await?;
    let kinds = "namespaces,crds,all,pdb,roles,rolebindings,serviceaccounts,leases";
    until("the gateway's pods to go", async || {
        let left = cluster.run(&format!("kubectl get {kinds} -A -o name"))?;
        ensure!(!left.contains("gpuscale") && !left.contains("gateway"), "{left}");
        Ok(())
    })
    .await?;
    complete(client()?, own_url).await?;
    cluster.run("kubectl delete -n llm deployments,services --all --cascade=foreground").map(drop)
}

/// As a user has it before gpuscale. Gives the URL for completions at its own Service.
async fn add_model(cluster: &Cluster, name: &str) -> Result<String> {
    let api = &cluster.lab.api;
    let mut workload = deployment(name, &write_model(cluster)?)?;
    let arguments = workload["spec"]["template"]["spec"]["containers"][0]["args"].as_array_mut();
    arguments.context("no args")?.extend(["--alias".into(), name.into()]);
    api.namespace("llm").await?;
    api.apply("llm", workload).await?;
    let service = api.apply("llm", manifests::service(name, 8080)).await?;
    api.wait_for_replicas("llm", name, 1, 1).await?;
    Ok(format!("http://{}/completion", service["spec"]["clusterIP"].as_str().unwrap()))
}

async fn ask(cluster: &Cluster, request: &str, model: &str) -> Result<()> {
    // Its random weights would else give bytes that are no text.
    let fields = format!(r#""grammar": "root ::= [a-z]+", "model": "{model}""#);
    let answer = cluster.shell(&request.replace(r#""model": "chat""#, &fields)).await?;
    let answer: Value = serde_json::from_str(&answer)?;
    ensure!(answer["model"] == model && answer["choices"][0]["message"].is_object(), "{answer}");
    Ok(())
}

pub async fn the_install_refuses_a_binary_that_does_not_suit_the_nodes_and_pushes_nothing(
    cluster: &Cluster,
) -> Result<()> {
    const MACHINE: usize = 18;
    const ARM: u8 = 0xb7;
    let registry = Registry::start(cluster).await?;
    let program = fs::read("/bin/true")?;
    let mut for_arm = program.clone();
    for_arm[MACHINE] = ARM;
    for (binary, complaint) in [
        (for_arm, "a node is amd64, and the binary is for arm64"),
        ([&program, &b"GLIBC_2.99"[..]].concat(), "needs glibc 2.99"),
        (program[..64].to_vec(), "is not linked to glibc"),
        (b"\xcf\xfa\xed\xfe, as on a Mac".to_vec(), "is no program for Linux"),
    ] {
        fs::write(cluster.folder().join("wrong"), binary)?;
        let line =
            format!("{}GPUSCALE_BINARIES=wrong scripts/install {ADDRESS}", registry.settings);
        let error = cluster.shell(&line).await.unwrap_err().to_string();
        ensure!(error.contains(complaint), "{error}");
    }
    assert_eq!(cluster.shell(&format!("crane catalog {ADDRESS}")).await?, "base\n");
    Ok(())
}
