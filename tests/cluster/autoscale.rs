//! `gpuscale autoscale`. What it prints is given to the real API server.

use anyhow::{Result, ensure};
use gpuscale_lab::host::wait::until;
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::{Value, json};

use crate::controller::status_with;
use crate::scene::{Scene, gpuscale, per_pod};

impl Scene {
    async fn run_autoscale(&self, line: &str) -> Result<(i32, String, String)> {
        let line = format!("autoscale -n {} {line}", self.name);
        gpuscale(&self.lab().plane.admin_kubeconfig(), &line).await
    }

    /// Gives the spec as the API server has stored it, and the notes.
    async fn apply_proposal(&self, line: &str) -> Result<(Value, String)> {
        let (status, manifest, notes) = self.run_autoscale(line).await?;
        ensure!(status == 0, "{line}: {notes}");
        let lines =
            Vec::from_iter(manifest.lines().skip_while(|it| !it.contains("scaleTargetRef")));
        let is_explained = |pair: &[&str]| pair.iter().any(|line| line.starts_with("  # "));
        ensure!(lines.windows(2).all(is_explained), "{manifest}");
        Ok((self.api.apply_yaml(&self.name, &manifest).await?["spec"].take(), notes))
    }

    /// With no replicas, so that only its template tells what it is.
    async fn define(&self, name: &str, container: Value) -> Result<()> {
        let mut deployment = manifests::deployment(name, &self.name, 0, 1);
        for (field, value) in container.as_object().unwrap() {
            deployment["spec"]["template"]["spec"]["containers"][0][field] = value.clone();
        }
        self.apply(deployment).await.map(drop)
    }
}

#[apply(cluster_test!)]
async fn each_kind_of_engine_gets_its_goal_and_is_told_what_it_lacks(scene: Scene) -> Result<()> {
    let slots = json!([{"name": "OLLAMA_NUM_PARALLEL", "value": "3"}]);
    for (name, container, flags, goal, note) in [
        (
            "no",
            json!({"image": "vllm/vllm-openai"}),
            "",
            json!({"objective": {"firstToken": "2500ms", "timePerToken": "50ms", "percentile": 99}}),
            "readinessProbe",
        ),
        (
            "1e3",
            json!({"command": ["sh", "-c", "python -m sglang.launch_server --model-path x"]}),
            "--min 0",
            json!({"objective": {"firstToken": "2s", "timePerToken": "60ms", "percentile": 99}}),
            "only with --enable-metrics",
        ),
        (
            "llama",
            json!({"image": "ggml-org/llama.cpp:server"}),
            "--min 0 --max 2",
            json!({"objective": {"queueWait": "2s", "percentile": 99}, "maxReplicas": 2}),
            "only behind a gateway",
        ),
        (
            "ollama",
            json!({"image": "ollama/ollama", "env": slots}),
            "--gateway models",
            json!({"concurrency": 3, "gateway": {"name": "models"}, "minReplicas": 1}),
            "expose --shared models",
        ),
        (
            "plain",
            json!({}),
            "--min 3",
            json!({"target": {"metric": "gpu_utilization", "averageValue": 60}, "maxReplicas": 6}),
            "preStop",
        ),
    ] {
        scene.define(name, container).await?;
        let (spec, notes) = scene.apply_proposal(&format!("deploy/{name} {flags}")).await?;
        assert!(goal.as_object().unwrap().iter().all(|(key, it)| spec[key] == *it), "{spec}");
        assert!(spec["scaleTargetRef"]["name"] == name && notes.contains(note), "{name}: {notes}");
    }
    Ok(())
}

#[apply(cluster_test!)]
async fn it_starts_from_the_hpa_and_says_that_this_must_go(scene: Scene) -> Result<()> {
    let total = |name: &str| {
        let object = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
        let target = json!({"type": "AverageValue", "averageValue": "70"});
        let metric = json!({"name": "gpu_utilization_sum"});
        json!({"type": "Object", "object": {"describedObject": object, "metric": metric, "target": target}})
    };
    for (name, metric, target) in [
        (
            "pods",
            per_pod("jobs_queued", "1500m"),
            json!({"metric": "jobs_queued", "averageValue": 1.5}),
        ),
        ("total", total("total"), json!({"metric": "gpu_utilization", "averageValue": 70})),
        ("other", total("total"), json!({"metric": "gpu_utilization", "averageValue": 60})),
    ] {
        scene.define(name, json!({})).await?;
        let mut hpa = manifests::hpa(name, metric);
        hpa["spec"]["minReplicas"] = 2.into();
        scene.apply(hpa).await?;
        let (status, _, error) = scene.run_autoscale(&format!("deployment/{name} --max 1")).await?;
        assert!(status == 1 && error.contains("minReplicas 2 would be over"), "{error}");
        let (spec, notes) = scene.apply_proposal(&format!("deployment/{name}")).await?;
        assert_eq!([&spec["minReplicas"], &spec["maxReplicas"]], [2, 20]);
        assert_eq!(spec["target"], target);
        assert!(notes.contains(&format!("kubectl delete -n {} hpa/{name}", scene.name)), "{notes}");
    }
    Ok(())
}

#[apply(cluster_test!)]
async fn a_running_engine_is_known_by_its_page_and_the_controller_takes_the_result(
    scene: Scene,
) -> Result<()> {
    scene.nodes(1, 2, Exporter::Usual).await?;
    scene.deploy_engines("chat", 1, 2.0).await?;
    let (status, manifest, _) = scene.run_autoscale("deployment/chat").await?;
    ensure!(status == 0 && manifest.contains("# vLLM"), "{manifest}");
    let path = format!("/apis/gpuscale.dev/v1alpha1/namespaces/{}/gpuautoscalers", scene.name);
    assert!(scene.api.items(&path).await?.is_empty());
    let (_, notes) =
        until("it to be applied", async || scene.apply_proposal("deployment/chat").await).await?;
    assert!(!notes.contains("preStop"), "{notes}");
    status_with(&scene.api, &scene.name, "chat", "lastDecision").await.map(drop)
}

#[apply(cluster_test!)]
async fn what_cannot_work_is_refused_with_its_cause(scene: Scene) -> Result<()> {
    scene.define("cpu", json!({"resources": {}})).await?;
    scene.define("taken", json!({})).await?;
    scene.apply_proposal("Deployment.apps/taken").await?;
    for (line, expected, cause) in [
        ("deployment/cpu", 1, "nothing to scale cpu on"),
        ("deployment/taken", 1, "kubectl edit"),
        ("sts/cpu", 1, "cannot read StatefulSet cpu"),
        ("rollout.unknown.test/cpu", 1, "cannot read rollout cpu"),
        ("deployment/../../secrets", 1, "cannot read Deployment"),
        ("cpu", 2, "expected deployment/NAME"),
        ("daemonset/cpu", 2, "expected deployment/NAME"),
        ("deployment/cpu --gateway A", 2, "begins with a letter"),
        ("deployment/cpu --max 0", 2, "--max"),
    ] {
        let (status, out, error) = scene.run_autoscale(line).await?;
        assert!(status == expected && out.is_empty() && error.contains(cause), "{line}: {error}");
    }
    Ok(())
}
