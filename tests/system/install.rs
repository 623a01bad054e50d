//! The packaged chart on real nodes.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gpuscale_lab::host::wait::until;
use gpuscale_lab::nodes::manifests;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::cluster::{Cluster, output};

const PODS: &str = "pods/*/DCGM_FI_DEV_GPU_UTIL";
const APISERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";
const AS_SERVER: &str = "--as=system:serviceaccount:gpuscale:gpuscale";
const SERVERS: &str =
    "/api/v1/namespaces/gpuscale/pods?labelSelector=app.kubernetes.io/component%3Dserver";

pub fn install(cluster: &Cluster, more: &str) -> Result<String> {
    let release = format!(
        "gpuscale {} -n gpuscale --create-namespace -f tests/system/values.yaml",
        cluster.chart
    );
    cluster.run(&format!("helm@3 upgrade --install --wait --timeout 3m {release} {more}"))
}

async fn deploy(cluster: &Cluster, namespace: &str, app: &str, gpus: u32) -> Result<()> {
    let mut deployment = manifests::deployment(app, "real", 1, gpus);
    let pod = &mut deployment["spec"]["template"]["spec"];
    (pod["containers"][0]["image"], pod["terminationGracePeriodSeconds"]) =
        ("localhost/sleep:test".into(), 1.into());
    cluster.lab.api.namespace(namespace).await?;
    cluster.lab.api.apply(namespace, deployment).await?;
    cluster.lab.api.wait_for_replicas(namespace, app, 1, 1).await
}

/// Installs the chart, and starts one pod that reads 4, which is under the target of the HPAs here.
pub async fn one_pod(cluster: &Cluster, namespace: &str, app: &str) -> Result<()> {
    install(cluster, "")?;
    cluster.set_busy(4)?;
    deploy(cluster, namespace, app, 1).await?;
    cluster.lab.api.wait_for_values(namespace, PODS, &[4.0]).await
}

/// Frees the GPUs for the next test.
fn clear(cluster: &Cluster, namespace: &str) -> Result<()> {
    cluster.run(&format!("kubectl delete hpa,deployments --all -n {namespace}")).map(drop)
}

async fn up_and_down(cluster: &Cluster, namespace: &str, ready: u64) -> Result<()> {
    let api = &cluster.lab.api;
    api.apply_yaml(namespace, include_str!("../cluster/manifests/pods-gpu-util.yaml")).await?;
    cluster.set_busy(50)?;
    api.wait_for_replicas(namespace, "cuda-test", 3, ready).await?;
    api.wait_for_values(
        namespace,
        &format!("{PODS}?labelSelector=app%3Dcuda-test"),
        &vec![50.0; ready as usize],
    )
    .await?;
    let pending = api
        .items(&format!("/api/v1/namespaces/{namespace}/pods?fieldSelector=status.phase%3DPending"))
        .await?;
    assert_eq!(pending.len() as u64, 3 - ready);
    assert!(
        pending.iter().all(|pod| pod["status"].to_string().contains("Insufficient nvidia.com/gpu"))
    );
    cluster.set_busy(1)?;
    api.wait_for_replicas(namespace, "cuda-test", 1, 1).await?;
    clear(cluster, namespace)
}

pub async fn an_hpa_takes_real_pods_from_1_to_3_and_back(cluster: &Cluster) -> Result<()> {
    one_pod(cluster, "scale", "cuda-test").await?;
    cluster.run("helm@3 test gpuscale -n gpuscale")?;
    let servers = cluster.lab.api.items(SERVERS).await?;
    assert!(servers.iter().all(|pod| pod["spec"]["serviceAccountName"] == "gpuscale"));
    assert_ne!(servers[0]["spec"]["nodeName"], servers[1]["spec"]["nodeName"]);

    cluster.run("kubectl create rolebinding viewer -n scale --clusterrole=view --user=viewer")?;
    let ask = |namespace: &str| {
        cluster.run(&format!(
            "kubectl get --as=viewer --raw /apis/custom.metrics.k8s.io/v1beta2/namespaces/{namespace}/{PODS}"
        ))
    };
    until("a viewer to read the metric", async || ask("scale")).await?;
    assert!(ask("gpuscale").unwrap_err().to_string().contains("Forbidden"));
    up_and_down(cluster, "scale", 3).await
}

