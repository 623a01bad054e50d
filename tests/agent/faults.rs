//! What the agent survives.

use gpuscale_lab::sources::gpu_node::{
    DRIVER_NOT_LOADED, GPU_IS_LOST, LIBRARY, StandInGpu, VERSION_MISMATCH, write_state,
};

use super::readings::instance;
use super::*;

fn two_gpus(first: u32, second: u32) -> [StandInGpu; 2] {
    [StandInGpu::new("GPU-a", first), StandInGpu::new("GPU-b", second)]
}

fn node_with_two_pods() -> Result<GpuNode> {
    let node = GpuNode::new()?;
    node.set_holdings(vec![holds("p", &["GPU-a"]), holds("q", &["GPU-b"])]);
    Ok(node)
}

async fn healthy() -> Result<(GpuNode, Agent)> {
    let node = node_with_two_pods()?;
    node.set_gpus(&two_gpus(10, 20))?;
    let agent = Agent::start(&node)?;
    agent.reads(UTIL, &[("p", Some(10.0)), ("q", Some(20.0))]).await?;
    Ok((node, agent))
}

#[tokio::test]
async fn the_driver_may_come_late_and_be_reloaded() -> Result<()> {
    let node = node_with_two_pods()?;
    let agent = Agent::start(&node)?;
    agent.reported_once(&node, "NVML", "driver is not loaded").await?;
    assert!(agent.get("/metrics").await?.contains("gpuscale_agent_nvml_up{} 0"));
    assert!(agent.get("/readyz").await.unwrap_err().to_string().contains("503"));
    node.set_gpus(&two_gpus(10, 20))?;
    agent.reads(UTIL, &[("p", Some(10.0)), ("q", Some(20.0))]).await?;
    assert_eq!(agent.get("/readyz").await?, "ok");

    write_state(&node.path("state"), DRIVER_NOT_LOADED, 0, &[])?;
    agent.reads(UTIL, &[("p", None), ("q", None)]).await?;
    write_state(&node.path("state"), 0, 1, &two_gpus(30, 40))?;
    agent.reads(UTIL, &[("p", Some(30.0)), ("q", Some(40.0))]).await.map(drop)
}

#[tokio::test]
async fn a_driver_that_hangs_at_the_start_is_logged() -> Result<()> {
    let node = node_with_two_pods()?;
    // The stand-in opens its state in `nvmlInit`, and a pipe with no writer blocks that.
    ensure!(std::process::Command::new("mkfifo").arg(node.path("state")).status()?.success());
    let agent = Agent::start(&node)?;
    agent.reported_once(&node, "the driver", "has not returned").await?;
    assert_eq!(agent.get("/livez").await?, "ok");
    assert!(agent.get("/readyz").await.unwrap_err().to_string().contains("503"));
    Ok(())
}

async fn one_gpu_fails(fault: StandInGpu, cause: &str) -> Result<()> {
    let (node, agent) = healthy().await?;
    node.set_gpus(&[fault, StandInGpu::new("GPU-b", 25)])?;
    let page = agent.reads(UTIL, &[("p", None), ("q", Some(25.0))]).await?;
    assert!(
        page.contains("gpuscale_agent_gpu_up{gpu=\"0\"} 0") && !page.contains("GPU-a"),
        "{page}"
    );
    assert_eq!(agent.get("/livez").await?, "ok");
    agent.reported_once(&node, "GPU 0", cause).await?;
    node.set_gpus(&two_gpus(60, 25))?;
    let first =
        agent.page_where("the GPU to be back", |page| value(page, "p", UTIL).is_some()).await?;
    assert_eq!(value(&first, "p", UTIL), Some(60.0));
    Ok(())
}

#[tokio::test]
async fn a_lost_gpu_takes_no_other_with_it() -> Result<()> {
    one_gpu_fails(
        StandInGpu { error: GPU_IS_LOST, ..StandInGpu::new("GPU-a", 10) },
        "fell off the bus",
    )
    .await
}

#[tokio::test]
async fn a_call_that_hangs_holds_up_nothing_else() -> Result<()> {
    one_gpu_fails(StandInGpu { hangs: true, ..StandInGpu::new("GPU-a", 10) }, "has not returned")
        .await
}

#[tokio::test]
async fn mig_may_be_reconfigured() -> Result<()> {
    let (node, agent) = healthy().await?;
    for (uuid, id, busy) in [("MIG-x", 7, 90), ("MIG-y", 3, 30)] {
        let sliced = StandInGpu {
            instances: vec![instance(uuid, id, 0, busy)],
            ..StandInGpu::new("GPU-a", 0)
        };
        node.set_gpus(&[sliced, StandInGpu::new("GPU-b", 20)])?;
        node.set_holdings(vec![holds(uuid, &[uuid]), holds("q", &["GPU-b"])]);
        let page = agent
            .reads(MEMORY, &[(uuid, Some(f64::from(busy * 100))), ("q", Some(6000.0))])
            .await?;
        assert_eq!(page.matches(&format!("{MEMORY}{{")).count(), 2, "{page}");
        assert_eq!(
            agent.process.log().matches(&format!("[({id}, ")).count(),
            1,
            "{}",
            agent.process.log()
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_kubelet_may_restart() -> Result<()> {
    let (node, agent) = healthy().await?;
    node.stop_kubelet();
    node.set_gpus(&two_gpus(15, 20))?;
    agent
        .page_where("the pods to stay", |page| {
            page.contains("kubelet_up{} 0") && value(page, "p", UTIL) == Some(15.0)
        })
        .await?;
    node.set_holdings(vec![holds("r", &["GPU-a"])]);
    node.start_kubelet()?;
    agent.reads(UTIL, &[("p", None), ("r", Some(15.0))]).await?;
    agent.reported_once(&node, "kubelet", "kubelet.sock").await
}

#[tokio::test]
async fn the_last_list_outlasts_a_rate_limit_but_not_for_ever() -> Result<()> {
    let (node, agent) = healthy().await?;
    node.set_rate_limiting(true);
    agent.reported_once(&node, "kubelet", "exhausted").await?;
    assert_eq!(value(&agent.get("/metrics").await?, "p", UTIL), Some(10.0));
    assert!(agent.reads(UTIL, &[("p", None)]).await?.contains("GPU-a"));
    node.set_rate_limiting(false);
    agent.reads(UTIL, &[("p", Some(10.0))]).await.map(drop)
}

#[tokio::test]
async fn a_library_that_stays_missing_ends_the_agent() -> Result<()> {
    let node = GpuNode::new()?;
    // An empty file ends the loader's search, so a real library on this machine stays out of the
    // test.
    std::fs::write(node.path(LIBRARY), "")?;
    let mut agent = Agent::start(&node)?;
    agent.reported_once(&node, "NVML", "cannot load the library").await?;
    assert_eq!(agent.get("/livez").await?, "ok");
    assert_eq!(agent.process.ended().await?.code(), Some(1));
    assert!(agent.process.log().contains("still missing after 60 s"));
    Ok(())
}

#[tokio::test]
async fn a_library_that_no_longer_matches_the_driver_ends_the_agent() -> Result<()> {
    let (node, mut agent) = healthy().await?;
    write_state(&node.path("state"), VERSION_MISMATCH, 1, &[])?;
    assert_eq!(agent.process.ended().await?.code(), Some(1));
    assert!(agent.process.log().contains("has not matched the driver"));
    Ok(())
}
