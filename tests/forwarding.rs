//! Another adapter behind gpuscale, on a control plane of their own.
//!
//! With `PROMETHEUS_ADAPTER=PATH` that is prometheus-adapter itself, on a real Prometheus. Otherwise
//! a second gpuscale with an alias stands in.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use base64::prelude::*;
use gpuscale_lab::Lab;
use gpuscale_lab::host::pki::Authority;
use gpuscale_lab::host::process::Process;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::kubernetes::api::Api;
use gpuscale_lab::kubernetes::control_plane::HpaTiming;
use gpuscale_lab::nodes::manifests::{self, per_pod};
use gpuscale_lab::readers::prometheus::Prometheus;
use gpuscale_lab::sources::simulation::Exporter;
use http::Method;
use serde_json::{Value, json};
use tokio::sync::oneshot;

const GPUSCALE: &str = env!("CARGO_BIN_EXE_gpuscale");
const REGISTRATION: &str =
    "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.custom.metrics.k8s.io";
const ROOT: &str = "/apis/custom.metrics.k8s.io/v1beta1";
const THEIRS: &str = "/apis/custom.metrics.k8s.io/v1beta1/namespaces/default/pods/*/sessions?labelSelector=app%3Dchat";
const OURS: &str = "/apis/custom.metrics.k8s.io/v1beta1/namespaces/default/pods/*/gpu_utilization";
const HPA: &str = "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers/chat";

struct Scene {
    adapter: Process,
    _prometheus: Option<Prometheus>,
    lab: Lab,
    adapter_port: u16,
    /// Where the Service `default/ours` leads.
    port: u16,
}

fn spawn(lab: &Lab, program: &str, flags: &str, log: &str) -> Result<Process> {
    let mut command = Command::new(program);
    command.args(flags.split_whitespace()).env_clear().current_dir(lab.plane.folder());
    Process::spawn(&mut command, &lab.plane.folder().join(log))
}

/// Of a new service account.
async fn token(api: &Api, account: &str) -> Result<String> {
    api.apply(
        "default",
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}}),
    )
    .await?;
    let path = format!("/api/v1/namespaces/default/serviceaccounts/{account}/token");
    Ok(api.post(&path, json!({"spec": {}})).await?["status"]["token"].as_str().unwrap().into())
}

/// It serves the requests that each pod runs as `sessions`, with a certificate from `adapter-ca.crt`.
async fn start_adapter(lab: &Lab, port: u16) -> Result<(Process, Option<Prometheus>)> {
    let folder = lab.plane.folder();
    let authority = Authority::new("adapter")?;
    fs::write(folder.join("adapter-ca.crt"), authority.pem())?;
    authority.issue("adapter", None, &["adapter.default.svc"])?.write(folder, "adapter")?;
    let serving = format!(
        "--bind-address={} --secure-port={port} --tls-cert-file=adapter.crt --tls-private-key-file=adapter.key",
        lab.plane.network.host()
    );
    let Ok(program) = std::env::var("PROMETHEUS_ADAPTER") else {
        let flags = format!(
            "server {serving} --kubeconfig=admin.kubeconfig --alias=sessions=requests_running"
        );
        return Ok((spawn(lab, GPUSCALE, &flags, "adapter.log")?, None));
    };
    let pod = lab.api.items("/api/v1/namespaces/default/pods").await?.remove(0);
    let address = format!(
        "{}:{}",
        pod["status"]["podIP"].as_str().unwrap(),
        pod["spec"]["containers"][0]["ports"][0]["containerPort"]
    );
    let labels = json!({"namespace": "default", "pod": pod["metadata"]["name"]});
    let prometheus = lab.start_prometheus(json!([{"job_name": "chat", "static_configs": [{"targets": [address], "labels": labels}]}])).await?;
    let rule = json!({
        "seriesQuery": "vllm:num_requests_running",
        "resources": {"template": "<<.Resource>>"},
        "name": {"as": "sessions"},
        "metricsQuery": "sum(<<.Series>>{<<.LabelMatchers>>}) by (<<.GroupBy>>)",
    });
    let mut shadowed = rule.clone();
    shadowed["name"]["as"] = "requests_running".into();
    fs::write(folder.join("adapter.json"), json!({"rules": [rule, shadowed]}).to_string())?;
    let flags = format!(
        "{serving} --config=adapter.json --prometheus-url={} --prometheus-ca-file=ca.crt --metrics-relist-interval=5s
         --metrics-max-age=1m --lister-kubeconfig=admin.kubeconfig --authentication-kubeconfig=admin.kubeconfig
         --authorization-kubeconfig=admin.kubeconfig",
        prometheus.api.base()
    );
    Ok((spawn(lab, &program, &flags, "adapter.log")?, Some(prometheus)))
}

