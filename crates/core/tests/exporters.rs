//! The pages of exporters other than dcgm-exporter, written from their source, and shared GPUs.
#![allow(clippy::unwrap_used)]

use gpuscale_core::parse::Page;
use gpuscale_core::query::Report;

fn report(page: &str) -> Report {
    Page::read(page.as_bytes(), 1 << 20).unwrap().into()
}

/// Its utilisation and its memory.
fn values(page: &str, pod: &str) -> [Option<f64>; 2] {
    let pods = report(page).pods;
    let metrics = pods.iter().find(|it| it.pod == pod).map(|it| &it.metrics);
    ["gpu_utilization", "gpu_memory_used_mib"].map(|name| metrics?.get(name).copied())
}

fn hami(pod: &str, container: &str, busy: u32) -> String {
    let labels =
        format!(r#"container="{container}",device_uuid="GPU-a",namespace="n",pod="{pod}""#);
    format!(
        "hami_container_device_utilization_ratio{{{labels}}} {busy}\n\
         hami_vgpu_memory_used_bytes{{{labels}}} 1073741824\n\
         hami_vgpu_memory_allocated_bytes{{{labels}}} 8589934592\n"
    )
}

const HAMI_HOST: &str = "hami_host_gpu_utilization_ratio{device_uuid=\"GPU-a\"} 90\n";

#[test]
fn hamis_old_and_new_names_count_once_and_a_pods_containers_add_up() {
    let old = r#"Device_utilization_desc_of_container{ctrname="a",deviceuuid="GPU-a",podname="p",podnamespace="n"} 50"#;
    let page =
        [&hami("p", "a", 50), &hami("p", "b", 10), &hami("q", "a", 25), HAMI_HOST, old].concat();
    assert_eq!(values(&page, "p"), [Some(60.0), Some(2048.0)]);
    assert_eq!(values(&page, "q"), [Some(25.0), Some(1024.0)]);
}

#[test]
fn through_prometheus_hamis_own_pod_owns_nothing() {
    let page = r#"HostCoreUtilization{deviceuuid="GPU-a",instance="i",namespace="kube-system",pod="hami-device-plugin-x"} 40
        Device_utilization_desc_of_container{deviceuuid="GPU-a",instance="i",namespace="kube-system",pod="hami-device-plugin-x",podname="p",podnamespace="n"} 38"#;
    assert_eq!(report(page).pods.len(), 1);
    assert_eq!(values(page, "p")[0], Some(38.0));
}

#[test]
fn shares_that_do_not_add_up_give_way_to_the_devices_value() {
    for (first, second) in [(0, 0), (20, 5), (900, 0)] {
        let page = [&hami("p", "a", first), &hami("q", "a", second), HAMI_HOST].concat();
        assert_eq!([values(&page, "p")[0], values(&page, "q")[0]], [Some(90.0); 2]);
        assert!(report(&page).warnings.iter().any(|it| it.contains("shares add up to")));
    }
}

#[test]
fn a_device_that_was_nobodys_a_moment_ago_is_no_total() {
    let page = r#"DCGM_FI_DEV_GPU_UTIL{UUID="a"} 0 1790000000000
        DCGM_FI_DEV_GPU_UTIL{UUID="a",namespace="n",pod="p"} 90 1790000015000"#;
    assert_eq!(values(page, "p")[0], Some(90.0));
}

#[test]
fn kais_reservation_pod_owns_nothing() {
    let page = r#"DCGM_FI_DEV_GPU_UTIL{UUID="a",namespace="kai-resource-reservation",pod="gpu-reservation-n-x7k2p"} 90"#;
    assert_eq!(report(page).pods, []);
}

#[test]
fn an_amd_partition_has_the_mean_of_its_cores_and_a_whole_gpu_its_activity() {
    let page = |kind: &str| {
        let labels = format!(
            r#"gpu_compute_partition_type="{kind}",gpu_id="0",gpu_partition_id="0",namespace="n",pod="p""#
        );
        format!(
            "amd_gpu_gfx_activity{{{labels}}} 23\n\
             amd_gpu_gfx_busy_instantaneous{{{labels},xcc_index=\"0\"}} 100\n\
             amd_gpu_gfx_busy_instantaneous{{{labels},xcc_index=\"1\"}} 20\n\
             amd_gpu_gfx_busy_instantaneous{{{labels},xcc_index=\"2\"}} 65535\n"
        )
    };
    assert_eq!(values(&page("dpx"), "p")[0], Some(60.0));
    assert_eq!(values(&page("spx"), "p")[0], Some(23.0));
}

#[test]
fn intels_tiles_make_one_device() {
    let labels = r#"kube_namespace="n",kube_pod="p",node="x",pci_bdf="0000:29:00.0""#;
    let tiles = format!(
        "xpum_engine_ratio{{{labels},sub_dev=\"0\"}} 0.5\nxpum_engine_ratio{{{labels},sub_dev=\"1\"}} 0.25\n\
         xpum_memory_used_bytes{{{labels},sub_dev=\"0\"}} 1073741824\n\
         xpum_memory_used_bytes{{{labels},sub_dev=\"1\"}} 2147483648\n"
    );
    assert_eq!(values(&tiles, "p"), [Some(37.5), Some(3072.0)]);
    let with_whole = format!("{tiles}xpum_memory_used_bytes{{{labels}}} 3221225472\n");
    assert_eq!(values(&with_whole, "p")[1], Some(3072.0));
    assert_eq!(values(&tiles.replace("2147483648", "NaN"), "p")[1], None);
}

#[test]
fn gaudi_names_its_pod_beside_the_exporters_own() {
    let labels = r#"UUID="01P0",id="0",instance="i",namespace="m",pod="metric-exporter-x",pod_name="p",pod_namespace="n""#;
    let page = format!(
        "habanalabs_utilization{{{labels}}} 42\nhabanalabs_memory_used_bytes{{{labels}}} 8589934592\n"
    );
    assert_eq!(values(&page, "p"), [Some(42.0), Some(8192.0)]);
}

#[test]
fn a_sum_with_a_device_missing_is_absent_and_a_mean_is_not() {
    let line = |field: &str, gpu: &str, value: &str| {
        format!("DCGM_FI_DEV_{field}{{UUID=\"{gpu}\",namespace=\"n\",pod=\"p\"}} {value}\n")
    };
    let sound = line("GPU_UTIL", "a", "40") + &line("FB_USED", "a", "100");
    for other in [line("GPU_UTIL", "b", "NaN"), line("FB_USED", "b", "NaN")] {
        assert_eq!(values(&(sound.clone() + &other), "p"), [Some(40.0), None]);
    }
}

#[test]
fn a_devices_value_from_a_lull_lowers_no_share() {
    let page = hami("p", "a", 60) + &HAMI_HOST.replace("90", "0");
    assert_eq!(values(&page, "p")[0], Some(60.0));
}

#[test]
fn no_memory_in_any_share_of_a_full_device_is_no_share() {
    let host = "hami_host_gpu_memory_used_bytes{device_uuid=\"GPU-a\"} 8589934592\n";
    assert_eq!(
        values(&(hami("p", "a", 60).replace("1073741824", "0") + host), "p")[1],
        Some(8192.0)
    );
}

#[test]
fn one_container_does_not_stand_for_its_pod() {
    let page = hami("p", "a", 80) + &hami("p", "b", 80).replace("1073741824", "NaN");
    assert_eq!(values(&page, "p"), [Some(100.0), None]);
}

#[test]
fn a_tile_that_lags_does_not_lower_the_mean() {
    let tile = |number: u32, time: u64| {
        format!(
            "xpum_engine_ratio{{kube_namespace=\"n\",kube_pod=\"p\",sub_dev=\"{number}\"}} 0.9 {time}\n"
        )
    };
    assert_eq!(values(&(tile(0, 1790000000000) + &tile(1, 1790000060000)), "p")[0], Some(90.0));
}