pub async fn with_too_few_gpus_a_pod_stays_pending_and_the_hpa_still_scales_down(
    cluster: &Cluster,
) -> Result<()> {
    one_pod(cluster, "scarce", "cuda-test").await?;
    deploy(cluster, "scarce", "hog", 2).await?;
    up_and_down(cluster, "scarce", 2).await
}

pub async fn the_controller_scales_with_the_charts_rights_and_may_patch_only_the_cost(
    cluster: &Cluster,
) -> Result<()> {
    one_pod(cluster, "objective", "web").await?;
    let can_scale = || {
        cluster
            .run(&format!("kubectl auth can-i patch deployments --subresource=scale {AS_SERVER}"))
    };
    assert!(can_scale().is_err());
    install(cluster, "--set controller.enabled=true")?;
    let (api, target) = (&cluster.lab.api, json!({"metric": "gpu_utilization", "averageValue": 2}));
    api.apply(
        "objective",
        manifests::gpu_autoscaler("web", json!({"target": target, "maxReplicas": 2})),
    )
    .await?;
    api.wait_for_replicas("objective", "web", 2, 2).await?;
    until("an Event, and the columns", async || {
        ensure!(cluster.run("kubectl describe gpa web -n objective")?.contains("From 1, up to 2"));
        ensure!(cluster.run("kubectl get gpa -n objective")?.contains("Scaling"));
        Ok(())
    })
    .await?;
    let change = |what: &str| {
        cluster.run(&format!("kubectl {what} --all -n objective {AS_SERVER} --dry-run=server"))
    };
    cluster
        .run("kubectl create rolebinding reader -n objective --clusterrole=view --serviceaccount=gpuscale:gpuscale")?;
    until("a cost to be allowed", async || {
        change("annotate pods controller.kubernetes.io/pod-deletion-cost=-1")
    })
    .await?;
    for what in ["annotate pods other=1", "label pods other=1", "set image pods *=other"] {
        assert!(
            change(what).unwrap_err().to_string().contains("only a pod's deletion cost"),
            "{what}"
        );
    }
    change("delete pods --wait=false")?;
    cluster.run("kubectl run bare -n objective --image=localhost/sleep:test")?;
    assert!(
        change("delete pods --wait=false").unwrap_err().to_string().contains("may delete only")
    );
    cluster.run("kubectl delete pod bare -n objective --force")?;
    cluster.run("kubectl delete gpa web -n objective")?;
    let mut doctor = Command::new(env!("CARGO_BIN_EXE_gpuscale"));
    let report = output(
        doctor.args(["doctor", "-A", "--kubeconfig"]).arg(cluster.lab.plane.admin_kubeconfig()),
    )?;
    assert!(report.ends_with("broken: 0, warnings: 0, skipped: 0\n"), "{report}");
    clear(cluster, "objective")
}

pub async fn every_example_gets_its_value(cluster: &Cluster) -> Result<()> {
    one_pod(cluster, "examples", "inference").await?;
    let mut autoscalers = 0;
    for file in fs::read_dir("examples")?
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension().is_some_and(|it| it == "yaml"))
    {
        let object = cluster.lab.api.apply_yaml("examples", &fs::read_to_string(&file)?).await?;
        // These pods have no inference server. The cluster tests scale on those examples.
        if object["kind"] == "HorizontalPodAutoscaler"
            && !object["spec"].to_string().contains("requests_")
        {
            cluster.run(
                "kubectl wait hpa/inference -n examples --for=condition=ScalingActive --timeout=2m",
            )?;
            autoscalers += 1;
        }
        cluster.run(&format!("kubectl delete -n examples -f {}", file.display()))?;
    }
    assert!(autoscalers >= 5);
    clear(cluster, "examples")
}

/// Asks five times a second while `event` runs, and returns the time and the outcome of each
/// request.
async fn polling(
    cluster: &Cluster,
    namespace: &str,
    event: impl Future<Output = Result<()>>,
) -> Result<Vec<(Instant, Result<()>)>> {
    let (api, namespace, (stop, mut stopped)) =
        (cluster.lab.api.clone(), namespace.to_owned(), oneshot::channel::<()>());
    let poller = tokio::spawn(async move {
        let (mut ticks, mut requests) =
            (tokio::time::interval(Duration::from_millis(200)), tokio::task::JoinSet::new());
        while stopped.try_recv() == Err(oneshot::error::TryRecvError::Empty) {
            ticks.tick().await;
            let (api, namespace) = (api.clone(), namespace.clone());
            requests.spawn(async move {
                let outcome = api.metric(&namespace, PODS).await;
                (
                    Instant::now(),
                    outcome.and_then(|values| {
                        (values == [4.0]).then_some(()).ok_or(anyhow::anyhow!("{values:?}"))
                    }),
                )
            });
        }
        requests.join_all().await
    });
    event.await?;
    drop(stop);
    Ok(poller.await?)
}

