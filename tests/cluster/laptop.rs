//! The command line as people run it: behind a proxy, with OIDC, and with MicroK8s' certificate.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use crate::scene::{GPUSCALE, Scene, gpuscale};

fn kubeconfig(scene: &Scene, change: impl FnOnce(&mut Value)) -> Result<PathBuf> {
    let plane = &scene.lab().plane;
    let mut config = serde_saphyr::from_str(&std::fs::read_to_string(plane.admin_kubeconfig())?)?;
    change(&mut config);
    let path = plane.folder().join(format!("{}.kubeconfig", scene.name));
    std::fs::write(&path, serde_saphyr::to_string(&config)?)?;
    Ok(path)
}

/// What `top` says on stderr, and whether it has worked.
async fn top(kubeconfig: &Path, environment: &[(&str, &str)]) -> Result<(bool, String)> {
    let mut command = Command::new(GPUSCALE);
    command.arg("top").env_clear().env("KUBECONFIG", kubeconfig).envs(environment.iter().copied());
    let output = tokio::task::spawn_blocking(move || command.output()).await??;
    Ok((output.status.success(), String::from_utf8(output.stderr)?))
}

async fn read_until(stream: &mut TcpStream, is_whole: impl Fn(&str) -> bool) -> Result<String> {
    let mut bytes = Vec::new();
    while !is_whole(std::str::from_utf8(&bytes)?) {
        ensure!(stream.read_buf(&mut bytes).await? > 0, "it has closed");
    }
    Ok(String::from_utf8(bytes)?)
}

/// It alone knows `cluster.test`, and takes the password `p@ss`.
async fn tunnel(mut client: TcpStream, to: String) -> Result<()> {
    let head = read_until(&mut client, |head| head.ends_with("\r\n\r\n")).await?;
    ensure!(head.starts_with("CONNECT cluster.test:443 ") && head.contains("dXNlcjpwQHNz"));
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    Ok(copy_bidirectional(&mut client, &mut TcpStream::connect(to).await?).await.map(drop)?)
}

#[apply(cluster_test!)]
async fn a_proxy_is_used_where_kubectl_would_use_it(scene: Scene) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let proxy = format!("http://user:p%40ss@{}", listener.local_addr()?);
    let real = scene.api.base().trim_start_matches("https://").to_owned();
    let to = real.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(tunnel(client, to.clone()));
        }
    });
    let dead = ("HTTPS_PROXY", "http://127.0.0.1:1");
    let direct =
        top(&scene.lab().plane.admin_kubeconfig(), &[dead, ("NO_PROXY", ",127.0.0.0/8,")]).await?;
    ensure!(direct.0, "{direct:?}");

    let far = |own_proxy: &str| {
        kubeconfig(&scene, |config| {
            let cluster = &mut config["clusters"][0]["cluster"];
            cluster["server"] = "https://cluster.test".into();
            cluster["tls-server-name"] = real.split(':').next().into();
            cluster["proxy-url"] = own_proxy.into();
        })
    };
    let by_environment =
        top(&far("")?, &[("https_proxy", &proxy), ("no_proxy", "other.test,")]).await?;
    ensure!(by_environment.0, "{by_environment:?}");
    let by_file = top(&far(&proxy)?, &[dead, ("NO_PROXY", "*")]).await?;
    ensure!(by_file.0, "{by_file:?}");
    let (works, error) = top(&far("")?, &[dead]).await?;
    ensure!(!works && error.contains("through the proxy"), "{error}");
    Ok(())
}

