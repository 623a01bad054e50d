//! What the page says, and of whom.

use gpuscale_lab::sources::gpu_node::{GpuProcess, Instance, Quirk, StandInGpu};

use super::*;

pub fn instance(uuid: &str, id: u32, start: u32, busy: u32) -> Instance {
    Instance { uuid: uuid.into(), id, profile: 19, start, busy, mib: busy * 100 }
}

#[tokio::test]
async fn every_field_has_dcgms_name_and_unit() -> Result<()> {
    let node = GpuNode::new()?;
    node.set_gpus(&[StandInGpu { gpm: true, ..StandInGpu::new("GPU-a", 40) }])?;
    node.set_holdings(vec![holds("p", &["GPU-a"])]);
    let page = Agent::start(&node)?.reads(ENGINE, &[("p", Some(0.4))]).await?;
    for (field, expected) in [
        ("DEV_GPU_UTIL", 40.0),
        ("DEV_MEM_COPY_UTIL", 20.0),
        ("DEV_ENC_UTIL", 3.0),
        ("DEV_DEC_UTIL", 4.0),
        ("DEV_FB_USED", 6000.0),
        ("DEV_FB_FREE", 73500.0),
        ("DEV_FB_RESERVED", 500.0),
        ("DEV_POWER_USAGE", 180.5),
        ("DEV_GPU_TEMP", 41.0),
        ("DEV_MEMORY_TEMP", 52.0),
        ("DEV_SM_CLOCK", 1980.0),
        ("DEV_MEM_CLOCK", 2619.0),
        ("PROF_SM_ACTIVE", 0.36),
        ("PROF_SM_OCCUPANCY", 0.2),
        ("PROF_PIPE_TENSOR_ACTIVE", 0.1),
        ("PROF_DRAM_ACTIVE", 0.08),
        ("PROF_PCIE_TX_BYTES", 80.0 * 1048576.0),
        ("PROF_PCIE_RX_BYTES", 120.0 * 1048576.0),
    ] {
        assert_eq!(value(&page, "p", &format!("DCGM_FI_{field}")), Some(expected), "{field}");
    }
    assert!(value(&page, "p", "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION") > Some(0.0));
    let labels = r#"gpu="0",UUID="GPU-a",pci_bus_id="00000000:00:00.0",device="nvidia0",modelName="Stand-in GPU",Hostname="node""#;
    assert!(page.contains(&format!("{UTIL}{{{labels},")), "{page}");
    Ok(())
}

#[tokio::test]
async fn work_between_two_reads_is_counted() -> Result<()> {
    let node = GpuNode::new()?;
    node.set_gpus(&[StandInGpu { latest: 0, ..StandInGpu::new("GPU-a", 50) }])?;
    node.set_holdings(vec![holds("p", &["GPU-a"])]);
    Agent::start(&node)?.reads(UTIL, &[("p", Some(50.0))]).await.map(drop)
}

#[tokio::test]
async fn what_an_old_gpu_lacks_is_absent_with_the_reason() -> Result<()> {
    let node = GpuNode::new()?;
    node.set_gpus(&[StandInGpu { old: true, ..StandInGpu::new("GPU-a", 30) }])?;
    node.set_holdings(vec![holds("p", &["GPU-a"])]);
    let page = Agent::start(&node)?.reads(UTIL, &[("p", Some(30.0))]).await?;
    assert_eq!(value(&page, "p", MEMORY), Some(6500.0));
    for (field, reason) in [
        (ENGINE, "NVML has it only from Hopper on"),
        ("DCGM_FI_DEV_MEMORY_TEMP", "this GPU does not support it"),
    ] {
        assert_eq!(value(&page, "p", field), None);
        assert!(page.contains(&format!("field=\"{field}\",reason=\"{reason}")), "{page}");
    }
    Ok(())
}

#[tokio::test]
async fn every_form_of_id_finds_its_device() -> Result<()> {
    let node = GpuNode::new()?;
    // The minors run against NVML's order, as they can on a real node.
    let whole = StandInGpu { minor: 1, gpm: true, ..StandInGpu::new("GPU-a", 10) };
    let instances = vec![instance("MIG-x", 7, 0, 90), instance("MIG-y", 8, 1, 30)];
    node.set_gpus(&[
        whole,
        StandInGpu { minor: 0, gpm: true, instances, ..StandInGpu::new("GPU-b", 0) },
    ])?;
    let ids = [
        ("GPU-a", 0.1),
        ("GPU-a::3", 0.1),
        ("nvidia1", 0.1),
        ("nvidia1/vgpu0", 0.1),
        ("gpu-1", 0.1),
        ("MIG-x", 0.9),
        ("MIG-y::1", 0.3),
        ("MIG-GPU-b/7/0", 0.9),
        ("nvidia0/gi8", 0.3),
        ("nvidia0/gi7/vgpu1", 0.9),
        ("gpu-0-mig-1g10gb-19-1", 0.3),
        ("gpu-0-mig-1g10gb-me-19-0", 0.9),
        ("gpu-0-mig-19-0-1", 0.9),
        ("gpu-0-mig-19-1-1", 0.3),
    ];
    let holding = |id: &str| {
        if id.starts_with("gpu-") {
            holds(id, &[]).with_claim("gpu.nvidia.com", id)
        } else {
            holds(id, &[id])
        }
    };
    let strangers = [
        holds("nic", &["0000:3b:00.1"]),
        holds("other", &[]).with_claim("gpu.example.com", "gpu-1"),
    ];
    node.set_holdings(ids.iter().map(|(id, _)| holding(id)).chain(strangers).collect());
    let expected: Vec<_> = ids
        .iter()
        .map(|(id, value)| (*id, Some(*value)))
        .chain([("nic", None), ("other", None)])
        .collect();
    Agent::start(&node)?.reads(ENGINE, &expected).await.map(drop)
}

