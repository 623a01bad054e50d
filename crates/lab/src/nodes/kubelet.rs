//! Plays the kubelet for the simulated nodes: starts the pods bound to them, and confirms their
//! deletion.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::host::network::Network;
use crate::kubernetes::api::Api;
use crate::nodes::gateway;
use crate::nodes::manifests::{
    ENGINE_PATH, MODEL_KEY, MODEL_NAME, MODEL_SLOTS, NO_PAGE, PAGE, PROBE_LAG, START_DELAY,
};
use crate::sources::exporter;
use crate::sources::gpu_node::{GpuNode, Holding, StandInGpu};
use crate::sources::model_server::{ModelServer, Traits};
use crate::sources::pages::{self, Response};
use crate::sources::simulation::{Exporter, Gpu, Holder, Simulation};

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) async fn run(
    api: Api,
    simulation: Arc<Simulation>,
    network: Arc<Network>,
    folder: PathBuf,
) {
    let mut running: HashMap<String, Running> = HashMap::new();
    loop {
        // A watch begins with every pod that exists, so a new one makes up for what a broken one
        // missed. With no version, this etcd would let it begin only while a pod changes.
        let watch = api
            .request(http::Method::GET, "/api/v1/pods?watch=true&resourceVersion=0")
            .timeout(Duration::from_secs(3600));
        let (mut response, mut pending) = (watch.send().await.ok(), Vec::new());
        while let Some(stream) = &mut response
            && let Ok(Some(chunk)) = stream.chunk().await
        {
            pending.extend_from_slice(&chunk);
            while let Some(end) = pending.iter().position(|byte| *byte == b'\n') {
                let mut event: Value =
                    serde_json::from_slice(pending.drain(..=end).as_slice()).unwrap_or_default();
                let pod = Pod {
                    object: event["object"].take(),
                    api: api.clone(),
                    simulation: simulation.clone(),
                    folder: folder.clone(),
                };
                let uid = text(&pod.object["metadata"]["uid"]).to_owned();
                if simulation.exporter(pod.node()).is_none() {
                    continue;
                }
                let is_terminating = pod.object["metadata"]["deletionTimestamp"].is_string();
                let has_grace = event["type"] != "DELETED" && gateway::is_gateway(&pod.object);
                if let Some(gateway) = running.get(&uid).filter(|_| is_terminating && has_grace) {
                    gateway.told_to_stop.cancel();
                } else if let Some(lingering) =
                    running.get(&uid).filter(|_| event["type"] != "DELETED")
                    && let Some(time) = pod.pre_stop_time()
                {
                    if !lingering.told_to_stop.is_cancelled() {
                        lingering.told_to_stop.cancel();
                        tokio::spawn(async move {
                            tokio::time::sleep(time).await;
                            pod.remove().await
                        });
                    }
                } else if event["type"] == "DELETED" || is_terminating {
                    if running.remove(&uid).is_some() {
                        simulation.change_gpus_of(pod.namespace(), pod.name(), |gpu| *gpu = None);
                    }
                    if event["type"] != "DELETED" {
                        // It may be gone already.
                        let _ = pod.remove().await;
                    }
                } else {
                    running.entry(uid).or_insert_with(|| pod.start(network.new_pod_address()));
                }
            }
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// Dropping it kills the pod. Only a gateway's is given time to stop.
struct Running {
    _killer: DropGuard,
    told_to_stop: CancellationToken,
}

struct Pod {
    object: Value,
    /// The control plane's.
    folder: PathBuf,
    api: Api,
    simulation: Arc<Simulation>,
}

impl Pod {
    fn namespace(&self) -> &str {
        text(&self.object["metadata"]["namespace"])
    }

    fn name(&self) -> &str {
        text(&self.object["metadata"]["name"])
    }

    fn node(&self) -> &str {
        text(&self.object["spec"]["nodeName"])
    }

    fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", self.namespace(), self.name())
    }

    fn containers(&self) -> impl Iterator<Item = &Value> {
        self.object["spec"]["containers"].as_array().into_iter().flatten()
    }

    fn annotation(&self, key: &str) -> &str {
        text(&self.object["metadata"]["annotations"][key])
    }

    /// Of a terminating pod whose preStop is a sleep. Like a real kubelet, it minds only the first grace period.
    fn pre_stop_time(&self) -> Option<Duration> {
        let sleep = &self.containers().next()?["lifecycle"]["preStop"]["sleep"]["seconds"];
        let grace = &self.object["metadata"]["deletionGracePeriodSeconds"];
        Some(Duration::from_secs(sleep.as_u64()?.min(grace.as_u64()?)))
    }

    fn start(self, address: Ipv4Addr) -> Running {
        for container in self.containers() {
            let holder = Holder {
                namespace: self.namespace().into(),
                pod: self.name().into(),
                container: text(&container["name"]).into(),
                app: text(&self.object["metadata"]["labels"]["app"]).into(),
                serving: false,
            };
            let count =
                text(&container["resources"]["limits"]["nvidia.com/gpu"]).parse().unwrap_or(0);
            self.simulation.allocate(self.node(), &holder, count);
        }
        let stop = CancellationToken::new();
        let told_to_stop = CancellationToken::new();
        let running =
            Running { _killer: stop.clone().drop_guard(), told_to_stop: told_to_stop.clone() };
        tokio::spawn(async move {
            let life = async {
                match gateway::is_gateway(&self.object) {
                    true => self.live_as_gateway(address, &told_to_stop).await,
                    false => self.live(address, &stop).await,
                }
            };
            if let Some(Err(error)) = stop.run_until_cancelled(life).await
                && self.api.get(&self.path()).await.is_ok()
            {
                eprintln!("lab: cannot run pod {}: {error:#}", self.name());
            }
        });
        running
    }

    async fn live_as_gateway(
        &self,
        address: Ipv4Addr,
        told_to_stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        let mut process = gateway::start(&self.api, &self.folder, &self.object, address).await?;
        self.simulation.add_gateway(process.id());
        let started = now();
        self.report(address, &started, None).await?;
        gateway::until_ready(&mut process, &self.object, address).await?;
        self.report(address, &started, Some(&now())).await?;
        told_to_stop.cancelled().await;
        gateway::stop(&mut process).await?;
        self.remove().await
    }

    /// Only this very pod: a StatefulSet's next one has the same name.
    async fn remove(&self) -> anyhow::Result<()> {
        let this = json!({"uid": self.object["metadata"]["uid"]});
        let options = json!({"gracePeriodSeconds": 0, "preconditions": this});
        let request = self.api.request(http::Method::DELETE, &self.path());
        let request = request.header("content-type", "application/json").body(options.to_string());
        let (status, answer) = Api::send(request).await?;
        ensure!(status.is_success(), "cannot delete it: {answer}");
        Ok(())
    }

    /// `None` unless the pod asks for one.
    async fn start_model(
        &self,
        address: Ipv4Addr,
        stop: CancellationToken,
    ) -> anyhow::Result<Option<Arc<ModelServer>>> {
        let Ok(slots) = self.annotation(MODEL_SLOTS).parse() else { return Ok(None) };
        let port = self.object["spec"]["containers"][0]["ports"][0]["containerPort"].as_u64();
        let port = port.context("the server declares no port")?.try_into()?;
        let stated = |key| Some(self.annotation(key).to_owned()).filter(|it| !it.is_empty());
        let lacks_page = stated(NO_PAGE).is_some();
        let traits = Traits { lacks_page, model: stated(MODEL_NAME), key: stated(MODEL_KEY) };
        let model = ModelServer::new(self.name(), slots, traits);
        model.serve(TcpListener::bind((address, port)).await?, stop);
        self.simulation.add_model(self.namespace(), model.clone());
        Ok(Some(model))
    }

    async fn live(&self, address: Ipv4Addr, stop: &CancellationToken) -> anyhow::Result<()> {
        if let Some(container) =
            self.containers().find(|container| text(&container["image"]).contains("dcgm-exporter"))
        {
            let port = container["ports"][0]["containerPort"]
                .as_u64()
                .context("the exporter declares no port")?;
            self.serve_page(
                TcpListener::bind((address, port.try_into()?)).await?,
                stop.child_token(),
            );
        }
        if let Some(container) = self.containers().find(|it| it["name"] == "vgpu-monitor") {
            let port = container["ports"][0]["containerPort"].as_u64();
            let port = port.context("the monitor declares no port")?.try_into()?;
            let simulation = self.simulation.clone();
            let node = self.node().to_owned();
            let page = move |_: &str| Response::Page(exporter::hami_page(&simulation.gpus(&node)));
            pages::serve(TcpListener::bind((address, port)).await?, stop.child_token(), page);
        }
        if let Some(container) = self.containers().find(|container| container["args"][0] == "agent")
        {
            self.run_agent(container, address, stop.clone())?;
        }
        if let Some(place) = self.object["metadata"]["annotations"][ENGINE_PATH].as_str() {
            let (port, path) = place.split_at(place.find('/').context("the server has no path")?);
            self.serve_inference(
                TcpListener::bind((address, port.parse()?)).await?,
                path,
                stop.child_token(),
            );
        }
        let model = self.start_model(address, stop.child_token()).await?;
        let started = now();
        self.report(address, &started, None).await?;
        let seconds =
            |key: &str| Duration::from_secs_f64(self.annotation(key).parse().unwrap_or(0.0));
        tokio::time::sleep(seconds(START_DELAY)).await;
        model.inspect(|model| model.finish_loading());
        tokio::time::sleep(seconds(PROBE_LAG)).await;
        self.simulation.change_gpus_of(self.namespace(), self.name(), |gpu| {
            gpu.iter_mut().for_each(|it| it.serving = true)
        });
        self.report(address, &started, Some(&now())).await
    }

    async fn report(
        &self,
        address: Ipv4Addr,
        started: &str,
        ready_since: Option<&str>,
    ) -> anyhow::Result<()> {
        let ready = ready_since.is_some();
        let container = |it: &Value| {
            let state = json!({"running": {"startedAt": started}});
            json!({"name": it["name"], "image": it["image"], "imageID": "", "ready": ready, "restartCount": 0, "state": state})
        };
        let status = json!({
            "phase": "Running",
            "podIP": address,
            "podIPs": [{"ip": address}],
            "startTime": started,
            "conditions": [ready_condition(ready, ready_since.unwrap_or(started))],
            "containerStatuses": self.containers().map(container).collect::<Vec<_>>(),
        });
        self.api
            .patch(&format!("{}/status", self.path()), json!({"status": status}))
            .await
            .map(drop)
    }

    /// Runs the container's command for real, on a stand-in NVML that follows the simulation.
    fn run_agent(
        &self,
        container: &Value,
        address: Ipv4Addr,
        stop: CancellationToken,
    ) -> anyhow::Result<()> {
        let port = container["ports"][0]["containerPort"]
            .as_u64()
            .context("the agent declares no port")?;
        let mut node = GpuNode::new()?;
        node.name = self.node().into();
        let agent = node.start_agent(
            text(&container["command"][0]).as_ref(),
            (address, port.try_into()?).into(),
        )?;
        let (simulation, name) = (self.simulation.clone(), self.node().to_owned());
        let gpm = simulation.exporter(&name) == Some(Exporter::None);
        tokio::spawn(stop.run_until_cancelled_owned(async move {
            let _agent = agent;
            loop {
                let (mut gpus, mut holdings) = (Vec::new(), Vec::new());
                for Gpu { uuid, holder, utilization } in simulation.gpus(&name) {
                    holdings.extend(
                        holder.map(|it| {
                            Holding::new(&it.namespace, &it.pod, &it.container, &[&uuid])
                        }),
                    );
                    gpus.push(StandInGpu {
                        gpm,
                        ..StandInGpu::new(&uuid, utilization.round() as u32)
                    });
                }
                node.set_holdings(holdings);
                node.set_gpus(&gpus).unwrap_or_else(|error| eprintln!("lab: {error:#}"));
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }));
        Ok(())
    }

    fn serve_page(&self, listener: TcpListener, stop: CancellationToken) {
        let fixed = self.object["metadata"]["annotations"][PAGE].as_str().map(String::from);
        let (simulation, node, namespace) =
            (self.simulation.clone(), self.node().to_owned(), self.namespace().to_owned());
        if fixed.is_none() {
            simulation.exporter_started(&node, stop.clone());
        }
        pages::serve(listener, stop, move |_| {
            let kind = simulation.exporter(&node).unwrap_or(Exporter::Usual);
            let page = fixed
                .clone()
                .unwrap_or_else(|| exporter::page(&node, &simulation.gpus(&node), kind));
            simulation.respond(&namespace, &node, page)
        });
    }

    fn serve_inference(&self, listener: TcpListener, path: &str, stop: CancellationToken) {
        let (simulation, request) = (self.simulation.clone(), format!("GET {path} "));
        let [namespace, name, app] =
            [self.namespace(), self.name(), text(&self.object["metadata"]["labels"]["app"])]
                .map(String::from);
        pages::serve(listener, stop, move |head| {
            let response = simulation.respond(
                &namespace,
                &name,
                simulation.engine_page(&namespace, &app, &name),
            );
            if head.starts_with(&request) {
                response
            } else {
                Response::Other("404 Not Found", Vec::new())
            }
        });
    }
}

/// In whole seconds, as Kubernetes keeps times.
pub fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

pub fn ready_condition(ready: bool, since: &str) -> Value {
    json!({"type": "Ready", "status": if ready { "True" } else { "False" }, "lastTransitionTime": since})
}