impl Scene {
    /// The adapter has the API, as its chart registers it.
    async fn start() -> Result<Self> {
        let timing =
            HpaTiming { period: Duration::from_secs(1), scale_down_window: Duration::ZERO };
        let lab = Lab::start(timing).await?;
        let (api, network) = (&lab.api, &lab.plane.network);
        lab.add_nodes("gpu", 1, 1, Exporter::Usual).await?;
        lab.simulation.set_load("default", "chat", 6.0);
        api.apply("default", manifests::inference("chat", "gpu", 1, network.free_port()?)).await?;
        api.wait_for_replicas("default", "chat", 1, 1).await?;
        for name in ["ours", "adapter"] {
            let spec = json!({"type": "ExternalName", "externalName": network.host()});
            api.apply("default", json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})).await?;
        }
        let subject = "system:serviceaccount:default:gpuscale";
        api.apply("", manifests::binding("ClusterRole", "cluster-admin", subject)).await?;
        let cluster = json!({"server": api.base(), "certificate-authority": lab.plane.folder().join("ca.crt")});
        lab.plane.write_kubeconfig(
            "account",
            cluster,
            json!({"token": token(api, "gpuscale").await?}),
        )?;
        let (port, adapter_port) = (network.free_port()?, network.free_port()?);
        let (adapter, _prometheus) = start_adapter(&lab, adapter_port).await?;
        let registration = json!({
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {
                "name": "v1beta1.custom.metrics.k8s.io",
                "labels": {"app.kubernetes.io/managed-by": "Helm"},
                "annotations": {"cert-manager.io/inject-ca-from": "default/adapter-root-cert"},
            },
            "spec": {
                "group": "custom.metrics.k8s.io",
                "version": "v1beta1",
                "groupPriorityMinimum": 100,
                "versionPriority": 100,
                "service": {"namespace": "default", "name": "adapter", "port": adapter_port},
                "insecureSkipTLSVerify": true,
            },
        });
        api.apply("", registration).await?;
        until("the adapter's value", async || {
            ensure!(api.items(THEIRS).await?[0]["value"] == "6");
            Ok(())
        })
        .await?;
        Ok(Self { adapter, _prometheus, lab, adapter_port, port })
    }

    fn server(&self, port: u16, flags: &str) -> Result<Process> {
        let flags = format!(
            "server --kubeconfig=account.kubeconfig --service=default/ours:{} --bind-address={} --secure-port={port}
             --forward-to=default/adapter:{} {flags}",
            self.port,
            self.lab.plane.network.host(),
            self.adapter_port
        );
        spawn(&self.lab, GPUSCALE, &flags, &format!("{port}.log"))
    }

    async fn wait_for_owner(&self, name: &str) -> Result<Value> {
        until(&format!("{name} to have the API"), async || {
            let registration = self.lab.api.get(REGISTRATION).await?;
            ensure!(registration["spec"]["service"]["name"] == name, "{registration}");
            Ok(registration)
        })
        .await
    }

    async fn wait_until_hpa_sees(&self, metrics: &[&str]) -> Result<()> {
        let mut hpa = manifests::hpa("chat", Value::Null);
        hpa["spec"]["maxReplicas"] = 1.into();
        hpa["spec"]["metrics"] = metrics.iter().map(|name| per_pod(name, "10")).collect();
        self.lab.api.apply("default", hpa).await?;
        until("the HPA's values", async || {
            let current = self.lab.api.get(HPA).await?["status"]["currentMetrics"].take();
            let has_6 =
                |position: usize| current[position]["pods"]["current"]["averageValue"] == "6";
            ensure!((0..metrics.len()).all(has_6) && current[metrics.len()].is_null(), "{current}");
            Ok(())
        })
        .await
    }

    /// What it says, having failed.
    async fn failing_helm_test(&self) -> Result<String> {
        let mut test = Command::new(GPUSCALE);
        test.args(["helm-test", "default/ours"])
            .env_clear()
            .env("KUBECONFIG", self.lab.plane.admin_kubeconfig());
        let output = tokio::task::spawn_blocking(move || test.output()).await??;
        ensure!(!output.status.success(), "it has passed");
        Ok(String::from_utf8(output.stderr)?)
    }

    async fn doctor(&self) -> Result<String> {
        let mut command = Command::new(GPUSCALE);
        command
            .args(["doctor", "--kubeconfig=admin.kubeconfig"])
            .current_dir(self.lab.plane.folder());
        let output = tokio::task::spawn_blocking(move || command.env_clear().output()).await??;
        Ok(String::from_utf8(output.stdout)?)
    }
}