/// A stand-in, which takes each refresh token once, as Dex does. It lists both ways of sending a secret, and
/// binds each client to one, as fosite does.
async fn issue(
    mut client: TcpStream,
    issuer: &str,
    token: &str,
    is_spent: &AtomicBool,
) -> Result<()> {
    let is_whole = |it: &str| {
        if it.starts_with("GET") { it.ends_with("\r\n\r\n") } else { it.contains("client_id=") }
    };
    let request = read_until(&mut client, is_whole).await?;
    let is_by_other_way = |client: &str, sign: &str| {
        request.contains(&format!("client_id={client}")) && !request.contains(sign)
    };
    let (status, body) = if request.starts_with("GET /.well-known/openid-configuration ") {
        let ways = ["client_secret_post", "client_secret_basic"];
        let endpoint = format!("{issuer}/token");
        (200, json!({"token_endpoint": endpoint, "token_endpoint_auth_methods_supported": ways}))
    } else if is_by_other_way("basic", "Basic YmFzaWM6cw==")
        || is_by_other_way("body", "client_secret=s")
    {
        (401, json!({"error": "invalid_client"}))
    } else if request.contains("refresh_token=first-refresh")
        && !is_spent.swap(true, Ordering::Relaxed)
    {
        (200, json!({"id_token": token, "refresh_token": "!second*$: #"}))
    } else {
        (400, json!({"error": "invalid_grant"}))
    };
    Ok(client
        .write_all(format!("HTTP/1.1 {status} \r\nConnection: close\r\n\r\n{body}").as_bytes())
        .await?)
}

/// The new token is a service account's, which the API server takes.
#[apply(cluster_test!)]
async fn an_expired_oidc_token_is_renewed_and_written_back(scene: Scene) -> Result<()> {
    let token = scene.token("person").await?;
    for (client, secret) in [("public", ""), ("basic", "s"), ("body", "s")] {
        renew(&scene, &token, client, secret).await?;
    }
    Ok(())
}

