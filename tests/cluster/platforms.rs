//! `doctor` on faults of the whole cluster. A platform is staged by the state that it leaves, in a
//! lab of its own.

use anyhow::{Result, ensure};
use gpuscale_lab::Lab;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::{Value, json};

use crate::doctor::{names, pinned};
use crate::scene::{GPUSCALE, Scene, TIMING, UTIL, gpuscale, per_pod};

const APISERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";
const GKE: &str = "cloud.google.com/gke-nodepool";
const CUSTOM: &str = "custom.metrics.k8s.io";

struct Stage(Lab);

impl Stage {
    async fn expect(&self, expected: &[&str]) -> Result<()> {
        names(&self.0.plane.admin_kubeconfig(), "", expected).await
    }

    async fn label(&self, key: &str, value: Option<&str>) -> Result<()> {
        self.0
            .api
            .patch("/api/v1/nodes/gpu-0", json!({"metadata": {"labels": {key: value}}}))
            .await
            .map(drop)
    }

    async fn on_platform(&self, label: &str, expected: &str) -> Result<()> {
        self.label(label, Some("true")).await?;
        self.expect(&[expected]).await?;
        self.label(label, None).await
    }

    /// A workload with the chart's labels, which runs nothing.
    async fn component(
        &self,
        kind: &str,
        component: &str,
        pool: &str,
        containers: Value,
    ) -> Result<Value> {
        let mut workload = manifests::workload(
            kind,
            component,
            json!({"nodeSelector": {"pool": pool}, "containers": containers}),
        );
        let labels = json!({"app": component, "app.kubernetes.io/name": "gpuscale", "app.kubernetes.io/component": component});
        (workload["metadata"]["labels"], workload["spec"]["template"]["metadata"]["labels"]) =
            (labels.clone(), labels);
        workload["spec"]["strategy"] = json!({"type": "Recreate"});
        workload["spec"]
            .as_object_mut()
            .unwrap()
            .retain(|key, _| key != "strategy" || kind == "Deployment");
        self.0.api.apply("default", workload).await
    }

    async fn lead(&self, version: &str, service: &str, port: u16) -> Result<()> {
        let patch = json!({"spec": {"service": {"name": service, "port": port}}});
        self.0.api.patch(&format!("{APISERVICES}/{version}.{CUSTOM}"), patch).await.map(drop)
    }
}

#[apply(cluster_test!)]
async fn each_fault_of_the_installation_is_named_and_no_other(_: Scene) -> Result<()> {
    let stage = Stage(Lab::start(TIMING).await?);
    let (lab, api) = (&stage.0, &stage.0.api);
    lab.add_nodes("gpu", 1, 2, Exporter::None).await?;
    api.apply("default", manifests::deployment("web", "gpu", 1, 1)).await?;
    api.apply("default", pinned("web", per_pod(UTIL, "60"), 1)).await?;
    before_the_install(&stage).await?;

    let server = lab.start_server(GPUSCALE.as_ref(), &["--window=1s"]).await?;
    lab.register_as(&server, "metrics.gpuscale.dev", &["v1alpha1"]).await?;
    stage.expect(&["NotRegistered!"]).await?;
    lab.register(&server).await?;
    of_the_sources(&stage).await?;
    stage.expect(&[]).await?;

    stage.lead("v1beta1", "adapter", server.port).await?;
    stage.expect(&["SplitApi!"]).await?;
    api.delete(&format!("{APISERVICES}/v1beta1.{CUSTOM}")).await?;
    of_the_way_to_the_server(&stage).await?;

    // A CRD in the group stands in for another adapter that knows no such metric.
    api.delete(&format!("{APISERVICES}/v1beta2.{CUSTOM}")).await?;
    api.define(CUSTOM, "v1beta1", "Other").await?;
    stage.expect(&["OtherAdapter", "OtherAdapter!"]).await
}

async fn before_the_install(stage: &Stage) -> Result<()> {
    let kubeconfig = stage.0.plane.admin_kubeconfig();
    stage.label(GKE, Some("gpus")).await?;
    stage.expect(&["NotInstalled!"]).await?;
    let (_, out, _) = gpuscale(&kubeconfig, "doctor").await?;
    assert!(
        out.contains("1 of 1 offer GPUs, with GKE") && out.contains("values/gke.yaml"),
        "{out}"
    );
    assert!(gpuscale(&kubeconfig, "top").await?.2.contains("not installed"));
    stage.label(GKE, None).await?;

    stage
        .component("Deployment", "server", "none", json!([{"name": "server", "image": "s"}]))
        .await?;
    stage.expect(&["ServerNotReady!"]).await?;
    // An admission policy refuses the pods in OpenShift's words.
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let refusal = json!({"expression": "object.spec.containers[0].image != 'fixed-user'", "message": "unable to validate against any security context constraint"});
    let binding = json!({"policyName": "scc", "validationActions": ["Deny"]});
    for (kind, spec) in [
        (
            "Policy",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [refusal]}),
        ),
        ("PolicyBinding", binding),
    ] {
        let kind = format!("ValidatingAdmission{kind}");
        stage.0.api.apply("", json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "scc"}, "spec": spec})).await?;
    }
    let containers = json!([{"name": "server", "image": "fixed-user"}]);
    until("the policy to apply", async || {
        let pod = json!({"metadata": {"name": "p"}, "spec": {"containers": containers}});
        ensure!(stage.0.api.post("/api/v1/namespaces/default/pods?dryRun=All", pod).await.is_err());
        Ok(())
    })
    .await?;
    stage.component("Deployment", "server", "none", containers).await?;
    stage.expect(&["OpenShiftRefusesServer!"]).await
}