#[tokio::test]
async fn one_hpa_has_a_metric_from_each_and_no_request_fails_while_the_api_changes_hands()
-> Result<()> {
    let scene = Scene::start().await?;
    let api = scene.lab.api.clone();
    let before = api.get(REGISTRATION).await?;
    let (stop, mut stopped) = oneshot::channel::<()>();
    let asking = tokio::spawn(async move {
        let mut answers = 0;
        while stopped.try_recv() == Err(oneshot::error::TryRecvError::Empty) {
            ensure!(api.items(THEIRS).await?[0]["value"] == "6");
            answers += 1;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(answers)
    });

    let mut server =
        scene.server(scene.port, "--forward-ca-file=adapter-ca.crt --shutdown-delay=5s")?;
    let taken = scene.wait_for_owner("ours").await?;
    assert!(taken["metadata"]["annotations"]["cert-manager.io/inject-ca-from"].is_null());
    scene.wait_until_hpa_sees(&["sessions", "gpu_utilization"]).await?;
    let listed = scene.lab.api.get(ROOT).await?.to_string();
    assert!(listed.contains("\"pods/sessions\"") && listed.contains("\"pods/gpu_utilization\""));
    let report = scene.doctor().await?;
    assert!(report.contains("sessions is answered by the adapter behind gpuscale"), "{report}");

    // As in a rolling update, the old replica answers until the new one has given the API back.
    scene.wait_until_hpa_sees(&["sessions"]).await?;
    let next = scene.server(
        scene.lab.plane.network.free_port()?,
        "--forward-ca-file=adapter-ca.crt --custom-metrics=false",
    )?;
    until("the way back", async || {
        ensure!(next.log().contains("given back"));
        Ok(())
    })
    .await?;
    server.signal("TERM")?;
    server.ended().await?;
    let after = scene.wait_for_owner("adapter").await?;
    for part in ["/spec", "/metadata/annotations", "/metadata/labels"] {
        assert_eq!(after.pointer(part), before.pointer(part));
    }
    scene.wait_until_hpa_sees(&["sessions"]).await?;
    drop(stop);
    let answers: Result<u32> = asking.await?;
    assert!(answers? > 20);
    Ok(())
}

#[tokio::test]
async fn an_adapter_that_it_cannot_verify_keeps_the_api_and_helm_test_names_it() -> Result<()> {
    let scene = Scene::start().await?;
    let server = scene.server(scene.port, "")?;
    until("the warning", async || {
        let log = server.log();
        ensure!(
            log.lines()
                .any(|it| it.contains("stays with its adapter") && it.contains("certificate")),
            "{log}"
        );
        Ok(())
    })
    .await?;
    scene.wait_for_owner("adapter").await?;

    let began = Instant::now();
    let complaint = scene.failing_helm_test().await?;
    assert!(complaint.contains("belongs to default/adapter"), "{complaint}");
    assert!(began.elapsed() < Duration::from_secs(55), "it has waited as for a server that starts");
    Ok(())
}

#[tokio::test]
async fn the_way_back_outlasts_an_upgrade_of_the_adapter_and_helm_test_fails_with_no_source()
-> Result<()> {
    let scene = Scene::start().await?;
    let api = &scene.lab.api;
    let before = api.get(REGISTRATION).await?;
    let no_source = format!("--direct-reads=false --exporter={}/none", api.base());
    let server =
        scene.server(scene.port, &format!("--forward-ca-file=adapter-ca.crt {no_source}"))?;
    let way_back = |it: Value| it["metadata"]["annotations"]["gpuscale.dev/way-back"].clone();
    let first = way_back(scene.wait_for_owner("ours").await?);
    until("the names that have changed hands", async || {
        let is_it = |it: &str| it.contains("now answers them") && it.contains("requests_running");
        ensure!(server.log().lines().any(is_it));
        Ok(())
    })
    .await?;

    api.patch(REGISTRATION, json!({"spec": {"service": before["spec"]["service"]}})).await?;
    assert_eq!(way_back(scene.wait_for_owner("ours").await?), first);
    let complaint = scene.failing_helm_test().await?;
    assert!(complaint.contains("reads no agent, exporter or Prometheus"), "{complaint}");
    Ok(())
}

#[tokio::test]
async fn the_callers_rights_come_first_and_a_stalled_adapter_holds_up_only_its_own_names()
-> Result<()> {
    let scene = Scene::start().await?;
    let (api, network) = (&scene.lab.api, &scene.lab.plane.network);
    let _server = scene.server(scene.port, "--forward-ca-file=adapter-ca.crt")?;
    scene.wait_for_owner("ours").await?;
    let secret = api.get("/api/v1/namespaces/default/secrets/ours-tls").await?;
    let authority: k8s_openapi::ByteString =
        serde_json::from_value(secret["data"]["ca.crt"].clone())?;
    let direct = Api::resolving(
        "ours.default.svc",
        (network.host(), scene.port).into(),
        &String::from_utf8(authority.0)?,
    )?;
    let rules = json!([{"apiGroups": ["custom.metrics.k8s.io"], "resources": ["pods/sessions"], "verbs": ["get"]}]);
    api.apply("default", manifests::role("Role", "sessions", rules)).await?;
    api.apply(
        "default",
        manifests::binding("Role", "sessions", "system:serviceaccount:default:tenant"),
    )
    .await?;
    let token = token(api, "tenant").await?;
    let status = async |path: &str| {
        let request = direct.request(Method::GET, path).bearer_auth(&token);
        Api::send(request).await.unwrap().0.as_u16()
    };
    until("its right", async || {
        ensure!(status(THEIRS).await == 200);
        Ok(())
    })
    .await?;
    for path in [
        "namespaces/kube-system/pods/*/sessions",
        "namespaces/default/pods/*/other",
        "nodes/*/sessions",
    ] {
        assert_eq!(status(&format!("{ROOT}/{path}")).await, 403, "{path}");
    }

    scene.adapter.signal("STOP")?;
    let stalled =
        futures::future::join_all((0..40).map(|_| Api::send(api.request(Method::GET, THEIRS))));
    let mut stalled = std::pin::pin!(stalled);
    tokio::select! {
        _ = &mut stalled => panic!("its own answers have waited for the adapter"),
        own = async { anyhow::Ok((api.items(OURS).await?, api.get(ROOT).await?)) } => {
            let (values, listed) = own?;
            assert!(values[0]["value"] == "6" && listed.to_string().contains("pods/sessions"));
        }
    }
    for answer in stalled.await {
        let (status, body) = answer?;
        assert!(status == 503 && body.to_string().contains("no answer within 10 s"), "{body}");
    }
    Ok(())
}

/// The test stands in for an operator that watches its APIService, as KEDA's does.
#[tokio::test]
async fn an_adapter_that_goes_on_writing_its_own_ca_gets_its_api_back_for_good() -> Result<()> {
    let scene = Scene::start().await?;
    let api = &scene.lab.api;
    let server = scene.server(scene.port, "--forward-ca-file=adapter-ca.crt")?;
    scene.wait_for_owner("ours").await?;
    let own = BASE64_STANDARD.encode(fs::read(scene.lab.plane.folder().join("adapter-ca.crt"))?);
    until("the way back", async || {
        let mut registration = api.get(REGISTRATION).await?;
        if registration["spec"]["service"]["name"] == "adapter" {
            return Ok(());
        }
        let version = registration["metadata"]["resourceVersion"].take();
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"caBundle": own}});
        api.patch(REGISTRATION, patch).await?;
        anyhow::bail!("it is still gpuscale's")
    })
    .await?;
    until("the reason, and the adapter's value", async || {
        ensure!(server.log().contains("would write its own CA"));
        ensure!(api.items(THEIRS).await?[0]["value"] == "6");
        Ok(())
    })
    .await?;
    scene.wait_for_owner("adapter").await.map(drop)
}