async fn renew(scene: &Scene, token: &str, client: &str, secret: &str) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let issuer = format!("http://{}", listener.local_addr()?);
    let served = Arc::new((issuer.clone(), token.to_owned(), AtomicBool::new(false)));
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let _ = issue(client, &served.0, &served.1, &served.2).await;
        }
    });
    let expired = |id_token: &str| {
        let settings = json!({
            "idp-issuer-url": issuer, "client-id": client, "client-secret": secret,
            "refresh-token": "first-refresh", "id-token": id_token,
        });
        kubeconfig(scene, |it| {
            it["users"][0]["user"] = json!({"auth-provider": {"name": "oidc", "config": settings}})
        })
    };
    // People put in any letter, to force a renewal.
    let file = expired("x")?;
    for _ in 0..2 {
        let (_, error) = top(&file, &[]).await?;
        ensure!(error.contains(&format!("system:serviceaccount:{}:person", scene.name)), "{error}");
    }
    let written: Value = serde_saphyr::from_str(&std::fs::read_to_string(&file)?)?;
    let settings = &written["users"][0]["user"]["auth-provider"]["config"];
    ensure!(settings["id-token"] == token && settings["refresh-token"] == "!second*$: #");
    let old = format!("e30.{}.e30", URL_SAFE_NO_PAD.encode(r#"{"exp": 1}"#));
    let (_, error) = top(&expired(&old)?, &[]).await?;
    ensure!(error.contains("invalid_grant; log in again"), "{error}");
    Ok(())
}

#[apply(cluster_test!)]
async fn the_kubeconfigs_that_exist_are_merged(scene: Scene) -> Result<()> {
    let plane = &scene.lab().plane;
    let without_users = kubeconfig(&scene, |it| it["users"] = json!([]))?;
    let missing = plane.folder().join("missing");
    let files = [&missing, &PathBuf::new(), &without_users, &plane.admin_kubeconfig()];
    let (works, error) = top(std::env::join_paths(files)?.as_ref(), &[]).await?;
    ensure!(works, "{error}");
    let (works, error) = top(&missing, &[]).await?;
    ensure!(!works && error.contains("missing"), "{error}");
    Ok(())
}

#[apply(cluster_test!)]
async fn a_certificate_of_version_1_is_named_as_the_cause(scene: Scene) -> Result<()> {
    let plane = &scene.lab().plane;
    let [certificate, key] =
        plane.authority.issue("old", None, &[])?.write(plane.folder(), "old")?;
    std::fs::write(&certificate, include_str!("version-1.crt"))?;
    let user = json!({"client-certificate": certificate, "client-key": key});
    let (works, error) = top(&kubeconfig(&scene, |it| it["users"][0]["user"] = user)?, &[]).await?;
    ensure!(!works && error.contains("X.509 version 1, as MicroK8s"), "{error}");
    Ok(())
}

#[apply(cluster_test!)]
async fn top_shows_an_engine_with_no_gpu_why_a_pod_is_pending_and_the_free_gpus(
    scene: Scene,
) -> Result<()> {
    scene.nodes(1, 3, Exporter::Usual).await?;
    scene.deploy("web", 1, 1, 50.0).await?;
    scene.apply(manifests::deployment("large", &scene.name, 1, 4)).await?;
    scene.load("cpu", 11.0);
    let mut engine = manifests::inference("cpu", &scene.name, 1, scene.port()?);
    engine["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({});
    scene.apply(engine.clone()).await?;
    scene.wait_for_replicas("cpu", 1).await?;
    let line = format!("top pods -n {}", scene.name);
    let (_, out, _) = gpuscale(&scene.lab().plane.admin_kubeconfig(), &line).await?;
    ensure!(!out.contains("cpu-") && scene.lab().simulation.reads(&scene.name) == 0, "{out}");

    engine["spec"]["template"]["spec"]["containers"][0]["image"] = "vllm/vllm-openai-cpu".into();
    scene.apply(engine).await?;
    let node = format!("{}-0", scene.name);
    for (subject, start, rest) in [
        ("pods", "cpu-", " 0 - - - 8 3 - it holds no GPU"),
        ("workloads", "deployment/cpu", " 1/1 0 - - - 8 3 - - it holds no GPU"),
        ("pods", "large-", "Insufficient nvidia.com/gpu"),
        ("workloads", "deployment/large", " Pending: 0/"),
        ("nodes", &node, "-0 1 2 "),
    ] {
        until(&format!("top {subject} to show {start}"), async || {
            let line = format!("top {subject} -n {}", scene.name);
            let (_, out, _) = gpuscale(&scene.lab().plane.admin_kubeconfig(), &line).await?;
            let row = out.lines().find(|row| row.starts_with(start)).unwrap_or_default();
            ensure!(Vec::from_iter(row.split_whitespace()).join(" ").contains(rest), "{out}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[apply(cluster_test!)]
async fn the_server_counts_the_gpu_seconds_that_are_held_and_idle(scene: Scene) -> Result<()> {
    scene.nodes(1, 3, Exporter::Usual).await?;
    scene.deploy("busy", 1, 1, 50.0).await?;
    scene.deploy("idle", 1, 2, 0.0).await?;
    let read = async || {
        let request = scene.cluster.server.admin.request(http::Method::GET, "/metrics");
        let page = request.send().await?.text().await?;
        let counter = |name: &str, workload: &str| {
            let start = format!(
                r#"gpuscale_workload_{name}_total{{namespace="{}",kind="Deployment",workload="{workload}"}} "#,
                scene.name
            );
            page.lines()
                .find_map(|line| line.strip_prefix(&start)?.parse().ok())
                .unwrap_or(f64::NAN)
        };
        let all = [
            ("gpu_seconds", "busy"),
            ("idle_gpu_seconds", "busy"),
            ("gpu_seconds", "idle"),
            ("idle_gpu_seconds", "idle"),
        ];
        anyhow::Ok(all.map(|(name, workload)| counter(name, workload)))
    };
    let mut before = read().await?;
    until("the counters to rise as 1, 0, 2 and 2", async || {
        let now = read().await?;
        let rises = [0, 1, 2, 3].map(|at| now[at] - before[at]);
        before = now;
        let in_gpus = rises.map(|rise| (rise / rises[0] * 100.0).round() / 100.0);
        ensure!(rises[0] >= 10.0 && in_gpus == [1.0, 0.0, 2.0, 2.0], "{now:?}");
        Ok(())
    })
    .await
}
