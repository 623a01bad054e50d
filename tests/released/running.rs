//! The routes, JSON and metric names of a server and an agent that run.

use gpuscale_lab::Lab;
use gpuscale_lab::host::pki::http_client;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::readers::server::Server;
use gpuscale_lab::sources::gpu_node::{GpuNode, Holding, StandInGpu};
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::json;

use super::*;

const CUSTOM: &str = "/apis/custom.metrics.k8s.io";
const EXTERNAL: &str = "/apis/external.metrics.k8s.io/v1beta1";
const OWN: &str = "/apis/metrics.gpuscale.dev/v1alpha1";

/// The name of each series, and of each of its labels.
fn series(page: &str) -> Lines {
    let mut lines = Lines::new();
    for (_, series) in gpuscale_core::parse::exposition::parse(page.as_bytes()) {
        let series = series.unwrap();
        lines.insert(series.name.to_owned());
        lines.extend(series.labels().map(|(label, _)| format!("{} {label}", series.name)));
    }
    lines
}

/// An engine that is read and scaled, and a pod that has no value, so that every key has one.
async fn stage(lab: &Lab) -> Result<Server> {
    lab.define_gpu_autoscalers().await?;
    let server = lab.start_server(GPUSCALE.as_ref(), &["--controller"]).await?;
    lab.register(&server).await?;
    lab.register_as(&server, "metrics.gpuscale.dev", &["v1alpha1"]).await?;
    lab.add_nodes("gpu", 1, 1, Exporter::Usual).await?;
    lab.add_nodes("bare", 1, 1, Exporter::None).await?;
    lab.simulation.set_load("default", "chat", 11.0);
    let mut unread = manifests::deployment("unread", "bare", 1, 1);
    // Its pod gets a name that stays, since that is a key of an answer.
    unread["kind"] = "StatefulSet".into();
    let mut hpa = manifests::hpa("unread", manifests::per_pod("gpu_utilization", "60"));
    hpa["spec"]["scaleTargetRef"]["kind"] = "StatefulSet".into();
    let spec = json!({"objective": {"queueWait": "2s"}, "mode": "Recommend"});
    let chat = manifests::inference("chat", "gpu", 1, lab.plane.network.free_port()?);
    for object in [chat, unread, hpa, manifests::gpu_autoscaler("chat", spec)] {
        lab.api.apply("default", object).await?;
    }
    lab.api.wait_for_values("default", "pods/*/gpu_utilization", &[11.0]).await?;
    lab.api.wait_for_values("default", "deployments.apps/chat/requests_waiting", &[3.0]).await?;
    lab.api.wait_for_reason("default", "pods/unread-0/gpu_utilization", "covers node").await?;
    Ok(server)
}

async fn keys_of_routes(server: &Server) -> Result<Lines> {
    let pods = "namespaces/default/pods/*/gpu_utilization?metricLabelSelector=app%3Dchat";
    let total = "namespaces/default/deployments.apps/chat";
    let mut lines = Lines::new();
    for path in [
        "/livez".into(),
        "/healthz".into(),
        "/readyz".into(),
        CUSTOM.into(),
        format!("{CUSTOM}/v1beta1/{pods}"),
        format!("{CUSTOM}/v1beta2/{pods}"),
        format!("{CUSTOM}/v1beta2/{total}/requests_in_flight_sum"),
        format!("{CUSTOM}/v1beta2/{total}/desired_replicas"),
        format!("{CUSTOM}/v1beta2/namespaces/default/metrics/requests_waiting"),
        format!("{EXTERNAL}/namespaces/default/requests_waiting"),
        OWN.into(),
        format!("{OWN}/gpunodes"),
        format!("{OWN}/gpupods"),
        format!("{OWN}/namespaces/default/gpuworkloads"),
        format!("{OWN}/namespaces/default/answers?metric=gpu_utilization&labelSelector="),
        format!("{OWN}/namespaces/default/answers?metric=nonsense&kind=Deployment&name=chat"),
    ] {
        lines.extend(json_keys(&format!("{path} "), &server.admin.get(&path).await?));
    }
    Ok(lines)
}

async fn keys_of_commands(lab: &Lab) -> Result<Lines> {
    let kubeconfig = lab.plane.admin_kubeconfig();
    let mut lines = Lines::new();
    for command in ["top pods", "top workloads", "top nodes", "doctor"] {
        let line = format!("{command} -o json --kubeconfig {}", kubeconfig.display());
        let output = tokio::task::spawn_blocking(move || gpuscale(&line)).await?;
        lines.extend(json_keys(&format!("{command} "), &serde_json::from_slice(&output.stdout)?));
    }
    Ok(lines)
}

/// What discovery lists. Each object of the custom metrics API has the same names, so two do.
async fn metric_names(server: &Server) -> Result<Lines> {
    let mut lines = Lines::new();
    for root in [&format!("{CUSTOM}/v1beta2"), EXTERNAL] {
        for resource in server.admin.get(root).await?["resources"].as_array().unwrap() {
            let name = resource["name"].as_str().unwrap();
            let (object, metric) = name.split_once('/').unwrap_or(("external", name));
            if ["pods", "external"].contains(&object) || !metric.to_lowercase().starts_with("dcgm")
            {
                lines.insert(format!("{object} {metric}"));
            }
        }
    }
    Ok(lines)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_server_has_every_route_key_and_metric_name() -> Result<()> {
    let lab = Lab::start(TIMING).await?;
    let server = stage(&lab).await?;
    still_offers("metric-names", &metric_names(&server).await?)?;
    until("every route and key", async || still_offers("routes", &keys_of_routes(&server).await?))
        .await?;
    until("every key of top and doctor", async || {
        still_offers("cluster-json", &keys_of_commands(&lab).await?)
    })
    .await?;
    until("every series", async || {
        let page = server.admin.get("/metrics").await?;
        still_offers("server-series", &series(page.as_str().unwrap()))
    })
    .await
}

#[tokio::test]
async fn the_agent_has_every_route_and_series() -> Result<()> {
    let node = GpuNode::new()?;
    node.set_gpus(&[StandInGpu { gpm: true, ..StandInGpu::new("GPU-a", 40) }])?;
    node.set_holdings(vec![Holding::new("default", "chat", "main", &["GPU-a"])]);
    let network = gpuscale_lab::host::network::Network::claim()?;
    let address = (network.host(), network.free_port()?).into();
    let _agent = node.start_agent(GPUSCALE.as_ref(), address)?;
    let client = http_client().no_proxy().tls_certs_only([]).build()?;
    let get = async |path: &str| {
        let response = client.get(format!("http://{address}{path}")).send().await?;
        anyhow::Ok(response.error_for_status()?.text().await?)
    };
    until("every series", async || {
        get("/livez").await?;
        get("/readyz").await?;
        let today = series(&get("/metrics").await?);
        // These come last, since they take two samples.
        ensure!(today.contains("DCGM_FI_PROF_SM_ACTIVE pod"));
        still_offers("agent-series", &today)
    })
    .await
}