pub async fn wait_for_two_servers(cluster: &Cluster) -> Result<()> {
    until("two Ready servers and no others", async || {
        let ready = |pod: &Value| {
            pod["status"]["containerStatuses"][0]["ready"] == true
                && pod["metadata"]["deletionTimestamp"].is_null()
        };
        let servers = cluster.lab.api.items(SERVERS).await?;
        ensure!(servers.len() == 2 && servers.iter().all(ready));
        Ok(())
    })
    .await
}

/// Waits until each server has taken up one more certificate than it had when this was called.
async fn renewal(cluster: &Cluster, cause: &str) -> Result<()> {
    let counts = async || -> Result<Vec<usize>> {
        let log = |pod: &Value| {
            cluster.run(&format!(
                "kubectl logs -n gpuscale {}",
                pod["metadata"]["name"].as_str().unwrap()
            ))
        };
        cluster
            .lab
            .api
            .items(SERVERS)
            .await?
            .iter()
            .map(|pod| Ok(log(pod)?.matches("serving a new certificate").count()))
            .collect()
    };
    let before = counts().await?;
    cluster.run(cause)?;
    until("a new certificate", async || {
        ensure!(counts().await?.iter().zip(&before).all(|(now, before)| now > before));
        Ok(())
    })
    .await
}

pub async fn no_request_fails_in_an_upgrade_or_a_renewal(cluster: &Cluster) -> Result<()> {
    one_pod(cluster, "steady", "web").await?;
    let requests = polling(cluster, "steady", async {
        // This replaces every server and every agent.
        install(cluster, "--set server.tls.lifetime=1m,agent.podAnnotations.changed=yes")?;
        cluster.run("kubectl rollout status -n gpuscale daemonset/gpuscale-agent --timeout=2m")?;
        wait_for_two_servers(cluster).await?;
        renewal(cluster, "kubectl get secret gpuscale-tls -n gpuscale").await?;
        // And this the CA. The upgrade after it makes the API server open new connections, which
        // show the new certificate.
        renewal(cluster, "kubectl delete secret gpuscale-tls -n gpuscale").await?;
        install(cluster, "--reset-values")?;
        wait_for_two_servers(cluster).await
    })
    .await?;
    let failures: Vec<String> = requests
        .iter()
        .filter_map(|(_, outcome)| Some(outcome.as_ref().err()?.to_string()))
        .collect();
    println!("{} of {} requests failed", failures.len(), requests.len());
    ensure!(failures.is_empty() && requests.len() > 100, "{failures:#?}");
    clear(cluster, "steady")
}

pub async fn answers_return_after_a_replica_is_killed(cluster: &Cluster) -> Result<()> {
    one_pod(cluster, "killed", "web").await?;
    // The API server keeps its connection to one replica, so each is killed in turn.
    for turn in 0..2 {
        wait_for_two_servers(cluster).await?;
        let pod = cluster.lab.api.items(SERVERS).await?.swap_remove(turn);
        let (node, status) =
            (pod["spec"]["nodeName"].as_str().unwrap(), &pod["status"]["containerStatuses"][0]);
        let container = status["containerID"].as_str().unwrap().trim_start_matches("containerd://");
        let mut kill = Command::new("ctr");
        kill.arg("--address")
            .arg(cluster.folder().join(node).join("run/containerd/containerd.sock"));
        let killed = Instant::now();
        let requests = polling(cluster, "killed", async {
            output(kill.args(["-n", "k8s.io", "task", "kill", "--signal=KILL", container]))?;
            until("the replica to restart", async || {
                let now = cluster.lab.api.items(SERVERS).await?.swap_remove(turn);
                ensure!(
                    now["status"]["containerStatuses"][0]["restartCount"] != status["restartCount"]
                );
                Ok(())
            })
            .await?;
            wait_for_two_servers(cluster).await?;
            cluster.lab.api.wait_for_values("killed", PODS, &[4.0]).await
        })
        .await?;
        let last_failure = requests
            .iter()
            .filter(|(_, outcome)| outcome.is_err())
            .map(|(time, _)| *time - killed)
            .max();
        println!("the last failed request, from the kill: {last_failure:.1?}");
    }
    clear(cluster, "killed")
}

