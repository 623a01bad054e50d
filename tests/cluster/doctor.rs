//! `doctor`, `top` and `migrate` on the faults of one namespace.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use gpuscale_lab::host::wait::until;
use gpuscale_lab::kubernetes::api::Api;
use gpuscale_lab::nodes::manifests::{self, gpu_autoscaler};
use gpuscale_lab::sources::pages::Response;
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::{Value, json};

use crate::scaling::of_object;
use crate::scene::{Scene, UTIL, gpuscale, per_pod};

/// Waits until `doctor` names exactly these faults and warnings. A fault is written with a "!".
pub async fn names(kubeconfig: &Path, arguments: &str, expected: &[&str]) -> Result<()> {
    until(&format!("doctor {arguments} to name {expected:?}"), async || {
        let (status, out, error) =
            gpuscale(kubeconfig, &format!("doctor -o json {arguments}")).await?;
        let report: Value = serde_json::from_str(&out).map_err(|_| anyhow::anyhow!(error))?;
        let checks = report["sections"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|it| it["checks"].as_array().unwrap());
        let mut found = BTreeSet::new();
        for check in checks.filter(|it| it["status"] == "broken" || it["status"] == "warning") {
            ensure!(check["fix"].is_string(), "{check}");
            found.insert(format!(
                "{}{}",
                check["code"].as_str().unwrap(),
                if check["status"] == "broken" { "!" } else { "" }
            ));
        }
        ensure!(
            found.iter().eq(expected)
                && status == i32::from(expected.iter().any(|it| it.ends_with('!'))),
            "{status}: {report}"
        );
        Ok(())
    })
    .await
}

/// An HPA that cannot change the replicas, so that the scene stays as it is staged.
pub fn pinned(app: &str, metric: Value, replicas: u64) -> Value {
    let mut hpa = manifests::hpa(app, metric);
    (hpa["spec"]["minReplicas"], hpa["spec"]["maxReplicas"]) = (replicas.into(), replicas.into());
    hpa
}

async fn expect(scene: &Scene, cases: &[(&str, &str)]) -> Result<()> {
    for (app, code) in cases {
        names(&scene.lab().plane.admin_kubeconfig(), &format!("-n {} {app}", scene.name), &[code])
            .await?;
    }
    Ok(())
}

#[apply(cluster_test!)]
async fn each_broken_link_is_named_and_no_other(scene: Scene) -> Result<()> {
    let (util, simulation) = (|| per_pod(UTIL, "60"), &scene.lab().simulation);
    for (app, exporter, gpus, metric) in [
        ("typo", Exporter::Usual, 1, per_pod("gpu_utilisation", "60")),
        ("cpu-only", Exporter::Usual, 0, util()),
        ("bare", Exporter::None, 1, util()),
        ("dead", Exporter::Usual, 1, util()),
        ("nameless", Exporter::NamesNoPods, 1, util()),
        ("old", Exporter::NoProfiling, 1, per_pod("DCGM_FI_PROF_GR_ENGINE_ACTIVE", "0.6")),
        ("starved", Exporter::Usual, 3, util()),
    ] {
        let pool = format!("{}-{app}", scene.name);
        scene.lab().add_nodes(&pool, 1, 2, exporter).await?;
        scene.apply(manifests::deployment(app, &pool, 1, gpus)).await?;
        scene.apply(pinned(app, metric, 1)).await?;
    }
    simulation.kill_exporter(&format!("{}-dead-0", scene.name));
    scene.nodes(1, 4, Exporter::Usual).await?;
    scene.deploy("zero", 0, 1, 0.0).await?;
    scene.deploy_engines("denied", 1, 1.0).await?;
    let mut meshed = manifests::inference("meshed", &scene.name, 1, scene.port()?);
    meshed["spec"]["template"]["spec"]["containers"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "istio-proxy", "image": "proxy"}));
    scene.apply(meshed).await?;
    scene.wait_for_replicas("meshed", 1).await?;
    let deny = json!({"podSelector": {}, "policyTypes": ["Ingress"]});
    scene.apply(json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "deny"}, "spec": deny})).await?;
    simulation.set_fault(&scene.pod_names("denied").await?[0], |_| Response::Hang);
    simulation.set_fault(&scene.pod_names("meshed").await?[0], |_| Response::Reset);
    for app in ["zero", "missing", "denied", "meshed"] {
        scene.apply(pinned(app, per_pod("requests_in_flight", "6"), 1)).await?;
    }
    expect(
        &scene,
        &[
            ("typo", "UnknownMetric!"),
            ("cpu-only", "NoGpu!"),
            ("bare", "NoSource!"),
            ("dead", "Unreadable!"),
            ("nameless", "NamesNoPods!"),
            ("old", "Unsupported!"),
            ("starved", "PendingForGpus!"),
            ("zero", "ScaledToZero!"),
            ("missing", "NoTarget!"),
            ("denied", "NetworkPolicy!"),
            ("meshed", "StrictMtls!"),
        ],
    )
    .await
}

