//! Certificates and APIServices, on a control plane of their own because an API group has one
//! owner.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use gpuscale_lab::Lab;
use gpuscale_lab::host::pki::Authority;
use gpuscale_lab::host::process::Process;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::kubernetes::api::Api;
use gpuscale_lab::kubernetes::control_plane::HpaTiming;
use k8s_openapi::ByteString;
use serde_json::{Value, json};

const V1BETA1: &str = "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.custom.metrics.k8s.io";
const V1BETA2: &str = "/apis/apiregistration.k8s.io/v1/apiservices/v1beta2.custom.metrics.k8s.io";
const EXTERNAL: &str =
    "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.external.metrics.k8s.io";
const SECRET: &str = "/api/v1/namespaces/default/secrets/ours-tls";
const HOST: &str = "ours.default.svc";

struct Scene {
    lab: Lab,
    /// Where the Service `default/ours` leads.
    port: u16,
}

fn decoded(value: &Value) -> String {
    String::from_utf8(serde_json::from_value::<ByteString>(value.clone()).unwrap().0).unwrap()
}

impl Scene {
    async fn start() -> Result<Self> {
        let lab = Lab::start(HpaTiming {
            period: Duration::from_secs(15),
            scale_down_window: Duration::ZERO,
        })
        .await?;
        let spec = json!({"type": "ExternalName", "externalName": lab.plane.network.host()});
        lab.api
            .apply(
                "default",
                json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "ours"}, "spec": spec}),
            )
            .await?;
        Ok(Self { port: lab.plane.network.free_port()?, lab })
    }

    fn server(&self, port: u16, flags: &[&str]) -> Result<Process> {
        let plane = &self.lab.plane;
        let mut command = Command::new(env!("CARGO_BIN_EXE_gpuscale"));
        command.args([
            "server",
            "--kubeconfig=admin.kubeconfig",
            &format!("--service=default/ours:{}", self.port),
        ]);
        command
            .args([
                format!("--bind-address={}", plane.network.host()),
                format!("--secure-port={port}"),
            ])
            .args(flags);
        Process::spawn(
            command.env_clear().current_dir(plane.folder()),
            &plane.folder().join(format!("{port}.log")),
        )
    }

    async fn wait_until_answering(&self) -> Result<()> {
        for version in ["v1beta1", "v1beta2"] {
            let path = format!("/apis/custom.metrics.k8s.io/{version}");
            until("an answer through the API server", async || self.lab.api.get(&path).await)
                .await?;
        }
        Ok(())
    }

    /// Waits until a new connection to this port shows a certificate for the Service from this CA.
    async fn wait_until_serving(&self, port: u16, authority: &str) -> Result<()> {
        until("a certificate from this CA", async || {
            let api =
                Api::resolving(HOST, (self.lab.plane.network.host(), port).into(), authority)?;
            api.get("/readyz").await.map(drop)
        })
        .await
    }
}

async fn wait_for_log(server: &Process, text: &str) -> Result<()> {
    until(text, async || {
        server.log().contains(text).then_some(()).ok_or_else(|| anyhow::anyhow!(server.log()))
    })
    .await
}

