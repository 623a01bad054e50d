//! `gpuscale agent`.

use std::net::SocketAddr;
use std::path::PathBuf;

use gpuscale_agent::Settings;

use crate::process;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to serve /metrics [default: port 9400 on all addresses]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// NVML's library [default: libnvidia-ml.so.1, from the usual places]
    #[arg(long, value_name = "FILE")]
    nvml_library: Option<PathBuf>,
    /// The kubelet's socket, which says who holds which GPU
    #[arg(
        long,
        value_name = "FILE",
        default_value = "/var/lib/kubelet/pod-resources/kubelet.sock"
    )]
    pod_resources_socket: PathBuf,
    /// The node's name, for the Hostname label [default: the host's name]
    #[arg(long, value_name = "NAME", env = "NODE_NAME")]
    node_name: Option<String>,
    /// The host's /proc, which ties a process on a shared GPU to its pod's UID
    #[arg(long, value_name = "DIR", default_value = "/proc")]
    proc_dir: PathBuf,
    /// The kubelet's log folder, whose entries' names tie that UID to the pod's name
    #[arg(long, value_name = "DIR", default_value = "/var/log/pods")]
    pod_logs_dir: PathBuf,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    process::start_logging();
    let host = || {
        std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned()
    };
    let settings = Settings {
        listen: arguments.listen,
        nvml_library: arguments.nvml_library,
        pod_resources_socket: arguments.pod_resources_socket,
        node_name: arguments.node_name.unwrap_or_else(host),
        proc_dir: arguments.proc_dir,
        pod_logs_dir: arguments.pod_logs_dir,
    };
    gpuscale_agent::run(settings, process::told_to_stop()?).await
}