async fn of_the_sources(stage: &Stage) -> Result<()> {
    let (api, agent) = (&stage.0.api, json!([{"name": "agent", "image": "a"}]));
    stage.component("DaemonSet", "agent", "none", agent.clone()).await?;
    stage.expect(&["NoAgentPods!"]).await?;
    let told = json!([{"name": "server", "image": "s", "args": ["server", "--exporter=http://a/metrics"]}]);
    stage.component("Deployment", "server", "gpu", told).await?;
    until("the named source to count", async || {
        let (_, out, _) = gpuscale(&stage.0.plane.admin_kubeconfig(), "doctor").await?;
        ensure!(
            out.contains("1 that the server was given") && !out.contains("no agent runs"),
            "{out}"
        );
        Ok(())
    })
    .await?;
    stage
        .component("Deployment", "server", "gpu", json!([{"name": "server", "image": "s"}]))
        .await?;
    stage.component("DaemonSet", "agent", "gpu", agent).await?;
    stage.on_platform(GKE, "GkeAgentUnprivileged!").await?;
    stage.on_platform("node.openshift.io/os_id", "OpenShiftAgentUnprivileged!").await?;
    let pod = until("the agent's pod", async || {
        let pods = api.items("/api/v1/namespaces/default/pods?labelSelector=app%3Dagent").await?;
        ensure!(
            pods.first().is_some_and(|pod| pod["status"]["containerStatuses"][0]["ready"] == true)
        );
        Ok(pods[0].clone())
    })
    .await?;
    let (path, mut failing) = (
        format!(
            "/api/v1/namespaces/default/pods/{}/status",
            pod["metadata"]["name"].as_str().unwrap()
        ),
        pod["status"].clone(),
    );
    let container = &mut failing["containerStatuses"][0];
    (container["ready"], container["lastState"]) =
        (false.into(), json!({"terminated": {"exitCode": 1}}));
    api.patch(&path, json!({"status": failing})).await?;
    stage.expect(&["AgentWithoutNvml!"]).await?;
    api.patch(&path, json!({"status": pod["status"]})).await?;

    stage.0.simulation.set_fault("gpu-0", |page| {
        gpuscale_lab::sources::pages::Response::Page(page.replace("pod=", "other="))
    });
    stage.label("exporter", Some("true")).await?;
    api.delete("/apis/apps/v1/namespaces/default/daemonsets/agent").await?;
    stage.on_platform(GKE, "GkeDeviceIds!").await?;
    stage.0.simulation.set_fault("gpu-0", gpuscale_lab::sources::pages::Response::Page);
    stage.component("DaemonSet", "agent", "gpu", json!([{"name": "agent", "image": "a"}])).await?;
    stage.on_platform("nvidia.com/gpu.deploy.driver", "AgentBlocksDriverUpgrades").await
}

async fn of_the_way_to_the_server(stage: &Stage) -> Result<()> {
    let api = &stage.0.api;
    api.delete("/apis/apps/v1/namespaces/default/daemonsets/agent").await?;
    // It accepts connections and never answers, as a firewall that drops them would look.
    let silent = std::net::TcpListener::bind((stage.0.plane.network.host(), 0))?;
    stage.lead("v1beta2", "gpuscale", silent.local_addr()?.port()).await?;
    let server = json!({"name": "server", "image": "s", "ports": [{"containerPort": 8443}]});
    stage.component("Deployment", "server", "none", json!([server])).await?;
    stage.expect(&["ApiDown!"]).await?;
    stage.on_platform(GKE, "GkeFirewall!").await?;

    // The aggregator writes its own message back after each of its checks.
    let condition = json!({"type": "Available", "status": "False", "reason": "FailedDiscoveryCheck", "message": "Address is not allowed"});
    let as_on_eks = async {
        loop {
            let _ = api
                .patch(
                    &format!("{APISERVICES}/v1beta2.{CUSTOM}/status"),
                    json!({"status": {"conditions": [condition]}}),
                )
                .await;
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
    };
    tokio::select! {
        named = stage.expect(&["EksOverlay!"]) => named?,
        () = as_on_eks => {}
    }
    stage
        .component(
            "Deployment",
            "server",
            "none",
            json!([server, {"name": "istio-proxy", "image": "p"}]),
        )
        .await?;
    stage.expect(&["SidecarOnServer!"]).await
}
