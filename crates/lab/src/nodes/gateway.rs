//! Runs a gateway's container for real, with the rights of its service account. Its image is the
//! path of the program.

use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Context;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::host::pki::http_client;
use crate::host::process::Process;
use crate::kubernetes::api::Api;
use crate::kubernetes::control_plane::write_kubeconfig;

const PAUSE: Duration = Duration::from_millis(200);

pub fn is_gateway(pod: &Value) -> bool {
    pod["spec"]["containers"][0]["args"][0] == "gateway"
}

/// `folder` is the control plane's.
pub async fn start(
    api: &Api,
    folder: &Path,
    pod: &Value,
    address: Ipv4Addr,
) -> anyhow::Result<Process> {
    let text = |pointer: &str| {
        pod.pointer(pointer).and_then(Value::as_str).with_context(|| format!("no {pointer}"))
    };
    let name = text("/metadata/name")?;
    let account = format!(
        "/api/v1/namespaces/{}/serviceaccounts/{}",
        text("/metadata/namespace")?,
        text("/spec/serviceAccountName")?
    );
    let issued = api.post(&format!("{account}/token"), json!({"spec": {}})).await?;
    let cluster = json!({"server": api.base(), "certificate-authority": folder.join("ca.crt")});
    let kubeconfig =
        write_kubeconfig(folder, name, cluster, json!({"token": issued["status"]["token"]}))?;

    let arguments = pod["spec"]["containers"][0]["args"].as_array().into_iter().flatten();
    // All pods share this machine's network, so each has only its own address.
    let arguments =
        arguments.filter_map(Value::as_str).map(|it| it.replace("[::]", &address.to_string()));
    let mut command = Command::new(text("/spec/containers/0/image")?);
    command.args(arguments).env_clear().env("POD_NAME", name).env("KUBECONFIG", kubeconfig);
    Process::spawn(&mut command, &folder.join(format!("{name}.log")))
}

pub async fn until_ready(
    process: &mut Process,
    pod: &Value,
    address: Ipv4Addr,
) -> anyhow::Result<()> {
    let mut ports = pod["spec"]["containers"][0]["ports"].as_array().into_iter().flatten();
    let port = &ports.find(|port| port["name"] == "gpuscale").context("it has no admin port")?["containerPort"];
    let client = http_client().no_proxy().tls_certs_only([]).build()?;
    let url = format!("http://{address}:{port}/readyz");
    while !client.get(&url).send().await.is_ok_and(|answer| answer.status().is_success()) {
        process.check_running()?;
        sleep(PAUSE).await;
    }
    Ok(())
}

/// However long it takes.
pub async fn stop(process: &mut Process) -> anyhow::Result<()> {
    process.signal("TERM")?;
    while process.exit_status()?.is_none() {
        sleep(PAUSE).await;
    }
    Ok(())
}
