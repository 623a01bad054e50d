//! A model sleeps behind its gateway, is woken, grows, and sleeps again.

use std::io::{Write, stdout};
use std::time::{Duration, Instant};

use anyhow::ensure;
use gpuscale_api::gateway::LABEL;
use gpuscale_lab::Lab;
use gpuscale_lab::kubernetes::control_plane::HpaTiming;
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::json;
use tokio::task::JoinSet;

const NAMESPACE: &str = "default";
const APP: &str = "chat";
const SLOTS: usize = 4;
const MOST_REPLICAS: u64 = 3;
const BURST: usize = 60;
/// An answer takes 2 s.
const TOKENS: usize = 40;
const TOKEN_TIME: Duration = Duration::from_millis(50);
/// Between two lines that differ only in their requests.
const PAUSE: Duration = Duration::from_secs(3);

struct Stage<'a> {
    lab: &'a Lab,
    began: Instant,
    unanswered: JoinSet<anyhow::Result<String>>,
    answered: usize,
    shown: (Option<State>, Instant),
}

#[derive(Clone, Copy, PartialEq)]
struct State {
    replicas: u64,
    ready: u64,
    held: usize,
    running: usize,
    answered: usize,
}

pub async fn show() -> anyhow::Result<()> {
    let timing =
        HpaTiming { period: Duration::from_secs(15), scale_down_window: Duration::from_secs(300) };
    let lab = Lab::start(timing).await?;
    let program = std::env::current_exe()?;
    lab.add_nodes("gpu", 2, 4, Exporter::None).await?;
    lab.define_gpu_autoscalers().await?;
    let mut server = lab.start_server(&program, &["--controller", "--pod-deletion-cost"]).await?;
    deploy(&lab).await?;
    lab.deploy_gateway(&program, NAMESPACE, APP, "gpu").await?;
    lab.api.point_service(NAMESPACE, APP, json!({LABEL: APP})).await?;

    writeln!(
        stdout(),
        "Kubernetes, gpuscale and its gateway are real. The nodes and the model are simulated.\n\
         A pod runs {SLOTS} requests at once and starts in 5 s. idleTimeout is 30 s, where the default is 15\n\
         minutes. To look for yourself:\n\n  kubectl --kubeconfig {} get gpa -o wide\n\n\
         TIME   REPLICAS   READY   HELD   RUNNING   ANSWERED",
        lab.plane.admin_kubeconfig().display(),
    )?;
    let began = Instant::now();
    let mut stage =
        Stage { lab: &lab, began, unanswered: JoinSet::new(), answered: 0, shown: (None, began) };
    let is_asleep = |state: &State| state.replicas == 0 && state.ready == 0;
    stage.play("nobody asks", is_asleep).await?;
    stage.send(1);
    stage.play("one request", |state| state.answered == 1).await?;
    stage.send(BURST);
    let most = stage
        .play(&format!("{BURST} requests at once"), |state| state.answered == 1 + BURST)
        .await?;
    stage.play("nobody asks", is_asleep).await?;
    ensure!(server.process.terminate().await?.success(), "the server did not stop cleanly");
    let answered = stage.answered;
    Ok(writeln!(
        stdout(),
        "\nIt woke, grew to {most} replicas and slept again. All {answered} answers came in full."
    )?)
}

async fn deploy(lab: &Lab) -> anyhow::Result<()> {
    let port = lab.plane.network.free_port()?;
    let mut deployment = manifests::model(APP, "gpu", 1, port, SLOTS);
    deployment["spec"]["template"]["metadata"]["annotations"][manifests::START_DELAY] = "5".into();
    let spec = json!({
        "minReplicas": 0,
        "maxReplicas": MOST_REPLICAS,
        "idleTimeout": "30s",
        "concurrency": SLOTS,
        "objective": {"queueWait": "2s"},
    });
    for object in [deployment, manifests::service(APP, port), manifests::gpu_autoscaler(APP, spec)]
    {
        lab.api.apply(NAMESPACE, object).await?;
    }
    lab.api.wait_for_replicas(NAMESPACE, APP, 1, 1).await
}

impl Stage<'_> {
    fn send(&mut self, requests: usize) {
        for _ in 0..requests {
            let api = self.lab.api.clone();
            self.unanswered
                .spawn(async move { api.complete(NAMESPACE, APP, TOKENS, TOKEN_TIME).await });
        }
    }

    /// Shows what happens until `is_over`, and gives the most replicas of that time.
    async fn play(&mut self, title: &str, is_over: impl Fn(&State) -> bool) -> anyhow::Result<u64> {
        let mut title = Some(title);
        let mut most = 0;
        loop {
            let state = self.look().await?;
            most = most.max(state.replicas);
            let (last, since) = self.shown;
            let has_scaled = last
                .is_none_or(|last| (last.replicas, last.ready) != (state.replicas, state.ready));
            let is_news =
                last != Some(state) && (has_scaled || since.elapsed() >= PAUSE || is_over(&state));
            if is_news || title.is_some() {
                let State { replicas, ready, held, running, answered } = state;
                let note = title
                    .take()
                    .or((replicas == 0 && held == 0).then_some("asleep"))
                    .unwrap_or_default();
                let time = self.began.elapsed().as_secs();
                let line = format!(
                    "{time:>3}s   {replicas:>8}   {ready:>5}   {held:>4}   {running:>7}   {answered:>8}   {note}"
                );
                writeln!(stdout(), "{}", line.trim_end())?;
                self.shown = (Some(state), Instant::now());
            }
            if is_over(&state) {
                return Ok(most);
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    async fn look(&mut self) -> anyhow::Result<State> {
        let (replicas, ready) = self.lab.api.replicas(NAMESPACE, APP).await?;
        while let Some(answer) = self.unanswered.try_join_next() {
            answer??;
            self.answered += 1;
        }
        let running =
            self.lab.simulation.model_servers(NAMESPACE).iter().map(|pod| pod.in_flight()).sum();
        let held = self.unanswered.len().saturating_sub(running);
        Ok(State { replicas, ready, held, running, answered: self.answered })
    }
}
