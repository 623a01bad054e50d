//! A real Prometheus as gpuscale's source, and as its consumer.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use gpuscale_lab::host::process::Process;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::kubernetes::api::Api;
use gpuscale_lab::nodes::manifests::{self, EXPORTER_NAMESPACE};
use gpuscale_lab::readers::client::client;
use gpuscale_lab::sources::pages::{self, Response};
use gpuscale_lab::sources::simulation::Exporter;
use http::Method;
use serde_json::{Value, json};

use crate::scene::{GPUSCALE, Scene};

/// A job that scrapes this pod, with the labels that the Prometheus Operator gives a target.
fn job(pod: &Value, honor_labels: bool) -> Value {
    let (metadata, container) = (&pod["metadata"], &pod["spec"]["containers"][0]);
    let target = format!(
        "{}:{}",
        pod["status"]["podIP"].as_str().unwrap(),
        container["ports"][0]["containerPort"]
    );
    let labels = json!({"namespace": metadata["namespace"], "pod": metadata["name"], "container": container["name"]});
    json!({"job_name": metadata["name"], "honor_labels": honor_labels, "static_configs": [{"targets": [target], "labels": labels}]})
}

async fn exporter_pod(scene: &Scene) -> Result<Value> {
    let on_node = format!(
        "/api/v1/namespaces/{EXPORTER_NAMESPACE}/pods?fieldSelector=spec.nodeName%3D{}-0",
        scene.name
    );
    Ok(scene.api.items(&on_node).await?.remove(0))
}

fn ca_flag(scene: &Scene) -> String {
    format!("--prometheus-ca-file={}", scene.lab().plane.folder().join("ca.crt").display())
}

#[apply(cluster_test!)]
async fn prometheus_gives_the_same_values_as_direct_reads(scene: Scene) -> Result<()> {
    scene.nodes(1, 8, Exporter::Usual).await?;
    scene.deploy("web", 2, 2, 90.0).await?;
    scene.deploy_engines("chat", 1, 11.0).await?;
    let pods = [exporter_pod(&scene).await?, scene.pods("chat").await?.remove(0)];
    let ca = ca_flag(&scene);
    for honor_labels in [true, false] {
        let prometheus = scene
            .lab()
            .start_prometheus(pods.iter().map(|pod| job(pod, honor_labels)).collect())
            .await?;
        let url = format!("--prometheus={}/", prometheus.api.base());
        let narrowed = format!("--prometheus-gpu-matchers=job={}", pods[0]["metadata"]["name"]);
        let flags = [&*url, &ca, "--direct-reads=false", "--max-age=6s", &narrowed];
        let server = scene
            .lab()
            .start_server(GPUSCALE.as_ref(), &flags[..if honor_labels { 5 } else { 4 }])
            .await?;
        for (path, values) in [
            ("pods/*/gpu_utilization", &[11.0, 45.0, 45.0][..]),
            ("pods/*/gpu_memory_used_mib", &[8000.0, 16000.0, 16000.0]),
            ("metrics/gpu_utilization_sum", &[101.0]),
            ("pods/*/requests_waiting", &[3.0]),
            ("deployments.apps/chat/requests_in_flight_sum", &[11.0]),
        ] {
            scene.wait_for_values(path, values).await?;
            server.admin.wait_for_values(&scene.name, path, values).await?;
        }
        drop(prometheus);
        server
            .admin
            .wait_for_reason(&scene.name, "pods/*/gpu_utilization", "the connection was refused")
            .await?;
    }
    Ok(())
}

