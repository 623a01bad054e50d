//! What a large cluster costs: `cargo bench --bench scale -- [GPUS] [PATH OF prometheus-adapter]`.
//! With `controller` in their place, it is what 1,000 GpuAutoscalers cost. With `commands GPUS`, it
//! is how long `top` and `doctor` take. With `nodes`, it is what nodes and deletion costs add.
//!
//! The server runs on a real control plane, with real Pod objects. The nodes' pages come from this
//! process, on loopback. Prometheus then gets its turn on the same pages.

mod commands;
mod controller;
mod fleet;
mod incumbent;
mod inference;
mod nodes;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gpuscale_lab::Lab;
use gpuscale_lab::host::process::Process;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::kubernetes::api::Api;
use gpuscale_lab::kubernetes::control_plane::{ControlPlane, HpaTiming, Nodes};
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::readers::server::Server;
use tokio::time::sleep;

use crate::fleet::{Fleet, Shape};

const GPUSCALE: &str = env!("CARGO_BIN_EXE_gpuscale");
/// 100 of the namespace's 1,000 pods.
const HUNDRED: &str = "/apis/custom.metrics.k8s.io/v1beta1/namespaces/team-0/pods/*/DCGM_FI_DEV_GPU_UTIL?labelSelector=tier%3D0";
/// Requests of one kind in a row.
const TURN: usize = 50;
const SPAN: Duration = Duration::from_secs(45);

struct Cost {
    /// CPU seconds a minute.
    cpu: f64,
    mib: f64,
}

/// Prints and gives what a process costs over the next while, and how often it reads these sources.
async fn measure(
    what: &str,
    process: &Process,
    (counter, sources): (&AtomicUsize, usize),
) -> Result<Cost> {
    let (began, cpu, reads) = (Instant::now(), process.cpu_time()?, counter.load(Relaxed));
    sleep(SPAN).await;
    let seconds = began.elapsed().as_secs_f64();
    let cost = Cost {
        cpu: (process.cpu_time()? - cpu).as_secs_f64() * 60.0 / seconds,
        mib: process.memory_mib("VmHWM")?,
    };
    let rate = (counter.load(Relaxed) - reads) as f64 / seconds / sources as f64;
    println!(
        "{what:34} {:6.1} CPU-s/min {:6.0} MiB at most   {rate:.2} reads of each a second",
        cost.cpu, cost.mib
    );
    Ok(cost)
}

/// One kind of request, and how its answers came.
struct Timing {
    what: &'static str,
    path: &'static str,
    /// In a complete answer.
    values: usize,
    pause: Option<Duration>,
    times: Vec<Duration>,
    incomplete: usize,
}

impl Timing {
    fn new(what: &'static str, path: &'static str, values: usize, pause: Option<Duration>) -> Self {
        Self { what, path, values, pause, times: Vec::new(), incomplete: 0 }
    }

    async fn ask(&mut self, api: &Api) -> Result<()> {
        if let Some(pause) = self.pause {
            sleep(pause).await;
        }
        let began = Instant::now();
        let response = api.request(http::Method::GET, self.path).send().await?;
        let failed = !response.status().is_success();
        let body = response.text().await?;
        self.times.push(began.elapsed());
        self.incomplete += usize::from(failed || body.matches("\"value\"").count() != self.values);
        Ok(())
    }

    fn print(&mut self) {
        self.times.sort();
        let count = self.times.len();
        let median = self.times[count / 2];
        let p99 = self.times[count * 99 / 100];
        let Self { what, incomplete, .. } = self;
        println!(
            "{what:34} median {median:.2?}, p99 {p99:.2?}, {incomplete} of {count} incomplete"
        );
    }
}

/// Prints how long the answer for 100 pods takes, and gives the number of answers that lacked some.
/// After a pause the CPU's caches are cold, as they are for an HPA.
async fn latency(api: &Api, requests: usize) -> Result<usize> {
    let pause = Some(Duration::from_millis(7));
    let mut kinds = [
        Timing::new("pods/* for 100 pods, 7 ms apart", HUNDRED, 100, pause),
        Timing::new("  /livez, 7 ms apart", "/livez", 0, pause),
        Timing::new("pods/* for 100 pods, back to back", HUNDRED, 100, None),
    ];
    // The kinds take turns, so that a slow spell of the machine falls on them all.
    for _ in 0..requests / TURN {
        for kind in &mut kinds {
            for _ in 0..TURN {
                kind.ask(api).await?;
            }
        }
    }
    kinds.iter_mut().for_each(Timing::print);
    Ok(kinds.iter().map(|kind| kind.incomplete).sum())
}

