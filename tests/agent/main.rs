//! The real agent on the stand-in NVML library and a stand-in for the kubelet's socket.
#![allow(clippy::unwrap_used)]

mod faults;
mod quirks;
mod readings;

use anyhow::{Result, ensure};
use gpuscale_core::parse::Page;
use gpuscale_core::query::Report;
use gpuscale_lab::host::network::Network;
use gpuscale_lab::host::pki::http_client;
use gpuscale_lab::host::process::Process;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::sources::gpu_node::{GpuNode, Holding};
use serde_json::Value;

const UTIL: &str = "DCGM_FI_DEV_GPU_UTIL";
const MEMORY: &str = "DCGM_FI_DEV_FB_USED";
const ENGINE: &str = "DCGM_FI_PROF_GR_ENGINE_ACTIVE";

struct Agent {
    process: Process,
    base: String,
    _network: Network,
}

fn holds(pod: &str, ids: &[&str]) -> Holding {
    Holding::new("ns", pod, "main", ids)
}

/// A pod's value, as the server would read it from this page.
fn value(page: &str, pod: &str, metric: &str) -> Option<f64> {
    let report = Report::from(Page::read(page.as_bytes(), 1 << 20).unwrap());
    report.pods.iter().find(|it| it.pod == pod)?.metrics.get(metric).copied()
}

impl Agent {
    fn start(node: &GpuNode) -> Result<Self> {
        let network = Network::claim()?;
        let address = (network.host(), network.free_port()?).into();
        let process = node.start_agent(env!("CARGO_BIN_EXE_gpuscale").as_ref(), address)?;
        Ok(Self { process, base: format!("http://{address}"), _network: network })
    }

    async fn get(&self, path: &str) -> Result<String> {
        let client = http_client()
            .no_proxy()
            .tls_certs_only([])
            .timeout(std::time::Duration::from_secs(30))
            .build()?;
        Ok(client
            .get(format!("{}{path}", self.base))
            .send()
            .await?
            .error_for_status()?
            .text()
            .await?)
    }

    async fn page_where(&self, what: &str, holds: impl Fn(&str) -> bool) -> Result<String> {
        until(what, async || {
            let page = self.get("/metrics").await?;
            ensure!(holds(&page), "{page}\n{}", self.process.log());
            Ok(page)
        })
        .await
    }

    /// Waits until each pod has this value of this metric, or with `None` has none.
    async fn reads(&self, metric: &str, expected: &[(&str, Option<f64>)]) -> Result<String> {
        let matches = |page: &str| {
            expected.iter().all(|(pod, expected)| value(page, pod, metric) == *expected)
        };
        self.page_where(&format!("{metric} to be {expected:?}"), matches).await
    }

    /// The causes of the faults that the log has about this subject.
    fn faults(&self, subject: &str) -> Vec<String> {
        let entries: Vec<Value> =
            self.process.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        let faults = entries
            .iter()
            .filter(|entry| entry["message"] == "fault" && entry["subject"] == subject);
        faults.map(|entry| entry["cause"].as_str().unwrap().to_owned()).collect()
    }

    /// Lets the agent go round its loops a few more times, and checks that it has still said this
    /// just once.
    async fn reported_once(&self, node: &GpuNode, subject: &str, cause: &str) -> Result<()> {
        until("the fault to be logged", async || {
            (!self.faults(subject).is_empty())
                .then_some(())
                .ok_or(anyhow::anyhow!(self.process.log()))
        })
        .await?;
        let calls = node.kubelet_calls();
        until("three more rounds", async || {
            (node.kubelet_calls() >= calls + 3).then_some(()).ok_or(anyhow::anyhow!("too few"))
        })
        .await?;
        let faults = self.faults(subject);
        ensure!(faults.len() == 1 && faults[0].contains(cause), "{faults:?}");
        Ok(())
    }
}
