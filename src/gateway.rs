//! `gpuscale gateway`.

use std::net::{Ipv6Addr, SocketAddr};
use std::time::Duration;

use gpuscale_api::gateway::USUAL_PORT;
use gpuscale_gateway::{
    Backends, FixedBackend, InCluster, Limits, Routing, Settings, TargetPort, usual_passive_paths,
};

use crate::connection::Namespaced;
use crate::process::{
    WrongUsage, duration_within, object_name, one_of, start_logging, told_to_stop,
};

#[derive(clap::Args)]
#[command(after_help = "In a cluster, `gpuscale expose` prints its manifests.

Examples:
  gpuscale gateway chat -n llm --listen 0.0.0.0:8000 --target-port 8000
  gpuscale gateway --shared llm -n llm --listen 0.0.0.0:8000
  gpuscale gateway --backend chat=127.0.0.1:8001 --backend embed=127.0.0.1:8002 --listen 127.0.0.1:8000
  gpuscale gateway --backend 127.0.0.1:8001 --backend 127.0.0.1:8002 --listen 127.0.0.1:8000 --concurrency 4")]
pub struct Arguments {
    /// The GpuAutoscaler whose target's pods get the requests
    #[arg(required_unless_present_any = ["backend", "shared"], requires = "target_port", value_parser = object_name)]
    name: Option<String>,
    /// In place of NAME: serve every GpuAutoscaler of the namespace that has this spec.gateway.name
    #[arg(long, value_name = "NAME", conflicts_with_all = ["name", "backend", "target_port", "concurrency"], value_parser = object_name)]
    shared: Option<String>,
    /// Where to take requests. With NAME it can be repeated, once for each --target-port
    #[arg(long, value_name = "IP:PORT", required = true)]
    listen: Vec<SocketAddr>,
    /// The pods' port, by number or name
    #[arg(long, value_name = "PORT", conflicts_with = "backend")]
    target_port: Vec<TargetPort>,
    /// Fixed servers, in place of NAME. It then needs no cluster. One with no MODEL takes all other requests
    #[arg(long, value_name = "[MODEL=]IP:PORT", conflicts_with = "name", num_args = 1.., value_delimiter = ',')]
    backend: Vec<FixedBackend>,
    /// With --backend: the requests that one gets at once [default: no limit]
    #[arg(long, value_name = "N", conflicts_with = "name", value_parser = clap::value_parser!(u32).range(1..))]
    concurrency: Option<u32>,
    /// prefix sends a prompt to the pod that has most of it cached, as far as its load allows
    #[arg(long, default_value = "prefix", value_parser = one_of::<Routing>())]
    routing: Routing,
    /// Where to serve /metrics, /healthz and /readyz [default: in a cluster, port 9410 on all addresses]
    #[arg(long, value_name = "IP:PORT")]
    admin_listen: Option<SocketAddr>,
    /// The requests that it holds at most
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(0..=1_000_000))]
    max_held: u32,
    /// The memory for their heads and bodies
    #[arg(long, value_name = "MIB", default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..=65_536))]
    max_held_mib: u32,
    /// How long it holds one at most
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration_within(0.01, 86_400.0))]
    hold_timeout: Duration,
    /// The paths whose GET, and the gRPC methods whose call, neither wakes the workload nor keeps it
    /// awake. A * stands for anything, and "" for no path
    #[arg(long, value_name = "PATH", value_delimiter = ',', default_values = usual_passive_paths(), value_parser = path)]
    passive_paths: Vec<String>,
    /// Print one line of JSON for each request, with no prompt and no credential
    #[arg(long)]
    access_log: bool,
    /// After SIGTERM, how long to go on accepting [default: 5s in a cluster, and else 0s]
    #[arg(long, value_name = "DURATION", value_parser = duration_within(0.0, 3600.0))]
    shutdown_delay: Option<Duration>,
    #[command(flatten)]
    place: Namespaced,
}

pub fn path(text: &str) -> Result<String, &'static str> {
    let is_path = text.is_empty() || text.starts_with('/');
    is_path.then(|| text.to_owned()).ok_or("expected a path that starts with /")
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    if arguments.listen.len() != arguments.target_port.len().max(1) {
        let rule =
            "give one --listen for each --target-port, or just one with --backend or --shared";
        return Err(WrongUsage(rule.into()).into());
    }
    if let Some(own) =
        arguments.backend.iter().map(|it| it.address).find(|it| arguments.listen.contains(it))
    {
        return Err(WrongUsage(format!("--backend {own} is the gateway's own address")).into());
    }
    start_logging();
    let stop = told_to_stop()?;
    let name = arguments.name.or(arguments.shared);
    let is_in_cluster = name.is_some();
    let usual_admin = is_in_cluster.then_some((Ipv6Addr::UNSPECIFIED, USUAL_PORT).into());
    let usual_delay = Duration::from_secs(if is_in_cluster { 5 } else { 0 });
    let settings = Settings {
        listen: arguments.listen,
        admin_listen: arguments.admin_listen.or(usual_admin),
        limits: Limits {
            requests: arguments.max_held as usize,
            bytes: (arguments.max_held_mib as usize) << 20,
            time: arguments.hold_timeout,
        },
        routing: arguments.routing,
        passive_paths: arguments.passive_paths,
        access_log: arguments.access_log,
        shutdown_delay: arguments.shutdown_delay.unwrap_or(usual_delay),
    };
    let backends = match name {
        None => Backends::Fixed { backends: arguments.backend, concurrency: arguments.concurrency },
        Some(name) => {
            let (client, namespace) = arguments.place.connect().await?;
            let pod_name = std::env::var("POD_NAME").ok();
            if pod_name.is_none() {
                tracing::warn!(
                    "POD_NAME is not set, so it shares no queue with an older gateway pod"
                );
            }
            Backends::InCluster(InCluster {
                client,
                namespace,
                name,
                pod_name,
                ports: arguments.target_port,
            })
        }
    };
    gpuscale_gateway::run(backends, settings, stop).await
}