/// For a test that needs a cluster with no gpuscale.
pub async fn uninstall(cluster: &Cluster) -> Result<()> {
    cluster.run("helm@3 uninstall gpuscale -n gpuscale --wait --ignore-not-found")?;
    cluster.run("kubectl delete --ignore-not-found -f charts/gpuscale/crds")?;
    assert_nothing_is_left(cluster).await
}

pub async fn assert_nothing_is_left(cluster: &Cluster) -> Result<()> {
    let kinds = "apiservices,clusterroles,clusterrolebindings,roles,rolebindings,secrets,serviceaccounts,all,pdb,networkpolicies,leases,validatingadmissionpolicies,validatingadmissionpolicybindings";
    until("all of gpuscale to go", async || {
        let names = cluster.run(&format!("kubectl get {kinds} -A -o name"))?;
        let left: Vec<&str> = names
            .lines()
            .filter(|name| name.contains("gpuscale") || name.contains("custom.metrics"))
            // The API server registers the CRD's group by itself.
            .filter(|name| !name.ends_with("/v1alpha1.gpuscale.dev"))
            .collect();
        ensure!(left.is_empty(), "{left:?}");
        Ok(())
    })
    .await
}

pub async fn uninstalling_leaves_nothing(cluster: &Cluster) -> Result<()> {
    one_pod(cluster, "doomed", "web").await?;
    cluster.run("helm@3 uninstall gpuscale -n gpuscale --wait")?;
    assert_nothing_is_left(cluster).await?;
    cluster.run("kubectl delete namespace doomed --timeout=2m").map(drop)
}

pub async fn beside_another_adapter_it_waits_its_turn(cluster: &Cluster) -> Result<()> {
    let (lab, api) = (&cluster.lab, &cluster.lab.api);
    uninstall(cluster).await?;
    // The other adapter is a server outside the cluster, with only v1beta1 as prometheus-adapter
    // has.
    let other = lab
        .start_server(env!("CARGO_BIN_EXE_gpuscale").as_ref(), &["--alias=theirs=gpu_utilization"])
        .await?;
    lab.register(&other).await?;
    api.delete(&format!("{APISERVICES}/v1beta2.custom.metrics.k8s.io")).await?;
    let theirs = format!("{APISERVICES}/v1beta1.custom.metrics.k8s.io");
    let before = api.get(&theirs).await?;

    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    api.apply("", json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "trial", "labels": labels}}))
        .await?;
    let values = "-f tests/system/values.yaml -f charts/gpuscale/values/keep-dcgm-exporter.yaml";
    let rendered = cluster.folder().join("trial.yaml");
    fs::write(
        &rendered,
        cluster.run(&format!("helm@4 template trial {} -n trial {values}", cluster.chart))?,
    )?;
    api.namespace("trial").await?;
    cluster.run(&format!("kubectl apply -f {}", rendered.display()))?;
    api.wait_for_replicas("trial", "trial-gpuscale", 2, 2).await?;
    until("both replicas to say who owns the API", async || {
        let log = cluster.run("kubectl logs -n trial -l app.kubernetes.io/component=server")?;
        ensure!(log.matches("belongs to default/gpuscale").count() == 2, "{log}");
        Ok(())
    })
    .await?;
    let after = api.get(&theirs).await?;
    assert_eq!(
        (&after["spec"], &after["metadata"]["uid"]),
        (&before["spec"], &before["metadata"]["uid"])
    );
    api.wait_until_gone(&format!("{APISERVICES}/v1beta2.custom.metrics.k8s.io")).await?;
    let offers = async |name: &str| {
        ensure!(api.get("/apis/custom.metrics.k8s.io/v1beta1").await?.to_string().contains(name));
        Ok(())
    };
    offers("pods/theirs").await?;

    api.delete(&theirs).await?;
    until("gpuscale to register", async || offers("pods/cuda_test_gpu_avg").await).await?;
    cluster.run(&format!("kubectl delete -f {}", rendered.display()))?;
    api.wait_until_gone(&theirs).await
}