#[tokio::test]
async fn replicas_that_start_together_agree_and_a_restart_keeps_the_secret() -> Result<()> {
    let scene = Scene::start().await?;
    let (api, ports) = (&scene.lab.api, [scene.port, scene.lab.plane.network.free_port()?]);
    let servers = [scene.server(ports[0], &[])?, scene.server(ports[1], &[])?];
    scene.wait_until_answering().await?;
    let secret = api.get(SECRET).await?;
    assert_eq!(
        Vec::from_iter(secret["data"].as_object().unwrap().keys()),
        ["ca.crt", "ca.key", "tls.crt", "tls.key"]
    );
    let authority = decoded(&secret["data"]["ca.crt"]);
    for port in ports {
        scene.wait_until_serving(port, &authority).await?;
    }
    assert_eq!(
        servers.iter().filter(|server| server.log().contains("issued a certificate")).count(),
        1
    );
    let spec = api.get(V1BETA2).await?["spec"].take();
    assert_eq!(
        (decoded(&spec["caBundle"]), &spec["insecureSkipTLSVerify"]),
        (authority.clone(), &Value::Null)
    );

    drop(servers);
    api.patch(V1BETA2, json!({"spec": {"caBundle": null, "insecureSkipTLSVerify": true}})).await?;
    let _server = scene.server(scene.port, &[])?;
    until("verification to be back", async || {
        ensure!(api.get(V1BETA2).await?["spec"] == spec);
        Ok(())
    })
    .await?;
    assert_eq!(api.get(SECRET).await?["data"], secret["data"]);
    Ok(())
}

#[tokio::test]
async fn certificate_files_are_reloaded_and_bad_ones_are_ignored() -> Result<()> {
    let scene = Scene::start().await?;
    let folder = scene.lab.plane.folder().join("mounted");
    fs::create_dir(&folder)?;
    let mount = |name: &str| -> Result<String> {
        let authority = Authority::new(name)?;
        fs::write(folder.join("ca.crt"), authority.pem())?;
        authority.issue("ours", None, &[HOST])?.write(&folder, "tls")?;
        Ok(authority.pem())
    };
    let first = mount("first")?;
    let server = scene.server(
        scene.port,
        &["--tls-cert-file=mounted/tls.crt", "--tls-private-key-file=mounted/tls.key"],
    )?;
    scene.wait_until_answering().await?;

    fs::write(folder.join("tls.key"), "half written")?;
    wait_for_log(&server, "keeping the current certificate").await?;
    scene.wait_until_serving(scene.port, &first).await?;

    let second = mount("second")?;
    scene.wait_until_serving(scene.port, &second).await?;
    until("both CAs to be trusted", async || {
        let bundle = decoded(&scene.lab.api.get(V1BETA1).await?["spec"]["caBundle"]);
        ensure!(bundle.contains(first.trim()) && bundle.contains(second.trim()));
        Ok(())
    })
    .await?;
    scene.wait_until_answering().await?;
    scene.lab.api.wait_until_gone(SECRET).await
}

#[tokio::test]
async fn another_adapters_group_is_left_alone_and_ours_can_be_switched_off() -> Result<()> {
    let scene = Scene::start().await?;
    let api = &scene.lab.api;
    let server = scene.server(scene.port, &["--owner-cluster-role=view"])?;
    scene.wait_until_answering().await?;
    until("its own group", async || api.get("/apis/metrics.gpuscale.dev/v1alpha1/gpunodes").await)
        .await?;
    assert!(
        api.get(EXTERNAL).await.is_err()
            && api.get(V1BETA1).await?["metadata"]["ownerReferences"].is_array()
    );

    // An adapter that is installed later writes over the one version that it knows.
    let theirs = api
        .patch(
            V1BETA1,
            json!({"spec": {"service": {"namespace": "monitoring", "name": "adapter"}}}),
        )
        .await?;
    wait_for_log(&server, "belongs to monitoring/adapter").await?;
    api.wait_until_gone(V1BETA2).await?;
    let after = api.get(V1BETA1).await?;
    assert_eq!(
        (&after["spec"], &after["metadata"]["ownerReferences"]),
        (&theirs["spec"], &Value::Null)
    );

    api.delete(V1BETA1).await?;
    scene.wait_until_answering().await?;

    drop(server);
    let _server =
        scene.server(scene.port, &["--custom-metrics=false", "--external-metrics=true"])?;
    until("the external group", async || api.get("/apis/external.metrics.k8s.io/v1beta1").await)
        .await?;
    api.wait_until_gone(V1BETA1).await?;
    api.wait_until_gone(V1BETA2).await
}
