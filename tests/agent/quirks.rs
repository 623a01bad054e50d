//! What real drivers and sharing schemes do.

use gpuscale_lab::sources::gpu_node::{GpuProcess, Quirk, StandInGpu};

use super::readings::{instance, shared_gpu, show_host_pids};
use super::*;

const OWN_MEMORY: [(&str, Option<f64>); 2] = [("p", Some(4000.0)), ("q", Some(2000.0))];

fn on_shared_gpu(mps_client: bool, quirk: Quirk) -> Result<(GpuNode, Agent)> {
    let node = shared_gpu(mps_client, Some(quirk))?;
    show_host_pids(&node)?;
    let agent = Agent::start(&node)?;
    Ok((node, agent))
}

async fn logged_once(agent: &Agent, node: &GpuNode, text: &str) -> Result<()> {
    let calls = node.kubelet_calls();
    until("the quirk in the log, and three more rounds", async || {
        let log = agent.process.log();
        ensure!(log.contains(text) && node.kubelet_calls() >= calls + 3, "{log}");
        Ok(())
    })
    .await?;
    let log = agent.process.log();
    ensure!(log.matches(text).count() == 1, "{log}");
    Ok(())
}

#[tokio::test]
async fn samples_that_are_absurd_or_absent_leave_each_pod_the_devices_value() -> Result<()> {
    for quirk in [Quirk::AbsurdSamples, Quirk::NoSamples] {
        let (node, agent) = on_shared_gpu(false, quirk)?;
        let page = agent.reads(MEMORY, &OWN_MEMORY).await?;
        // The page's own lines, since its reader would mend them too.
        let lines = Vec::from_iter(page.lines().filter(|line| line.starts_with(UTIL)));
        assert!(lines.len() == 3 && lines.iter().all(|line| line.ends_with(" 70")), "{page}");
        logged_once(&agent, &node, "samples do not add up").await?;
    }
    Ok(())
}

#[tokio::test]
async fn processes_with_no_memory_leave_each_pod_the_devices() -> Result<()> {
    let (node, agent) = on_shared_gpu(false, Quirk::NoProcessMemory)?;
    let page = agent.reads(UTIL, &[("p", Some(50.0))]).await?;
    assert_eq!(value(&page, "q", MEMORY), Some(6000.0));
    logged_once(&agent, &node, "memory does not add up").await
}

#[tokio::test]
async fn on_blackwell_the_newer_call_gives_the_shares() -> Result<()> {
    let (node, agent) = on_shared_gpu(false, Quirk::Blackwell)?;
    agent.reads(UTIL, &[("p", Some(50.0)), ("q", Some(20.0)), ("idle", Some(0.0))]).await?;
    logged_once(&agent, &node, "newer call").await
}

#[tokio::test]
async fn records_of_32_bytes_are_read_rightly_under_mps_too() -> Result<()> {
    for mps_client in [false, true] {
        let (node, agent) = on_shared_gpu(mps_client, Quirk::WideRecords)?;
        agent.reads(MEMORY, &OWN_MEMORY).await?;
        logged_once(&agent, &node, "32 bytes").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_temperature_that_is_called_a_double_is_an_integer() -> Result<()> {
    let (node, agent) = on_shared_gpu(false, Quirk::MistypedTemperature)?;
    agent.reads("DCGM_FI_DEV_MEMORY_TEMP", &[("p", Some(52.0))]).await?;
    logged_once(&agent, &node, "a double").await
}

#[tokio::test]
async fn with_no_memory_total_a_pod_has_its_processes_whether_it_shares_or_not() -> Result<()> {
    let (node, agent) = on_shared_gpu(false, Quirk::NoMemoryTotal)?;
    agent.reads(MEMORY, &OWN_MEMORY).await?;
    node.set_holdings(vec![holds("p", &["GPU-a"])]);
    agent.reads(UTIL, &[("p", Some(70.0)), ("q", None)]).await?;
    agent.reads(MEMORY, &[("p", Some(4000.0))]).await?;
    logged_once(&agent, &node, "no memory total").await
}

#[tokio::test]
async fn the_log_says_why_a_claimed_slice_has_no_pod() -> Result<()> {
    let node = GpuNode::new()?;
    let instances = vec![instance("MIG-x", 7, 0, 90), instance("MIG-y", 8, 1, 30)];
    let quirk = Some(Quirk::Unprivileged);
    node.set_gpus(&[StandInGpu { instances, quirk, ..StandInGpu::new("GPU-a", 0) }])?;
    let claim = holds("p", &[]).with_claim("gpu.nvidia.com", "gpu-0-mig-1g10gb-19-0");
    node.set_holdings(vec![claim, holds("q", &["MIG-y"])]);
    let agent = Agent::start(&node)?;
    agent.reads(MEMORY, &[("p", None), ("q", Some(3000.0))]).await?;
    logged_once(&agent, &node, "privileged agent").await
}

#[tokio::test]
async fn hamis_ids_name_no_pod() -> Result<()> {
    let node = GpuNode::new()?;
    node.set_gpus(&[StandInGpu::new("GPU-a", 90)])?;
    node.set_holdings(vec![holds("p", &["GPU-a-3", "GPU-a-memory-1", "GPU-a-core-1"])]);
    let agent = Agent::start(&node)?;
    logged_once(&agent, &node, "HAMi").await?;
    let page = agent.get("/metrics").await?;
    assert!(page.contains(UTIL) && !page.contains("pod="), "{page}");
    Ok(())
}

#[tokio::test]
async fn under_kai_the_load_goes_to_the_pods_that_make_it() -> Result<()> {
    let node = GpuNode::new()?;
    let processes = [(101, 30, 3000), (102, 20, 1000), (103, 20, 2000)]
        .map(|(pid, busy, mib)| GpuProcess { pid, busy, mib, mps_client: false });
    node.set_gpus(&[StandInGpu { processes: processes.into(), ..StandInGpu::new("GPU-a", 70) }])?;
    node.set_holdings(vec![holds("gpu-reservation-node-x7k2p", &["GPU-a"])]);
    let agent = Agent::start(&node)?;
    logged_once(&agent, &node, "KAI").await?;
    let page = agent.get("/metrics").await?;
    assert!(page.contains(UTIL) && !page.contains("pod="), "{page}");
    show_host_pids(&node)?;
    let page = agent.reads(UTIL, &[("p", Some(50.0)), ("q", Some(20.0))]).await?;
    assert!(!page.contains("gpu-reservation"), "{page}");
    Ok(())
}
