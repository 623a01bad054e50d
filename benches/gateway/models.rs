//! A shared gateway with 200 models beside one with a single model, on a real control plane and with the
//! real server reading both.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use gpuscale_lab::Lab;
use gpuscale_lab::host::process::{cpu_time, memory_mib};
use gpuscale_lab::host::wait::until;
use gpuscale_lab::kubernetes::control_plane::{AUDITED_NAMESPACE, HpaTiming};
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::readers::client::client;
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::time::{interval, sleep};

use crate::backend::{CHAT_PATH, request_with};
use crate::load::{connect, read_bodies};
use crate::median;

const GPUSCALE: &str = env!("CARGO_BIN_EXE_gpuscale");
const MANY: usize = 200;
const ROUNDS: usize = 7;
/// On each of ten connections, for 3 s.
const GAP: Duration = Duration::from_millis(5);
const REQUESTS: usize = 600;
const REST: Duration = Duration::from_secs(30);

struct Shared {
    models: usize,
    pods: Vec<SocketAddr>,
    process_ids: Vec<u32>,
}

pub async fn measure() -> Result<()> {
    let timing = HpaTiming { period: Duration::from_secs(15), scale_down_window: Duration::ZERO };
    let lab = Lab::start(timing).await?;
    lab.add_nodes("gpu", 3, 80, Exporter::None).await?;
    lab.define_gpu_autoscalers().await?;
    let _server = lab.start_server(GPUSCALE.as_ref(), &["--controller"]).await?;
    let one = Shared::deploy(&lab, "default", 1).await?;
    let many = Shared::deploy(&lab, AUDITED_NAMESPACE, MANY).await?;
    many.rest(&lab, "all awake").await?;

    let mut rounds = [Vec::new(), Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        let loads = [(&one, 1), (&many, 1), (&many, MANY)];
        for ((gateway, asked), figures) in loads.into_iter().zip(&mut rounds) {
            figures.push(gateway.microseconds_each(asked).await?);
        }
    }
    let [alone, among_many, in_turn] = rounds.map(|figures| median(&figures));
    println!("CPU for a chat, with one model                {alone:.1} µs");
    for (title, figure) in
        [("one of them is asked", among_many), ("all are asked in turn", in_turn)]
    {
        println!("with {MANY}, while {title:<29} {figure:.1} µs, {:.2} times that", figure / alone);
    }

    // Only a paused model's replicas have to be read again and again.
    for model in 0..MANY / 2 {
        let path =
            format!("/apis/apps/v1/namespaces/{AUDITED_NAMESPACE}/deployments/m{model}/scale");
        lab.api.patch(&path, json!({"spec": {"replicas": 0}})).await?;
    }
    sleep(REST / 3).await;
    many.rest(&lab, "half paused, after that load").await
}

impl Shared {
    async fn deploy(lab: &Lab, namespace: &str, models: usize) -> Result<Self> {
        lab.api.namespace(namespace).await?;
        let earlier = lab.simulation.gateway_ids().len();
        let pods = lab.deploy_shared_gateway(GPUSCALE.as_ref(), namespace, "llm", "gpu").await?;
        let port = lab.plane.network.free_port()?;
        for name in (0..models).map(|model| format!("m{model}")) {
            let mut deployment = manifests::named_model(&name, "gpu", 1, port, 8);
            deployment["spec"]["template"]["spec"]["containers"][0]["lifecycle"] = json!({});
            lab.api.apply(namespace, deployment).await?;
            let spec = json!({"maxReplicas": 1, "gateway": {"name": "llm"}, "objective": {"queueWait": "2s"}});
            lab.api.apply(namespace, manifests::gpu_autoscaler(&name, spec)).await?;
        }
        for pod in &pods {
            until("all models to be listed", async || {
                let list =
                    client()?.get(format!("http://{pod}/v1/models")).send().await?.text().await?;
                ensure!(list.matches("acme/").count() == models, "{list}");
                Ok(())
            })
            .await?;
        }
        Ok(Self { models, pods, process_ids: lab.simulation.gateway_ids().split_off(earlier) })
    }

    fn cpu_time(&self) -> Result<Duration> {
        self.process_ids.iter().map(|id| cpu_time(*id)).sum()
    }

    /// Of both pods, with all else that they do meanwhile.
    async fn microseconds_each(&self, asked: usize) -> Result<f64> {
        let chat = |model: usize| {
            let message = json!({"role": "user", "content": "word ".repeat(200)});
            let body = json!({"messages": [message], "model": format!("acme/m{model}")});
            request_with(CHAT_PATH, &body.to_string())
        };
        let chats = Vec::from_iter((0..asked).map(chat));
        let client = async |number: usize| {
            let mut socket = connect(self.pods[number % 2]).await?;
            let mut ticks = interval(GAP);
            for chat in chats.iter().cycle().skip(20 * number).take(REQUESTS) {
                ticks.tick().await;
                socket.write_all(chat).await?;
                read_bodies(&mut socket, 1).await?;
            }
            anyhow::Ok(())
        };
        let before = self.cpu_time()?;
        try_join_all((0..10).map(client)).await?;
        Ok((self.cpu_time()? - before).as_secs_f64() * 1e6 / (10 * REQUESTS) as f64)
    }

    async fn rest(&self, lab: &Lab, title: &str) -> Result<()> {
        let calls = || {
            let audit = std::fs::read_to_string(lab.plane.folder().join("audit.log"))?;
            anyhow::Ok(audit.lines().filter(|line| line.contains(r#":llm-gateway""#)).count())
        };
        let (calls_before, cpu_before) = (calls()?, self.cpu_time()?);
        sleep(REST).await;
        let pod_seconds = REST.as_secs_f64() * self.pods.len() as f64;
        let memory = self.process_ids.iter().map(|id| memory_mib(*id, "VmRSS"));
        println!(
            "A pod at rest with {} models, {title}: {:.1} MiB, {:.2}% of a core, {:.2} API requests a second",
            self.models,
            memory.collect::<Result<Vec<_>>>()?.into_iter().fold(0.0, f64::max),
            100.0 * (self.cpu_time()? - cpu_before).as_secs_f64() / pod_seconds,
            (calls()? - calls_before) as f64 / pod_seconds,
        );
        Ok(())
    }
}