#[apply(cluster_test!)]
async fn by_default_a_tenants_page_cannot_fake_the_gpu_of_another_pod(scene: Scene) -> Result<()> {
    scene.nodes(1, 2, Exporter::Usual).await?;
    scene.deploy("web", 1, 1, 40.0).await?;
    scene.deploy_engines("forger", 1, 11.0).await?;
    let victim =
        format!(r#"namespace="{}",pod="{}""#, scene.name, scene.pod_names("web").await?[0]);
    let forged = format!("DCGM_FI_DEV_GPU_UTIL{{UUID=\"GPU-forged\",{victim}}} 100\n");
    let forger = scene.pods("forger").await?.remove(0);
    let name = forger["metadata"]["name"].as_str().unwrap();
    scene.lab().simulation.set_fault(name, move |page| Response::Page(page + &forged));
    let jobs = json!([job(&exporter_pod(&scene).await?, true), job(&forger, false)]);
    let prometheus = scene.lab().start_prometheus(jobs).await?;
    until("all three series", async || {
        ensure!(prometheus.query("DCGM_FI_DEV_GPU_UTIL").await?.len() == 3);
        Ok(())
    })
    .await?;
    let url = format!("--prometheus={}/", prometheus.api.base());
    let flags = [&*url, &ca_flag(&scene), "--direct-reads=false"];
    let server = scene.lab().start_server(GPUSCALE.as_ref(), &flags).await?;
    server.admin.wait_for_values(&scene.name, "pods/*/gpu_utilization", &[11.0, 40.0]).await
}

/// The failures are staged by a stand-in, since a real Prometheus has no tokens and cannot be made
/// to hang.
#[apply(cluster_test!)]
async fn a_failing_prometheus_gives_a_reason_and_no_value(scene: Scene) -> Result<()> {
    scene.nodes(1, 1, Exporter::None).await?;
    scene.deploy("web", 1, 1, 0.0).await?;
    let labels = json!({"__name__": "DCGM_FI_DEV_GPU_UTIL", "UUID": "a", "namespace": scene.name, "pod": scene.pod_names("web").await?[0]});
    let reply = |result: Value| {
        Response::Page(json!({"status": "success", "data": {"result": result}}).to_string())
    };
    let sampled_at =
        |time: i64| reply(json!([{"metric": labels, "values": [[time - 15, "1"], [time, "42"]]}]));
    let time = jiff::Timestamp::now().as_second();
    let response = Arc::new(Mutex::new(sampled_at(time)));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let (url, shared) =
        (format!("--prometheus=http://{}/prefix", listener.local_addr()?), response.clone());
    pages::serve(listener, Default::default(), move |head| {
        if head.starts_with("GET /prefix/api/v1/query?") && head.contains("Bearer right\r\n") {
            return shared.lock().unwrap().clone();
        }
        Response::Other("401 Unauthorized", Vec::new())
    });
    let token = scene.lab().plane.folder().join("prometheus.token");
    fs::write(&token, "wrong")?;
    let flags = [
        &*url,
        &format!("--prometheus-token-file={}", token.display()),
        "--max-age=2s",
        "--window=1s",
    ];
    let server = scene.lab().start_server(GPUSCALE.as_ref(), &flags).await?;
    let path = "pods/*/gpu_utilization";
    server.admin.wait_for_reason(&scene.name, path, "refused the credentials").await?;

    fs::write(&token, "right\n")?;
    server.admin.wait_for_values(&scene.name, path, &[42.0]).await?;
    let timestamp = server.admin.items(&scene.metric_path(path)).await?[0]["timestamp"].take();
    assert_eq!(timestamp, jiff::Timestamp::from_second(time)?.to_string());
    for (failure, reason) in [
        (sampled_at(time - 200), "over 150 s ago"),
        (Response::Hang, "no complete answer"),
        (Response::Other("422 Unprocessable Entity", Vec::new()), "HTTP 422"),
        (
            Response::Page(json!({"status": "error", "error": "too many samples"}).to_string()),
            "too many samples",
        ),
        (reply(json!([])), "has no series"),
        (Response::Page("<html></html>".into()), "not one of the query API"),
    ] {
        *response.lock().unwrap() = failure;
        server.admin.wait_for_reason(&scene.name, path, reason).await?;
    }
    Ok(())
}

/// A stand-in, which refuses as Azure's and Mimir do.
#[apply(cluster_test!)]
async fn a_store_of_several_clusters_that_takes_only_exact_names_gives_this_clusters_values(
    scene: Scene,
) -> Result<()> {
    scene.nodes(1, 1, Exporter::None).await?;
    scene.deploy("web", 1, 1, 0.0).await?;
    let (namespace, pod) = (scene.name.clone(), scene.pod_names("web").await?.remove(0));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("--prometheus=http://{}", listener.local_addr()?);
    pages::serve(listener, Default::default(), move |head| {
        let success =
            |data: Value| Response::Page(json!({"status": "success", "data": data}).to_string());
        let refusal = |why: &str| {
            Response::Other(
                "400 Bad Request",
                json!({"status": "error", "error": why}).to_string().into(),
            )
        };
        let series = |(cluster, waiting): (&str, &str)| {
            let labels = json!({"__name__": "vllm:num_requests_waiting", "cluster": cluster, "namespace": namespace, "pod": pod});
            json!({"metric": labels, "values": [[jiff::Timestamp::now().as_second(), waiting]]})
        };
        let all = [("prod", "2"), ("test", "50")].map(series);
        if !head.contains("x-scope-orgid: team\r\n") {
            Response::Other("401 Unauthorized", b"no org id".into())
        } else if head.contains("/label/__name__/values") {
            success(json!(["up", "vllm:num_requests_waiting"]))
        } else if head.contains("__name__%3D%7E") {
            Response::Other("501 Not Implemented", b"no pattern for the metric's name".into())
        } else if !head.contains("__name__%3D%22vllm%3Anum_requests_waiting%22")
            || head.contains("broken")
        {
            refusal("parse error: unexpected identifier")
        } else {
            success(
                json!({"result": all[..if head.contains("cluster%3D%22prod%22") { 1 } else { 2 }]}),
            )
        }
    });
    let file = scene.lab().plane.folder().join("prometheus.headers");
    fs::write(&file, "X-Scope-OrgID: team\r\n")?;
    let header = &*format!("--prometheus-header-file={}", file.display());
    for (flags, reason) in [
        (&[][..], "no org id"),
        (&[header], "pick this cluster with --prometheus-matchers"),
        (
            &["--prometheus-header=X-Scope-OrgID: team", "--prometheus-matchers=broken"],
            "parse error: unexpected identifier",
        ),
    ] {
        let server =
            scene.lab().start_server(GPUSCALE.as_ref(), &[&[&*url], flags].concat()).await?;
        server.admin.wait_for_reason(&scene.name, "pods/*/gpu_utilization", reason).await?;
    }
    let flags = [&*url, header, "--prometheus-matchers=cluster=\"prod\"", "--direct-reads=false"];
    let server = scene.lab().start_server(GPUSCALE.as_ref(), &flags).await?;
    server.admin.wait_for_values(&scene.name, "pods/*/requests_waiting", &[2.0]).await
}

/// With the job that the chart's PodMonitor would make of it.
async fn gateway_with_a_refusal(scene: &Scene) -> Result<(Process, Value)> {
    let plane = &scene.lab().plane;
    let free = || anyhow::Ok(format!("{}:{}", plane.network.host(), plane.network.free_port()?));
    let (listen, backend, admin) = (free()?, free()?, free()?);
    let mut command = Command::new(GPUSCALE);
    command.args(["gateway", "--hold-timeout=10ms", "--listen", &listen]);
    command.args(["--backend", &backend, "--admin-listen", &admin]);
    let gateway = Process::spawn(&mut command, &plane.folder().join("dashboard-gateway.log"))?;
    until("a refusal", async || Ok(client()?.post(format!("http://{listen}/")).send().await?))
        .await?;
    tokio::spawn(
        client()?.post(format!("http://{listen}/")).header("Gpuscale-Class", "batch").send(),
    );
    let labels = json!({"namespace": scene.name, "autoscaler": "chat"});
    let targets = json!([{"targets": [admin], "labels": labels}]);
    Ok((gateway, json!({"job_name": "gateways", "static_configs": targets})))
}

#[apply(cluster_test!)]
async fn every_dashboard_query_returns_data(scene: Scene) -> Result<()> {
    scene.nodes(1, 2, Exporter::None).await?;
    scene.apply(manifests::agent(GPUSCALE, &scene.name, scene.port()?)).await?;
    scene.deploy_engines("chat", 1, 11.0).await?;
    scene.deploy("idle", 1, 1, 0.0).await?;
    scene.deploy("pending", 0, 1, 0.0).await?;
    scene.wait_for_values("pods/*/gpu_utilization", &[0.0, 11.0]).await?;
    scene.wait_for_values("deployments.apps/chat/requests_waiting", &[3.0]).await?;
    scene.wait_for_reason("pods/*/nonsense", "no metric named").await?;
    scene.apply(manifests::deployment("pending", &scene.name, 1, 1)).await?;
    let objective = json!({"objective": {"queueWait": "2s"}, "maxReplicas": 1});
    scene.apply(manifests::gpu_autoscaler("chat", objective)).await?;
    let page = |count: u64| {
        format!(
            "vllm:num_requests_running 8\nvllm:num_requests_waiting 3\nvllm:kv_cache_usage_perc 0.5\nvllm:request_success_total {count}\n"
        )
    };
    let reads = AtomicU64::new(0);
    scene.lab().simulation.set_fault(&scene.pod_names("chat").await?[0], move |_| {
        Response::Page(page(reads.fetch_add(1, Ordering::Relaxed)))
    });

    let (server, token) = (&scene.cluster.server, scene.token("prometheus").await?);
    assert_eq!(
        Api::send(server.direct.request(Method::GET, "/metrics").bearer_auth(&token)).await?.0,
        403
    );
    let rules = json!([{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]);
    let account = format!("system:serviceaccount:{}:prometheus", scene.name);
    scene.api.apply("", manifests::role("ClusterRole", "scraper", rules)).await?;
    scene.api.apply("", manifests::binding("ClusterRole", "scraper", &account)).await?;
    let (_gateway, gateway_job) = gateway_with_a_refusal(&scene).await?;
    let jobs = json!([job(&scene.pods("agent").await?[0], true), gateway_job, {
        "job_name": "gpuscale",
        "scheme": "https",
        "tls_config": {"ca_file": "ca.crt"},
        "authorization": {"credentials": token},
        "static_configs": [{"targets": [server.direct.base().trim_start_matches("https://")]}],
    }]);
    let prometheus = scene.lab().start_prometheus(jobs).await?;

    let dashboard: Value =
        serde_json::from_str(include_str!("../../charts/gpuscale/files/dashboard.json"))?;
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let variables = dashboard["templating"]["list"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["type"] == "query");
    let series = |it: &Value| {
        it["query"].as_str().unwrap()["label_values(".len()..]
            .rsplit_once(',')
            .unwrap()
            .0
            .to_owned()
    };
    let queries: Vec<String> = targets
        .map(|it| it["expr"].as_str().unwrap().into())
        .chain(variables.map(series))
        .collect();
    assert!(queries.len() > 12);
    for query in queries {
        let query = query
            .replace("$namespace", &scene.name)
            .replace("$workload", ".*")
            .replace("$__rate_interval", "1m");
        until(&query, async || {
            ensure!(!prometheus.query(&query).await?.is_empty());
            Ok(())
        })
        .await?;
    }
    for (name, workload, value) in
        [("idle_gpus", "idle", "1"), ("idle_gpus", "chat", "0"), ("requests_waiting", "chat", "3")]
    {
        let query = format!(
            "gpuscale_workload_{name}{{namespace=\"{}\",workload=\"{workload}\"}}",
            scene.name
        );
        until(&query, async || {
            ensure!(
                prometheus
                    .query(&query)
                    .await?
                    .first()
                    .is_some_and(|series| series["value"][1] == value)
            );
            Ok(())
        })
        .await?;
    }
    Ok(())
}

/// A stand-in for a store of several clusters, in which only the other one has scraped the pod yet.
#[apply(cluster_test!)]
async fn a_namesake_in_another_cluster_lends_no_value(scene: Scene) -> Result<()> {
    scene.nodes(1, 1, Exporter::None).await?;
    scene.deploy("web", 1, 1, 0.0).await?;
    let pod = scene.pod_names("web").await?.remove(0);
    let labels = json!({"__name__": "vllm:num_requests_waiting", "cluster": "other", "instance": "127.9.9.9:8000", "namespace": scene.name, "pod": pod});
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("--prometheus=http://{}", listener.local_addr()?);
    pages::serve(listener, Default::default(), move |_| {
        let series =
            json!({"metric": labels, "values": [[jiff::Timestamp::now().as_second(), "50"]]});
        Response::Page(json!({"status": "success", "data": {"result": [series]}}).to_string())
    });
    let flags = [&*url, "--direct-reads=false"];
    let server = scene.lab().start_server(GPUSCALE.as_ref(), &flags).await?;
    server.admin.wait_for_reason(&scene.name, "pods/*/requests_waiting", "namesake").await
}