#[apply(cluster_test!)]
async fn each_warning_is_named_and_no_other(scene: Scene) -> Result<()> {
    scene.nodes(2, 8, Exporter::Usual).await?;
    let (value, average) = (
        json!({"type": "Value", "value": "60"}),
        json!({"type": "AverageValue", "averageValue": "60"}),
    );
    let util = || per_pod(UTIL, "60");
    for (app, metric) in [
        ("ratio", per_pod("DCGM_FI_PROF_GR_ENGINE_ACTIVE", "80")),
        ("high", per_pod(UTIL, "95")),
        ("low", per_pod("gpu_utilization", "0.8")),
        (
            "total",
            of_object("apps/v1", "Deployment", "total", "gpu_utilization_sum", value.clone()),
        ),
        ("mean", of_object("apps/v1", "Deployment", "mean", "gpu_utilization", average)),
        ("service", of_object("v1", "Service", "dcgm-exporter", UTIL, value)),
        ("twice", util()),
        ("synced", util()),
    ] {
        scene.apply(manifests::deployment(app, &scene.name, 1, 1)).await?;
        scene.apply(pinned(app, metric, 1)).await?;
    }
    for (app, metric) in [("memory", per_pod("gpu_memory_used_mib", "9000")), ("llm", util())] {
        scene.deploy_engines(app, 1, 3.0).await?;
        scene.apply(pinned(app, metric, 1)).await?;
    }
    scene
        .apply(gpu_autoscaler("twice", json!({"target": {"metric": UTIL, "averageValue": 60}})))
        .await?;
    let sync = format!(
        "/apis/apps/v1/namespaces/{}/deployments/synced?fieldManager=argocd-controller&force=true",
        scene.name
    );
    let request = scene
        .api
        .request(http::Method::PATCH, &sync)
        .header("content-type", "application/apply-patch+yaml");
    assert_eq!(
        Api::send(request.body(manifests::deployment("synced", &scene.name, 1, 1).to_string()))
            .await?
            .0,
        200
    );
    let pool = format!("{}-small", scene.name);
    scene.lab().add_nodes(&pool, 1, 1, Exporter::Usual).await?;
    scene.apply(manifests::deployment("scarce", &pool, 2, 1)).await?;
    scene.apply(pinned("scarce", util(), 2)).await?;

    scene.apply(manifests::deployment("sleepy", &scene.name, 1, 1)).await?;
    let total = json!({"type": "AverageValue", "averageValue": "60"});
    let total = of_object("apps/v1", "Deployment", "sleepy", "gpu_utilization_sum", total);
    let mut sleepy = pinned("sleepy", total, 1);
    sleepy["spec"]["minReplicas"] = 0.into();
    // A new pod's first readings are 0, and the HPA would take it away on those.
    sleepy["spec"]["behavior"]["scaleDown"] = json!({"selectPolicy": "Disabled"});
    scene.load("sleepy", 50.0);
    scene.apply(sleepy).await?;
    let mut counted = manifests::inference("counted", &scene.name, 1, scene.port()?);
    counted["spec"]["template"]["metadata"]["annotations"]["gpuscale.dev/requests-in-flight"] =
        "vllm:request_success_total{engine=\"0\"}".into();
    scene.apply(counted).await?;
    scene.apply(pinned("counted", per_pod("requests_in_flight", "6"), 1)).await?;
    expect(
        &scene,
        &[
            ("ratio", "TargetNeverCrossed"),
            ("high", "TargetNeverCrossed"),
            ("low", "TargetAlwaysCrossed"),
            ("total", "ValueOfTotal"),
            ("mean", "AverageOfAverage"),
            ("service", "ExporterService"),
            ("twice", "TwoAutoscalers"),
            ("synced", "GitOpsWritesReplicas"),
            ("memory", "MemoryNeverFreed"),
            ("llm", "UtilizationOfLlm"),
            ("scarce", "PendingForGpus"),
            ("sleepy", "NothingWakesIt"),
            ("counted", "CounterAsGauge"),
        ],
    )
    .await
}

