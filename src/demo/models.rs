//! Five models share two GPUs behind one address.

use std::io::{Write, stdout};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use gpuscale_lab::Lab;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::kubernetes::control_plane::HpaTiming;
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::readers::client::{client, complete_with};
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::{Value, json};

const NAMESPACE: &str = "default";
const GATEWAY: &str = "llm";
const MODELS: [&str; 5] = ["chat", "code", "math", "translate", "vision"];
const GPUS: usize = 2;
/// An answer takes 1 s.
const TOKENS: usize = 20;
const TOKEN_TIME: Duration = Duration::from_millis(50);

struct Stage<'a> {
    lab: &'a Lab,
    address: SocketAddr,
    began: Instant,
}

pub async fn show() -> anyhow::Result<()> {
    let timing =
        HpaTiming { period: Duration::from_secs(15), scale_down_window: Duration::from_secs(300) };
    let lab = Lab::start(timing).await?;
    let program = std::env::current_exe()?;
    lab.add_nodes("gpu", 1, GPUS, Exporter::None).await?;
    lab.define_gpu_autoscalers().await?;
    let mut server = lab.start_server(&program, &["--controller", "--pod-deletion-cost"]).await?;
    let gateways = lab.deploy_shared_gateway(&program, NAMESPACE, GATEWAY, "gpu").await?;
    let address = *gateways.first().context("the gateway has no pod")?;
    writeln!(
        stdout(),
        "Kubernetes, gpuscale and its gateway are real. The node and the models are simulated.\n\
         There are {GPUS} GPUs, and a pod starts in 2 s. idleTimeout is the default, 15 minutes, so a model\n\
         sleeps only when another needs its GPU. To look for yourself:\n\n  \
         kubectl --kubeconfig {} describe gpa\n  curl http://{address}/v1/models\n\n\
         Each model is started once, so that the gateway learns its name.\n",
        lab.plane.admin_kubeconfig().display(),
    )?;
    deploy(&lab).await?;
    until("the five to be listed", async || {
        let list = client()?.get(format!("http://{address}/v1/models")).send().await?;
        let list: Value = serde_json::from_str(&list.text().await?)?;
        ensure!(list["data"].as_array().map(Vec::len) == Some(MODELS.len()), "{list}");
        Ok(())
    })
    .await?;

    let stage = Stage { lab: &lab, address, began: Instant::now() };
    writeln!(stdout(), "TIME   ASKED       TOOK   ON THE GPUS")?;
    for model in MODELS {
        stage.ask(model).await?;
    }
    writeln!(stdout(), "All five at once:")?;
    try_join_all(MODELS.map(|model| stage.ask(model))).await?;
    ensure!(server.process.terminate().await?.success(), "the server did not stop cleanly");
    let answers = 2 * MODELS.len();
    Ok(writeln!(
        stdout(),
        "\nFive models have shared {GPUS} GPUs. All {answers} answers came in full."
    )?)
}

async fn deploy(lab: &Lab) -> anyhow::Result<()> {
    let port = lab.plane.network.free_port()?;
    for name in MODELS {
        let mut deployment = manifests::named_model(name, "gpu", 0, port, 4);
        deployment["spec"]["template"]["metadata"]["annotations"][manifests::START_DELAY] =
            "2".into();
        lab.api.apply(NAMESPACE, deployment).await?;
        let spec = json!({"minReplicas": 0, "maxReplicas": 1, "gateway": {"name": GATEWAY}, "objective": {"queueWait": "2s"}});
        lab.api.apply(NAMESPACE, manifests::gpu_autoscaler(name, spec)).await?;
    }
    Ok(())
}

impl Stage<'_> {
    async fn ask(&self, model: &str) -> anyhow::Result<()> {
        let asked = Instant::now();
        let body = json!({"model": format!("acme/{model}"), "prompt": "Hello"});
        complete_with(self.address, &body, TOKENS, TOKEN_TIME).await?;
        let took = asked.elapsed().as_secs_f64();
        let mut awake = Vec::new();
        for name in MODELS {
            let (_, ready) = self.lab.api.replicas(NAMESPACE, name).await?;
            awake.extend((ready > 0).then_some(name));
        }
        let time = self.began.elapsed().as_secs();
        Ok(writeln!(stdout(), "{time:>3}s   {model:<9}   {took:>3.0}s   {}", awake.join(", "))?)
    }
}
