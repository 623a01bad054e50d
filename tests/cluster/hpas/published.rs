//! The metrics of 18 HPAs from vendors' and projects' examples, and from reports.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use gpuscale_api::quantity::quantity;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::nodes::manifests::{self, per_pod};
use gpuscale_lab::sources::pages::Response;
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::{Value, json};

use crate::doctor::pinned;
use crate::scene::{Cluster, Scene};

/// Besides `cuda_test_gpu_avg`, which every test's server has.
const ALIASES: [&str; 4] = [
    "--alias=DCGM_FI_DEV_GPU_UTIL_AVG=DCGM_FI_DEV_GPU_UTIL",
    "--alias=gpu_utilization_percent=gpu_utilization",
    "--alias=avg_time_queue_us=nv_inference_queue_duration_us/nv_inference_request_success",
    "--alias=triton:queue_compute:ratio=nv_inference_queue_duration_us/nv_inference_compute_infer_duration_us",
];

fn of_object(kind: &str, name: &str, metric: &str) -> Value {
    let described = json!({"apiVersion": "v1", "kind": kind, "name": name});
    json!({"type": "Object", "object": {"describedObject": described, "metric": {"name": metric}, "target": {"type": "Value", "value": "1"}}})
}

fn external(metric: &str, labels: Value) -> Value {
    json!({"type": "External", "external": {"metric": {"name": metric, "selector": {"matchLabels": labels}}, "target": {"type": "AverageValue", "averageValue": "1"}}})
}

/// Each of its 20 requests a second waits 50 ms and computes for 25.
fn triton(seconds: f64) -> String {
    let ended = (20.0 * seconds).floor();
    let counter = |(name, each): (&str, f64)| {
        format!(
            "# TYPE nv_inference_{name} counter\nnv_inference_{name}{{model=\"m\",version=\"1\"}} {}\n",
            each * ended
        )
    };
    let counters = [
        ("request_success", 1.0),
        ("queue_duration_us", 5e4),
        ("compute_infer_duration_us", 2.5e4),
    ];
    counters.map(counter).concat()
        + "nv_inference_pending_request_count{model=\"m\",version=\"1\"} 1\n"
}

impl Scene {
    /// One HPA with all these metrics must see each, within 5%.
    async fn hpa_sees(&self, app: &str, expected: &[(Value, f64)]) -> Result<()> {
        let mut hpa = pinned(app, Value::Null, 1);
        hpa["spec"]["metrics"] = expected.iter().map(|(metric, _)| metric.clone()).collect();
        self.apply(hpa).await?;
        let path =
            format!("/apis/autoscaling/v2/namespaces/{}/horizontalpodautoscalers/{app}", self.name);
        until("the HPA to see them all", async || {
            let status = self.api.get(&path).await?["status"].take();
            for (position, (metric, value)) in expected.iter().enumerate() {
                let kind = metric["type"].as_str().unwrap().to_lowercase();
                let current = &status["currentMetrics"][position][kind]["current"];
                let seen = current["averageValue"]
                    .as_str()
                    .or(current["value"].as_str())
                    .and_then(quantity);
                ensure!(
                    seen.is_some_and(|it| (it / value - 1.0).abs() < 0.05),
                    "{metric} is not {value}: {status}"
                );
            }
            Ok(())
        })
        .await
    }
}

/// The two that are in `autoscaling/v2beta1` stand as `migrate` writes them.
#[apply(cluster_test!)]
async fn all_18_get_the_right_value_5_of_them_with_an_alias(scene: Scene) -> Result<()> {
    let cluster = Arc::new(Cluster::start_with(&ALIASES).await?);
    let (llm, vision) =
        (Scene::new(cluster.clone(), &scene.name).await?, Scene::new(cluster, "vision").await?);
    for scene in [&llm, &vision] {
        scene.nodes(1, 1, Exporter::Usual).await?;
        scene.deploy_engines("model", 1, 40.0).await?;
    }
    llm.apply(manifests::service("model", 80)).await?;
    let simulation = &llm.lab().simulation;
    let page =
        "vllm:num_requests_running 3\nvllm:num_requests_waiting 1\nvllm:kv_cache_usage_perc 0.1\n";
    simulation.set_fault(&llm.pod_names("model").await?[0], |_| Response::Page(page.into()));
    let began = Instant::now();
    simulation.set_fault(&vision.pod_names("model").await?[0], move |_| {
        Response::Page(triton(began.elapsed().as_secs_f64()))
    });
    simulation.set_fault(&format!("{}-0", llm.name), |page| {
        let used = page.lines().find(|line| line.starts_with("DCGM_FI_DEV_FB_USED{")).unwrap();
        let labels = &used[used.find('{').unwrap()..=used.find('}').unwrap()];
        let fields =
            [("DEV_GPU_UTIL", 40.0), ("PROF_GR_ENGINE_ACTIVE", 0.4), ("DEV_FB_FREE", 3000.0)];
        Response::Page(
            fields.map(|(field, value)| format!("DCGM_FI_{field}{labels} {value}\n")).concat(),
        )
    });

    let pods = |metric| per_pod(metric, "1");
    let expected = [
        (pods("DCGM_FI_DEV_FB_FREE"), 3000.0),
        (external("dcgm_fi_prof_gr_engine_active", json!({})), 0.4),
        (pods("DCGM_FI_DEV_GPU_UTIL"), 40.0),
        (of_object("Service", "dcgm-exporter", "DCGM_FI_DEV_GPU_UTIL"), 40.0),
        (pods("dcgm_fi_dev_gpu_util"), 40.0),
        (of_object("Namespace", &llm.name, "vllm_num_requests_waiting"), 1.0),
        (pods("vllm_num_requests_running"), 3.0),
        (pods("num_requests_running"), 3.0),
        (of_object("Service", "model", "gpu_cache_usage_perc"), 0.1),
        (pods("prometheus.googleapis.com|vllm:num_requests_waiting|gauge"), 1.0),
        (pods("prometheus.googleapis.com|dcgm_fi_dev_gpu_util|unknown"), 40.0),
        (external("external.googleapis.com|prometheus|DCGM_FI_DEV_GPU_UTIL", json!({})), 40.0),
        (
            external(
                "kubernetes.io|container|accelerator|duty_cycle",
                json!({"resource.labels.namespace_name": llm.name}),
            ),
            40.0,
        ),
        (of_object("Service", "model", "cuda_test_gpu_avg"), 40.0),
        (of_object("Service", "model", "DCGM_FI_DEV_GPU_UTIL_AVG"), 40.0),
        (pods("gpu_utilization_percent"), 40.0),
    ];
    llm.hpa_sees("model", &expected).await?;
    let of_triton =
        [(pods("avg_time_queue_us"), 50_000.0), (pods("triton:queue_compute:ratio"), 2.0)];
    vision.hpa_sees("model", &of_triton).await
}