#[apply(cluster_test!)]
async fn it_names_those_who_hold_the_gpus_as_far_as_the_caller_may_see(scene: Scene) -> Result<()> {
    scene.nodes(1, 4, Exporter::Usual).await?;
    scene.deploy("notebook", 1, 3, 0.0).await?;
    scene.apply(manifests::deployment("web", &scene.name, 2, 1)).await?;
    scene.apply(pinned("web", per_pod(UTIL, "60"), 2)).await?;
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]);
    scene.apply(manifests::role("Role", "viewer", rules)).await?;
    scene.apply(manifests::binding("Role", "viewer", "neighbour")).await?;
    let says = async |kubeconfig: &Path, parts: &[&str]| {
        until(parts[0], async || {
            let (_, out, _) = gpuscale(kubeconfig, &format!("doctor -n {}", scene.name)).await?;
            ensure!(parts.iter().all(|part| out.contains(part)), "{out}");
            Ok(())
        })
        .await
    };
    let holder = format!("In {0}, GPUs are held by deployment/notebook in {0} (3", scene.name);
    let tenant = scene.lab().plane.kubeconfig("neighbour", None)?;
    says(&tenant, &[&holder, "You cannot see the other", "priorityClassName: gpu-serving"]).await?;
    says(&scene.lab().plane.admin_kubeconfig(), &["  GPUs are held by deployment/"]).await
}

#[apply(cluster_test!)]
async fn a_rollout_that_waits_for_its_own_gpus_is_given_a_cure_that_works(
    scene: Scene,
) -> Result<()> {
    scene.nodes(1, 2, Exporter::Usual).await?;
    scene.deploy("web", 2, 1, 50.0).await?;
    scene.apply(pinned("web", per_pod(UTIL, "60"), 2)).await?;
    let path = format!("/apis/apps/v1/namespaces/{}/deployments/web", scene.name);
    let template = json!({"metadata": {"annotations": {"version": "2"}}});
    scene.api.patch(&path, json!({"spec": {"template": template}})).await?;
    let kubeconfig = scene.lab().plane.admin_kubeconfig();
    let cure = until("the cure", async || {
        let (_, out, _) = gpuscale(&kubeconfig, &format!("doctor -n {}", scene.name)).await?;
        ensure!(out.contains("Its rollout is stuck") && !out.contains("Add GPU nodes"), "{out}");
        let (_, patch) = out.split_once("deployment/web -p '").context("a command")?;
        Ok(serde_json::from_str(patch.split('\'').next().context("a patch")?)?)
    })
    .await?;
    scene.api.patch(&path, cure).await?;
    until("the rollout to end", async || {
        let status = &scene.api.get(&path).await?["status"];
        let counts = ["replicas", "updatedReplicas", "availableReplicas"];
        ensure!(counts.iter().all(|count| status[count] == 2), "{status}");
        Ok(())
    })
    .await
}

/// Ages depend on the moment, and what the scheduler says on the other tests' nodes.
fn timeless(text: &str) -> String {
    let same_words = |line: &str| match line.split_once("Pending: 0/") {
        Some((start, rest)) if rest.contains("Insufficient nvidia.com/gpu") => {
            format!("{start}Pending: 0/1 nodes are available: 1 Insufficient nvidia.com/gpu.\n")
        }
        _ => line.to_owned(),
    };
    (0..10).fold(text.split_inclusive('\n').map(same_words).collect(), |text: String, age| {
        text.replace(&format!(" {age}s"), " 1s").replace(&format!("most {age} s"), "most 1 s")
    })
}

