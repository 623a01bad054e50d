//! Which devices are a pod's, under sharing schemes, claims and exporters that name no pods.

use gpuscale_core::catalog::sharing::Scheme;

use super::*;

const MIB: &str = "gpu_memory_used_mib";

fn with_pod(gpus: u32, sharing: Option<Scheme>) -> World {
    let mut world = World::new();
    world.pod("a-0", "x");
    world.edit("a-0", |pod| (pod.gpus[0].1, pod.sharing) = (gpus, sharing));
    world
}

#[test]
fn a_sum_is_absent_while_a_gpu_of_the_pod_is_off_the_page_unless_it_may_be_the_same_one() {
    let page = line(UTIL, "g", "a-0", 40) + &line(MEMORY, "g", "a-0", 100);
    let mut world = with_pod(2, None);
    world.read("x", &page);
    assert_eq!(world.of_pod("a-0", UTIL), Ok(40.0));
    assert_absent(world.of_pod("a-0", MIB), "would be too low");
    world.read("x", &(page.clone() + &line(MEMORY, "g", "b-0", 100)));
    assert_eq!(world.of_pod("a-0", MIB), Ok(100.0));
    let mut world = with_pod(2, Some(Scheme::Replicas));
    world.read("x", &page);
    assert_eq!(world.of_pod("a-0", MIB), Ok(100.0));
}

#[test]
fn a_ratio_under_the_name_of_a_percentage_is_restored_or_else_absent() {
    let read = |page: String| {
        let mut world = with_pod(1, None);
        world.run(3, "x", &page);
        world.of_pod("a-0", "gpu_utilization")
    };
    assert_eq!(read(line(UTIL, "g", "a-0", 0.85) + &line(ENGINE, "g", "a-0", 0.8)), Ok(85.0));
    assert_eq!(read(line(UTIL, "g", "a-0", 1)), Ok(1.0));
    assert_eq!(
        read(line(UTIL, "g", "a-0", 1) + &line("DCGM_FI_PROF_SM_ACTIVE", "g", "a-0", 0.85)),
        Ok(100.0)
    );
    assert_absent(read(line(UTIL, "g", "a-0", 0.85)), "ratio");
    assert_eq!(read(line(UTIL, "g", "a-0", 1) + &line(ENGINE, "g", "a-0", 0.45)), Ok(45.0));
}

#[test]
fn under_hami_only_its_monitor_says_what_a_pod_has() {
    let mut world = with_pod(2, Some(Scheme::Hami));
    let of_dcgm = line(UTIL, "GPU-g", "", 80) + &line(UTIL, "GPU-h", "", 0);
    world.read("x", &(of_dcgm + &line("DCGM_FI_DEV_GPU_TEMP", "GPU-g", "", 60)));
    assert_absent(world.of_pod("a-0", "gpu_utilization"), "no monitor of theirs");
    let monitor = SourceId::Exporter { node: "x".into(), uid: "2".into() };
    let share = r#"hami_container_device_utilization_ratio{container="main",device_uuid="GPU-g",namespace="n",pod="a-0"} 30"#;
    world.read_from(&monitor, share);
    assert_eq!(world.of_pod("a-0", "gpu_utilization"), Ok(30.0));
    assert_eq!(world.of_pod("a-0", "DCGM_FI_DEV_GPU_TEMP"), Ok(60.0));
}

#[test]
fn under_kai_a_pod_that_is_not_traced_is_told_what_that_takes() {
    let mut world = with_pod(0, Some(Scheme::Kai));
    world.read("x", &line(UTIL, "g", "gpu-reservation-x-abcde", 80));
    assert_absent(world.of_pod("a-0", UTIL), "agent.perPodShares");
}

#[test]
fn exporters_that_name_no_pods_give_a_lone_workload_its_nodes_values() {
    let tile = |task: &str, ratio: f64| {
        format!("hw_gpu_utilization_ratio{{hw_gpu_task=\"{task}\",pci_bdf=\"29\"}} {ratio}\n")
    };
    let memory = |place: &str| {
        format!(
            "hw_memory_usage_bytes{{hw_memory_location=\"{place}\",hw_name=\"{place}\",pci_bdf=\"29\"}} 1048576\n"
        )
    };
    let xpumd =
        tile("compute-all", 0.42) + &tile("copy-all", 0.1) + &memory("device") + &memory("system");
    let smi = "nvidia_smi_utilization_gpu_ratio{uuid=\"df6e\"} 0.42\nnvidia_smi_memory_used_bytes{uuid=\"df6e\"} 1048576\n";
    for page in [&xpumd, smi] {
        let mut world = with_pod(1, None);
        world.read("x", page);
        assert_eq!(
            [world.of_pod("a-0", "gpu_utilization"), world.of_pod("a-0", MIB)],
            [Ok(42.0), Ok(1.0)]
        );
    }
}

#[test]
fn a_claim_counts_as_a_gpu_only_while_it_is_for_one() {
    let mut world = with_pod(0, None);
    world.edit("a-0", |pod| pod.claims = [("main".into(), "mine".into())].into());
    for (gpus, reason) in
        [(None, "holds no GPU"), (Some(0), "no GPU exporter"), (None, "holds no GPU")]
    {
        world.cluster.set_claim("n", "mine", gpus);
        assert_absent(world.of_pod("a-0", UTIL), reason);
    }
    world.cluster.set_claim("n", "mine", Some(2));
    world.read("x", &line(MEMORY, "g", "a-0", 100));
    assert_absent(world.of_pod("a-0", MIB), "would be too low");
}

#[test]
fn a_slice_or_a_share_is_held_as_its_part_of_a_gpu() {
    let mut world = World::new();
    for pod in ["slice-1", "shared-1", "shared-2", "shared-3", "unnamed-1"] {
        world.pod(pod, "a");
    }
    let slice =
        line(ENGINE, "m", "slice-1", 0).replace('{', r#"{GPU_I_ID="1",GPU_I_PROFILE="3g.40gb","#);
    let shared = ["shared-1", "shared-2", "shared-3", "other"].map(|pod| line(UTIL, "s", pod, 50));
    world.run(60, "a", &(slice + &shared.concat()));
    let usage = world.view().usage("n");
    for (name, held, idle) in
        [("slice", 3.0 / 7.0, 3.0 / 7.0), ("shared", 0.75, 0.0), ("unnamed", 1.0, 0.0)]
    {
        let found = usage[&reference("Deployment", name)];
        assert!((found.held - held).abs() + (found.idle - idle).abs() < 1e-6, "{name}: {found:?}");
    }
}