/// From the server's `/metrics`.
async fn own_figure(server: &Server, series: &str) -> Result<f64> {
    let page = server.admin.get("/metrics").await?;
    let mut lines = page.as_str().unwrap_or_default().lines();
    let value = lines.find_map(|line| line.strip_prefix(series)?.trim().parse().ok());
    value.with_context(|| format!("the server has no {series}"))
}

/// Counts what the HPA controller gets in four of its periods.
async fn autoscalers(lab: &Lab, server: &Server, fleet: &Fleet) -> Result<()> {
    lab.register(server).await?;
    let at_target =
        |app: &str| manifests::hpa(app, manifests::per_pod("DCGM_FI_DEV_GPU_UTIL", "62"));
    let count = fleet.add_autoscalers(&lab.api, at_target).await?;
    until("every HPA to have a value", async || {
        sleep(Duration::from_secs(2)).await;
        let all = lab.api.items("/apis/autoscaling/v2/horizontalpodautoscalers").await?;
        ensure!(all.iter().all(|hpa| hpa["status"]["currentMetrics"][0]["pods"].is_object()));
        Ok(())
    })
    .await?;
    let answered = async || {
        let series =
            "gpuscale_request_duration_seconds_count{api=\"custom.metrics.k8s.io\",code=\"200\"}";
        let count = own_figure(server, series).await?;
        let audit = std::fs::read_to_string(lab.plane.folder().join("audit.log"))?;
        let lists = audit.lines().filter(|line| {
            line.contains("\"verb\":\"list\"") && line.contains("\"resource\":\"pods\"")
        });
        anyhow::Ok((Instant::now(), count, lists.count()))
    };
    let (began, before, lists) = answered().await?;
    measure(&format!("gpuscale, with {count} HPAs"), &server.process, fleet.reads()).await?;
    let (ended, after, lists_after) = answered().await?;
    let period = (ended - began).as_secs_f64() * count as f64 / (after - before);
    println!(
        "{:34} each answered every {period:.1} s, with {} pod LISTs",
        "the HPAs",
        lists_after - lists
    );
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    rlimit::increase_nofile_limit(1 << 16)?;
    let mut arguments = std::env::args().skip(1).filter(|it| it != "--bench");
    let first = arguments.next().unwrap_or("10000".into());
    let timing =
        HpaTiming { period: Duration::from_secs(15), scale_down_window: Duration::from_secs(300) };
    let lab = Lab::around(ControlPlane::start(timing, Nodes::Inert).await?).await?;
    if first == "controller" {
        return controller::run(&lab).await;
    }
    if first == "nodes" {
        return nodes::run(&lab).await;
    }
    if first == "commands" {
        return commands::run(&lab, arguments.next().map_or(Ok(10_000), |it| it.parse())?).await;
    }
    let gpus: usize = first.parse()?;
    ensure!(gpus >= 1000 && gpus.is_multiple_of(1000), "the GPUs must be a multiple of 1000");
    eprintln!("Creating {gpus} pods on {} nodes...", gpus / 8);
    let fleet = Fleet::start(&lab, Shape { gpus, replicas: 10 }).await?;

    let began = Instant::now();
    let server = lab.start_server(GPUSCALE.as_ref(), &[]).await?;
    ensure!(server.admin.items(HUNDRED).await?.len() == 100, "the first answer lacks pods");
    println!("{:34} {:.1?}", "start to first right answer", began.elapsed());
    sleep(Duration::from_secs(20)).await;
    let agents = measure("gpuscale, from agents", &server.process, fleet.reads()).await?;
    fleet.as_exporters.store(true, Relaxed);
    sleep(Duration::from_secs(5)).await;
    let exporters = measure("gpuscale, from exporters", &server.process, fleet.reads()).await?;
    ensure!(latency(&server.admin, 2000).await? == 0, "gpuscale gave incomplete answers");
    autoscalers(&lab, &server, &fleet).await?;
    let mib = server.process.memory_mib("VmHWM")?;
    fleet.remove_autoscalers(&lab.api).await?;
    inference::turn(&server, &fleet, exporters.cpu).await?;
    let (began, listed) =
        (Instant::now(), server.admin.items("/apis/metrics.gpuscale.dev/v1alpha1/gpupods").await?);
    let (took, peak) = (began.elapsed(), server.process.memory_mib("VmHWM")?);
    ensure!(listed.len() == gpus, "the list lacks pods");
    println!("{:34} {took:.1?}, and {peak:.0} MiB at most", "then the list of top -A");
    drop(server);

    let prometheus = incumbent::turn(&lab, &fleet, arguments.next()).await?;
    println!(
        "Prometheus alone takes {:.1} times the memory, {:.1} times the CPU from agents, and {:.1} times that from exporters.",
        prometheus.mib / mib,
        prometheus.cpu / agents.cpu,
        prometheus.cpu / exporters.cpu,
    );
    Ok(())
}