#[tokio::test]
async fn two_mig_slices_read_their_own_values() -> Result<()> {
    let node = GpuNode::new()?;
    let instances = vec![instance("MIG-x", 7, 0, 90), instance("MIG-y", 8, 1, 30)];
    node.set_gpus(&[StandInGpu { gpm: true, instances, ..StandInGpu::new("GPU-a", 0) }])?;
    node.set_holdings(vec![holds("p", &["MIG-x"]), holds("q", &["MIG-y"])]);
    let page = Agent::start(&node)?
        .reads("gpu_utilization", &[("p", Some(90.0)), ("q", Some(30.0))])
        .await?;
    assert_eq!(
        [value(&page, "p", MEMORY), value(&page, "q", MEMORY), value(&page, "p", UTIL)],
        [Some(9000.0), Some(3000.0), None]
    );
    assert!(page.contains(r#"GPU_I_PROFILE="1g.10gb",GPU_I_ID="7",UUID="GPU-a""#), "{page}");
    Ok(())
}

/// A GPU at 70%, on which `p` has two processes and two replicas, `q` one, and `idle` none.
pub fn shared_gpu(mps_client: bool, quirk: Option<Quirk>) -> Result<GpuNode> {
    let node = GpuNode::new()?;
    let processes = [(101, 30, 3000), (102, 20, 1000), (103, 20, 2000)]
        .map(|(pid, busy, mib)| GpuProcess { pid, busy, mib, mps_client });
    node.set_gpus(&[StandInGpu {
        processes: processes.to_vec(),
        quirk,
        ..StandInGpu::new("GPU-a", 70)
    }])?;
    node.set_holdings(vec![
        holds("p", &["GPU-a::0", "GPU-a::1"]),
        holds("q", &["GPU-a::2"]),
        holds("idle", &["GPU-a::3"]),
    ]);
    Ok(node)
}

pub fn show_host_pids(node: &GpuNode) -> Result<()> {
    [(101, "p"), (102, "p"), (103, "q")]
        .into_iter()
        .try_for_each(|(pid, pod)| node.add_process(pid, "ns", pod))
}

#[tokio::test]
async fn pods_that_share_a_gpu_read_their_own_shares_once_host_pids_are_seen() -> Result<()> {
    let node = shared_gpu(false, None)?;
    let agent = Agent::start(&node)?;
    agent.reads(UTIL, &[("p", Some(70.0)), ("q", Some(70.0)), ("idle", Some(70.0))]).await?;
    agent.reported_once(&node, "shares of GPU 0", "hostPID").await?;
    show_host_pids(&node)?;
    agent.reads(UTIL, &[("p", Some(50.0)), ("q", Some(20.0)), ("idle", Some(0.0))]).await?;
    agent
        .reads(MEMORY, &[("p", Some(4000.0)), ("q", Some(2000.0)), ("idle", Some(0.0))])
        .await
        .map(drop)
}

#[tokio::test]
async fn while_a_busy_process_leads_to_no_pod_only_memory_is_split() -> Result<()> {
    let node = shared_gpu(false, None)?;
    node.add_process(101, "ns", "p")?;
    node.add_process(103, "ns", "q")?;
    let page =
        Agent::start(&node)?.reads(MEMORY, &[("p", Some(3000.0)), ("q", Some(2000.0))]).await?;
    assert_eq!([value(&page, "p", UTIL), value(&page, "idle", UTIL)], [Some(70.0); 2]);
    Ok(())
}

#[tokio::test]
async fn under_mps_memory_is_split_and_utilization_is_not() -> Result<()> {
    let node = shared_gpu(true, None)?;
    show_host_pids(&node)?;
    let page =
        Agent::start(&node)?.reads(MEMORY, &[("p", Some(4000.0)), ("q", Some(2000.0))]).await?;
    assert_eq!([value(&page, "p", UTIL), value(&page, "q", UTIL)], [Some(70.0); 2]);
    Ok(())
}

#[tokio::test]
async fn a_gpu_that_changes_hands_brings_no_reading_along() -> Result<()> {
    let node = GpuNode::new()?;
    let agent = Agent::start(&node)?;
    for (round, busy) in [100, 10, 90, 20].into_iter().enumerate() {
        let pod = format!("p{round}");
        node.set_gpus(&[StandInGpu::new("GPU-a", busy)])?;
        node.set_holdings(vec![holds(&pod, &["GPU-a"])]);
        let first =
            agent.page_where("the new pod", |page| value(page, &pod, UTIL).is_some()).await?;
        assert_eq!(value(&first, &pod, UTIL), Some(busy.into()));
        assert_eq!(first.matches(&format!("{UTIL}{{")).count(), 1, "{first}");
    }
    Ok(())
}