/// The manual holds the snapshots.
#[apply(cluster_test!)]
async fn a_user_of_one_namespace_sees_what_the_manual_shows(scene: Scene) -> Result<()> {
    let scene = Scene::new(scene.cluster.clone(), "chat").await?;
    scene.nodes(1, 4, Exporter::Usual).await?;
    let mut llm = manifests::inference("llm", "chat", 2, scene.port()?);
    let (mut notebook, mut tagger) = (
        manifests::deployment("notebook", "chat", 1, 2),
        manifests::deployment("tagger", "chat", 1, 1),
    );
    [("llm-0", 11.0), ("llm-1", 6.0)].into_iter().for_each(|(pod, load)| scene.load(pod, load));
    for (workload, replicas) in [(&mut llm, 2), (&mut notebook, 1), (&mut tagger, 0)] {
        workload["kind"] = "StatefulSet".into();
        scene.apply(workload.clone()).await?;
        let app = workload["metadata"]["name"].as_str().unwrap();
        until("the pods to be placed", async || {
            ensure!(
                scene
                    .pods(app)
                    .await?
                    .iter()
                    .filter(|pod| pod["spec"]["nodeName"].is_string())
                    .count()
                    == replicas
            );
            Ok(())
        })
        .await?;
    }
    for (app, metric, replicas) in [
        ("llm", per_pod("requests_in_flight", "6"), 2),
        ("notebook", per_pod("gpu_utilisation", "60"), 1),
    ] {
        let mut hpa = pinned(app, metric, replicas);
        hpa["spec"]["scaleTargetRef"]["kind"] = "StatefulSet".into();
        scene.apply(hpa).await?;
    }
    let groups = [
        "",
        "apps",
        "autoscaling",
        "gpuscale.dev",
        "metrics.gpuscale.dev",
        "custom.metrics.k8s.io",
    ];
    scene
        .apply(manifests::role(
            "Role",
            "viewer",
            json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list"]}]),
        ))
        .await?;
    scene.apply(manifests::binding("Role", "viewer", "tenant")).await?;
    let (tenant, manual) = (
        scene.lab().plane.kubeconfig("tenant", None)?,
        include_str!("../../docs/troubleshooting.md"),
    );
    for (line, status, page) in [
        ("top -n chat --sort-by utilization", 0, include_str!("../../docs/hpa.md")),
        ("top workloads -n chat", 0, manual),
        ("doctor -n chat", 1, manual),
    ] {
        until(line, async || {
            let (code, out, error) = gpuscale(&tenant, line).await?;
            ensure!(
                code == status
                    && page.contains(&format!("$ gpuscale {line}\n{}```", timeless(&out))),
                "\n{out}{error}"
            );
            Ok(())
        })
        .await?;
    }
    names(&tenant, "-n chat llm", &[]).await?;
    for line in ["top -A", "top nodes", "top workloads -n default", "doctor -n default web"] {
        let (status, out, error) = gpuscale(&tenant, line).await?;
        assert!(
            (status, &*out, error.lines().count()) == (1, "", 1)
                && (error.contains("forbidden") || error.contains("may not")),
            "{error}"
        );
    }
    let (_, out, _) = gpuscale(&tenant, "doctor -A").await?;
    assert!(out.contains("you may not list HPAs") && !out.contains("hpa/"), "{out}");

    let (_, out, _) =
        gpuscale(&scene.lab().plane.admin_kubeconfig(), "top nodes -l pool=chat -o json").await?;
    let node = serde_json::from_str::<Value>(&out)?["items"].take();
    let figures =
        [&node[0]["gpus"], &node[0]["idleGpus"], &node[0]["values"]["gpu_utilization"], &node[1]];
    assert_eq!(figures, [&json!(4), &json!(2), &json!(4.25), &Value::Null]);
    Ok(())
}

#[apply(cluster_test!)]
async fn migrated_hpas_are_accepted_and_scale(scene: Scene) -> Result<()> {
    let (_, migrated, _) =
        gpuscale(Path::new(""), "migrate tests/cluster/manifests/v2beta1.yaml").await?;
    scene.nodes(1, 8, Exporter::Usual).await?;
    for app in ["my-app", "inference"] {
        scene.deploy(app, 1, 1, 290.0).await?;
    }
    scene.apply_example(&migrated).await?;
    for app in ["my-app", "inference"] {
        scene.wait_for_replicas(app, 3).await?;
    }
    Ok(())
}
