//! A workload's clients, and the gateway that they reach it through.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use reqwest::Client;
use serde_json::{Value, json};

use crate::Lab;
use crate::host::pki::http_client;
use crate::kubernetes::api::Api;
use crate::sources::model_server::DONE;

pub fn client() -> anyhow::Result<Client> {
    Ok(http_client().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(150)).build()?)
}

/// Asks a stand-in for a streamed answer, and fails unless all of it comes. Gives the pod's name.
pub async fn complete(address: SocketAddr, tokens: usize, gap: Duration) -> anyhow::Result<String> {
    complete_with(address, &json!({"prompt": "a"}), tokens, gap).await
}

pub async fn complete_with(
    address: SocketAddr,
    body: &Value,
    tokens: usize,
    gap: Duration,
) -> anyhow::Result<String> {
    let url = format!("http://{address}/v1/completions?tokens={tokens}&gap={}", gap.as_millis());
    let answer = client()?.post(url).body(body.to_string()).send().await?;
    let status = answer.status();
    let text = answer.text().await.context("the stream was cut")?;
    ensure!(
        text.ends_with(DONE) && text.matches("data: ").count() == tokens + 1,
        "{status}: {text}"
    );
    Ok(text.lines().next().unwrap_or_default().trim_start_matches("data: ").to_owned())
}

impl Api {
    /// Where kube-proxy would send a connection to the Service's first port, oldest pod first.
    pub async fn endpoints(
        &self,
        namespace: &str,
        service: &str,
    ) -> anyhow::Result<Vec<SocketAddr>> {
        let spec =
            self.get(&format!("/api/v1/namespaces/{namespace}/services/{service}")).await?["spec"]
                .take();
        let is_selected = |pod: &Value| {
            let mut selector = spec["selector"].as_object().into_iter().flatten();
            selector.all(|(key, value)| pod["metadata"]["labels"][key] == *value)
                && pod["status"]["conditions"][0]["status"] == "True"
                && pod["metadata"]["deletionTimestamp"].is_null()
        };
        let mut pods = self.items(&format!("/api/v1/namespaces/{namespace}/pods")).await?;
        pods.retain(is_selected);
        pods.sort_by_key(|pod| pod["metadata"]["creationTimestamp"].to_string());
        let address = |pod: &Value| {
            format!("{}:{}", pod["status"]["podIP"].as_str()?, spec["ports"][0]["targetPort"])
                .parse()
                .ok()
        };
        Ok(pods.iter().filter_map(address).collect())
    }

    /// The same as `complete`, at any of those.
    pub async fn complete(
        &self,
        namespace: &str,
        service: &str,
        tokens: usize,
        gap: Duration,
    ) -> anyhow::Result<String> {
        let address = fastrand::choice(self.endpoints(namespace, service).await?);
        complete(address.context("the Service has no endpoint")?, tokens, gap).await
    }

    pub async fn point_service(
        &self,
        namespace: &str,
        service: &str,
        selector: Value,
    ) -> anyhow::Result<()> {
        let mut both = json!({"app": null, "gpuscale.dev/gateway": null});
        selector
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| both[key] = value.clone());
        let path = format!("/api/v1/namespaces/{namespace}/services/{service}");
        self.patch(&path, json!({"spec": {"selector": both}})).await.map(drop)
    }
}

impl Lab {
    /// Applies what `gpuscale expose` prints for the GpuAutoscaler and the Service of this name, and
    /// waits for the gateway's pods. The Service stays as it is.
    pub async fn deploy_gateway(
        &self,
        program: &Path,
        namespace: &str,
        name: &str,
        pool: &str,
    ) -> anyhow::Result<()> {
        self.expose(program, namespace, &[name, "--service", name], pool).await?;
        self.api.wait_for_replicas(namespace, &format!("{name}-gateway"), 2, 2).await
    }

    /// Gives its pods' addresses.
    pub async fn deploy_shared_gateway(
        &self,
        program: &Path,
        namespace: &str,
        name: &str,
        pool: &str,
    ) -> anyhow::Result<Vec<SocketAddr>> {
        self.expose(program, namespace, &["--shared", name], pool).await?;
        let own_name = format!("{name}-gateway");
        self.api.wait_for_replicas(namespace, &own_name, 2, 2).await?;
        self.api.endpoints(namespace, &own_name).await
    }

    async fn expose(
        &self,
        program: &Path,
        namespace: &str,
        arguments: &[&str],
        pool: &str,
    ) -> anyhow::Result<()> {
        let mut command = Command::new(program);
        command.arg("expose").args(arguments).args(["-n", namespace, "--image"]).arg(program);
        command.env_clear().env("KUBECONFIG", self.plane.admin_kubeconfig());
        let output = tokio::task::spawn_blocking(move || command.output()).await??;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        for mut object in serde_saphyr::from_multiple::<Value>(&String::from_utf8(output.stdout)?)?
        {
            if object["kind"] == "Deployment" {
                object["spec"]["template"]["spec"]["nodeSelector"] = json!({"pool": pool});
            }
            self.api.apply(namespace, object).await?;
        }
        Ok(())
    }
}
