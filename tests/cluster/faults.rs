//! No fault makes a steady workload shrink or serves an old value, and service returns by itself.

use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};
use gpuscale_lab::Lab;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::kubernetes::api::Api;
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::sources::pages::Response;
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::scaling::{every_kind_of_metric, pods_at_their_target};
use crate::scene::{GPUSCALE, Scene, TIMING, UTIL, per_pod};

const NODES: usize = 6;
const APPS: [&str; 4] = ["per-pod", "total", "mean", "external"];

async fn steady(scene: &Scene) -> Result<()> {
    let metric = json!({"name": UTIL, "selector": {"matchLabels": {"app": "external"}}});
    let external = json!({"type": "External", "external": {"metric": metric, "target": {"type": "AverageValue", "averageValue": "80"}}});
    pods_at_their_target(scene, &APPS, NODES).await?;
    for (app, metric) in every_kind_of_metric().into_iter().take(3).chain([("external", external)])
    {
        scene.autoscale(app, metric).await?;
    }
    holds_at(scene, 80).await
}

/// A value that only exists from now on shows that each HPA has looked since.
async fn holds_at(scene: &Scene, value: usize) -> Result<()> {
    APPS.iter().for_each(|app| scene.load(app, (value * NODES) as f64));
    for app in APPS {
        scene.assert_holds_at(app, &value.to_string()).await?;
    }
    Ok(())
}

fn stage(
    scene: &Scene,
    nodes: usize,
    fault: impl Fn(String) -> Response + Clone + Send + Sync + 'static,
) {
    (0..nodes).for_each(|node| {
        scene.lab().simulation.set_fault(&format!("{}-{node}", scene.name), fault.clone())
    });
}

/// Waits until this many nodes' pods have a value. The ages on the way show that `--max-age` is
/// heeded, and not its default of 30 s. Its exact edge is tested on virtual time.
async fn wait_for_nodes(scene: &Scene, nodes: usize) -> Result<()> {
    until(&format!("{nodes} nodes to be read"), async || {
        let asked = jiff::Timestamp::now();
        let (_, reply) = Api::send(
            scene.api.request(http::Method::GET, &scene.metric_path(&format!("pods/*/{UTIL}"))),
        )
        .await?;
        let items = reply["items"].as_array().map_or(&[][..], Vec::as_slice);
        let age = |item: &Value| {
            asked.duration_since(item["timestamp"].as_str().unwrap().parse().unwrap()).as_secs()
        };
        assert!(items.iter().all(|item| (-30..20).contains(&age(item))), "{reply}");
        ensure!(
            items.len() == nodes * APPS.len() && (nodes > 0 || reply["code"] == 404),
            "{reply}"
        );
        Ok(())
    })
    .await
}

async fn every_hpa_is_blind(scene: &Scene, reason: &str) -> Result<()> {
    wait_for_nodes(scene, 0).await?;
    for app in APPS {
        until(&format!("{app} to say \"{reason}\""), async || {
            let hpa = scene
                .api
                .get(&format!(
                    "/apis/autoscaling/v2/namespaces/{}/horizontalpodautoscalers/{app}",
                    scene.name
                ))
                .await?;
            ensure!(hpa["status"]["conditions"].to_string().contains(reason), "{}", hpa["status"]);
            Ok(())
        })
        .await?;
        scene.assert_never_scaled(app).await?;
    }
    Ok(())
}

async fn a_third_and_then_all(
    scene: &Scene,
    fault: impl Fn(String) -> Response + Clone + Send + Sync + 'static,
    reason: &str,
) -> Result<()> {
    stage(scene, NODES / 3, fault.clone());
    wait_for_nodes(scene, NODES * 2 / 3).await?;
    holds_at(scene, 79).await?;
    stage(scene, NODES, fault);
    every_hpa_is_blind(scene, reason).await?;
    stage(scene, NODES, Response::Page);
    wait_for_nodes(scene, NODES).await?;
    holds_at(scene, 80).await
}

#[apply(cluster_test!)]
async fn sources_that_are_dead_hang_or_drip(scene: Scene) -> Result<()> {
    steady(&scene).await?;
    a_third_and_then_all(&scene, |_| Response::Reset, "the connection failed").await?;
    a_third_and_then_all(&scene, |_| Response::Hang, "no complete answer").await?;
    a_third_and_then_all(&scene, |_| Response::Drip, "no complete answer").await
}

