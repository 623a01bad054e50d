//! Real inference engines on the CPU, and their makers' routers.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::chat::MODEL;
use super::client::client;
use crate::Lab;
use crate::host::network::Network;
use crate::host::process::Process;
use crate::kubernetes::control_plane::HpaTiming;
use crate::nodes::manifests;
use crate::sources::simulation::Exporter;

/// vLLM takes minutes on a CPU.
const LONGEST_START: Duration = Duration::from_secs(900);

pub fn llama_server(program: &Path, model: &Path, address: SocketAddr) -> Command {
    let mut command = Command::new(program);
    command.args(["--metrics", "--parallel", "2", "--threads", "1", "--ctx-size", "8192"]);
    command.args(["--host", &address.ip().to_string(), "--port", &address.port().to_string()]);
    command.args(["--alias", MODEL, "-m"]).arg(model);
    command
}

/// It runs four requests at once.
pub fn vllm(model: Option<&str>, address: SocketAddr) -> Command {
    let mut command = Command::new("vllm");
    command.args(["serve", model.unwrap_or("HuggingFaceTB/SmolLM2-135M-Instruct")]);
    command.args(["--max-model-len=2048", "--max-num-seqs=4", "--enforce-eager"]);
    command.args(["--enable-prompt-tokens-details", "--served-model-name", MODEL]);
    command.args([format!("--host={}", address.ip()), format!("--port={}", address.port())]);
    command.envs([("VLLM_CPU_KVCACHE_SPACE", "1"), ("VLLM_NO_USAGE_STATS", "1")]);
    command.envs([("VLLM_HOST_IP", "127.0.0.1"), ("GLOO_SOCKET_IFNAME", "lo")]);
    command
}

/// `package` is `sglang_router` or `vllm_router`. Either listens on all addresses unless it is told.
pub fn router(
    package: &str,
    network: &Network,
    address: SocketAddr,
    pods: &[SocketAddr],
) -> Result<Command> {
    let host = address.ip();
    let mut command = Command::new("python3");
    command.args(["-m", &format!("{package}.launch_router"), "--policy=cache_aware"]);
    command.args([format!("--host={host}"), format!("--port={}", address.port())]);
    command.arg(format!("--prometheus-host={host}"));
    command.arg(format!("--prometheus-port={}", network.free_port()?));
    command.args(["--log-level=error", "--worker-urls"]);
    command.args(pods.iter().map(|pod| format!("http://{pod}")));
    Ok(command)
}

pub async fn until_serving(process: &mut Process, address: SocketAddr, path: &str) -> Result<()> {
    let (client, url) = (client()?, format!("http://{address}{path}"));
    let serves = async {
        while !client.get(&url).send().await.is_ok_and(|answer| answer.status().is_success()) {
            process.check_running()?;
            sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    };
    timeout(LONGEST_START, serves).await?
}

/// A Deployment and its Service, named `MODEL`, on a control plane of their own. The pods are simulated,
/// and an engine listens on each one's address.
pub struct Engines {
    pub pods: Vec<SocketAddr>,
    processes: Vec<Process>,
    pub lab: Lab,
}

impl Engines {
    pub const NAMESPACE: &str = "default";
    const POOL: &str = "gpu";

    pub async fn start(
        count: u64,
        command: impl Fn(SocketAddr) -> Result<Command>,
    ) -> Result<Self> {
        let timing = HpaTiming {
            period: Duration::from_secs(15),
            scale_down_window: Duration::from_secs(300),
        };
        let lab = Lab::start(timing).await?;
        lab.add_nodes(Self::POOL, 1, count as usize, Exporter::None).await?;
        lab.define_gpu_autoscalers().await?;
        let port = lab.plane.network.free_port()?;
        let mut deployment = manifests::deployment(MODEL, Self::POOL, count, 1);
        let container = &mut deployment["spec"]["template"]["spec"]["containers"][0];
        container["ports"] = json!([{"name": "http", "containerPort": port}]);
        lab.api.apply(Self::NAMESPACE, deployment).await?;
        lab.api.apply(Self::NAMESPACE, manifests::service(MODEL, port)).await?;
        lab.api.wait_for_replicas(Self::NAMESPACE, MODEL, count, count).await?;
        let pods = lab.api.endpoints(Self::NAMESPACE, MODEL).await?;
        let mut processes = Vec::new();
        for address in &pods {
            let log = lab.plane.folder().join(format!("engine-{}.log", address.ip()));
            let mut engine = Process::spawn(&mut command(*address)?, &log)?;
            until_serving(&mut engine, *address, "/health").await?;
            processes.push(engine);
        }
        Ok(Self { pods, processes, lab })
    }

    pub async fn set_objective(&self, objective: Value) -> Result<()> {
        let spec = json!({"objective": objective, "maxReplicas": self.pods.len()});
        self.lab.api.apply(Self::NAMESPACE, manifests::gpu_autoscaler(MODEL, spec)).await.map(drop)
    }

    /// Once they have an objective. Gives the gateway's two pods.
    pub async fn put_behind_gateway(&self, program: &Path) -> Result<Vec<SocketAddr>> {
        self.lab.deploy_gateway(program, Self::NAMESPACE, MODEL, Self::POOL).await?;
        self.lab
            .api
            .point_service(Self::NAMESPACE, MODEL, json!({"gpuscale.dev/gateway": MODEL}))
            .await?;
        self.lab.api.endpoints(Self::NAMESPACE, MODEL).await
    }

    /// vLLM has processes of its own to end.
    pub async fn stop(mut self) -> Result<()> {
        for engine in &mut self.processes {
            engine.terminate().await?;
        }
        Ok(())
    }
}