#[apply(cluster_test!)]
async fn sources_with_a_gzip_bomb_a_wrong_clock_or_ever_new_labels(scene: Scene) -> Result<()> {
    steady(&scene).await?;
    let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    member.write_all(&vec![b'\n'; 1 << 20])?;
    let bomb = member.finish()?.repeat(1000);
    a_third_and_then_all(
        &scene,
        move |_| Response::Other("200 OK", bomb.clone()),
        "larger than the limit",
    )
    .await?;

    let each_sample = |page: String, change: &dyn Fn(&str) -> String| {
        Response::Page(
            page.lines()
                .filter(|line| !line.starts_with('#'))
                .map(|line| change(line) + "\n")
                .collect(),
        )
    };
    let off_by = move |seconds: i64| {
        move |page| {
            each_sample(page, &|line| {
                format!("{line} {}", jiff::Timestamp::now().as_millisecond() + seconds * 1000)
            })
        }
    };
    a_third_and_then_all(&scene, off_by(-3600), "check the source and its clock").await?;
    stage(&scene, NODES, off_by(3600));
    holds_at(&scene, 79).await?;
    wait_for_nodes(&scene, NODES).await?;

    static SERIAL: AtomicU64 = AtomicU64::new(0);
    let invent = |line: &str| {
        line.replace(
            "UUID=\"",
            &format!("n=\"{0}\",UUID=\"{0}", SERIAL.fetch_add(1, Ordering::Relaxed)),
        )
    };
    stage(&scene, NODES, move |page| each_sample(page, &invent));
    holds_at(&scene, 78).await?;
    scene.wait_for_values("deployments.apps/mean/gpu_memory_used_mib", &[8000.0]).await
}

/// The energy counters stand still, and the gauges go on, so that the test can still see the HPAs
/// look.
async fn freeze(scene: &Scene, nodes: usize) -> Result<()> {
    steady(scene).await?;
    let stop = |line: &str| {
        if line.starts_with("DCGM_FI_DEV_TOTAL") {
            format!("{} 7\n", line.rsplit_once(' ').unwrap().0)
        } else {
            format!("{line}\n")
        }
    };
    stage(scene, nodes, move |page| Response::Page(page.lines().map(stop).collect()));
    // It takes 3 minutes, which is longer than one wait's patience.
    if wait_for_nodes(scene, NODES - nodes).await.is_ok() {
        return Ok(());
    }
    wait_for_nodes(scene, NODES - nodes).await
}

#[apply(cluster_test!)]
async fn a_third_of_the_sources_frozen(scene: Scene) -> Result<()> {
    freeze(&scene, NODES / 3).await?;
    holds_at(&scene, 79).await
}

#[apply(cluster_test!)]
async fn all_sources_frozen(scene: Scene) -> Result<()> {
    freeze(&scene, NODES).await?;
    every_hpa_is_blind(&scene, "is frozen").await?;
    stage(&scene, NODES, Response::Page);
    holds_at(&scene, 79).await
}

/// In a lab of its own.
#[apply(cluster_test!)]
async fn the_api_server_restarts_with_a_new_ca_the_watch_expires_and_clients_flood(
    _: Scene,
) -> Result<()> {
    let mut lab = Lab::start(TIMING).await?;
    let api = lab.api.clone();
    lab.add_nodes("gpu", 1, 8, Exporter::Usual).await?;
    let server = lab.start_server(GPUSCALE.as_ref(), &["--window=2s"]).await?;
    lab.register(&server).await?;
    lab.simulation.set_load("default", "web", 240.0);
    api.apply("default", manifests::deployment("web", "gpu", 3, 1)).await?;
    api.apply("default", manifests::deployment("old", "gpu", 1, 1)).await?;
    api.wait_for_values("default", "pods/*/gpu_utilization", &[0.0, 80.0, 80.0, 80.0]).await?;
    api.apply("default", manifests::hpa("web", per_pod(UTIL, "80"))).await?;
    let holds_at = async |lab: &Lab, value: u32| {
        lab.simulation.set_load("default", "web", f64::from(value * 3));
        crate::scene::holds_at(&api, "default", "web", &value.to_string()).await
    };
    holds_at(&lab, 80).await?;

    // The server sleeps through a deletion that the restarted API server no longer remembers.
    server.process.signal("STOP")?;
    lab.plane.restart_api_server().await?;
    api.delete("/apis/apps/v1/namespaces/default/deployments/old").await?;
    lab.plane.restart_api_server().await?;
    server.process.signal("CONT")?;
    holds_at(&lab, 79).await?;
    api.wait_for_reason("default", "deployments.apps/old/gpu_utilization", "no Deployment named")
        .await?;
    assert!(server.process.log().contains("too old resource version"), "{}", server.process.log());

    let (before, mut flood) = (server.process.open_files()?, Vec::new());
    for index in 0..900 {
        let mut stream =
            tokio::net::TcpStream::connect((lab.plane.network.host(), server.port)).await?;
        // Every other one begins a TLS record, and never ends it.
        stream.write_all(&[0x16, 3, 1, 0x3f, 0][..index % 2 * 5]).await?;
        flood.push(stream);
    }
    until("the oldest connections to be closed", async || {
        ensure!(flood[0].try_read(&mut [0]).is_ok() && server.process.open_files()? < before + 550);
        Ok(())
    })
    .await?;
    server.direct.get("/readyz").await?;
    holds_at(&lab, 78).await
}
